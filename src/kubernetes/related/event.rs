//! Events. Delivery is unreliable, so they only explain faults and never detect them. Only warnings are read.

use super::{
    build_v1_kind,
    pod::{EventHint, Fault, HintTopic, classify_pull_error},
};
use crate::{
    kubernetes::{
        KindEntry,
        decoding::{ApiObject, IgnoredField, Meta, ObjectBody, ObjectHeader, decode},
        redaction::redact_message,
    },
    model::{
        BorrowedStr, Cause, CauseSubject, CompactString, FaultSource, Kind, KindInfo, ObjectRef, Reason, Requirement,
        Time,
    },
};
use serde::{Deserialize, Deserializer, Serialize};

impl Kind {
    pub const EVENT: Self = Self(&KindInfo {
        requirement: Requirement::Advisory,
        field_selector: Some("type=Warning"),
        has_watch_cache: false,
        ..build_v1_kind("", "Event", "events", "ev")
    });
}

pub const ENTRY: KindEntry = (Kind::EVENT, decode::<Event>);

const PULL_FAILED: &str = "Failed to pull image";

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Event {
    pub metadata: Meta<IgnoredField>,
    // The aliases are the names in `events.k8s.io`.
    #[serde(alias = "regarding")]
    involved_object: Subject,
    #[serde(rename = "type")]
    level: CompactString,
    reason: CompactString,
    #[serde(alias = "note", deserialize_with = "message")]
    message: String,
    #[serde(alias = "deprecatedFirstTimestamp")]
    first_timestamp: Option<Time>,
    #[serde(alias = "deprecatedLastTimestamp")]
    last_timestamp: Option<Time>,
    event_time: Option<Time>,
    series: Option<Series>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Subject {
    api_version: CompactString,
    kind: CompactString,
    name: CompactString,
    /// Such as `spec.containers{app}`.
    field_path: CompactString,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Series {
    last_observed_time: Option<Time>,
}

/// A warning about one object.
#[derive(Clone, Debug)]
pub struct Warning {
    pub first_seen: Time,
    pub last_seen: Time,
    pub reason: CompactString,
    pub message: String,
    /// Empty unless it is about one container.
    pub container: CompactString,
}

fn message<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let text = Option::<BorrowedStr>::deserialize(deserializer)?.map(|text| text.0).unwrap_or_default();
    let text = text.trim_start_matches("(combined from similar events): ");
    Ok(match text.starts_with(PULL_FAILED).then(|| classify_pull_error(text)).flatten() {
        Some((_, recorded_text)) => format!("{PULL_FAILED}: {recorded_text}"),
        None => redact_message(text),
    })
}

impl Event {
    pub fn to_warning(&self) -> Option<(ObjectRef, Warning)> {
        let subject = &self.involved_object;
        if self.level != "Warning" {
            return None;
        }
        let subject = Kind::from_api_type(&subject.api_version, &subject.kind)?.to_object_ref(subject.name.clone());
        let observed = self.series.as_ref().and_then(|series| series.last_observed_time);
        let last_seen = observed.or(self.last_timestamp).or(self.event_time).or(self.metadata.creation_timestamp)?;
        let container = self.involved_object.field_path.split(['{', '}']).nth(1).unwrap_or_default().into();
        let warning = Warning {
            first_seen: self.first_timestamp.or(self.event_time).unwrap_or(last_seen),
            last_seen,
            reason: self.reason.clone(),
            message: self.message.clone(),
            container,
        };
        let is_relevant = match subject.kind.controller() {
            Some(controller) => !controller.routine_warning.is_some_and(|text| warning.message.contains(text)),
            None if subject.kind == Kind::POD => warning.to_pod_hint().is_some(),
            None => subject.kind == Kind::JOB && warning.to_create_failure().is_some(),
        };
        is_relevant.then_some((subject, warning))
    }
}

impl Warning {
    /// Extracts information about a pod that the pod's status lacks.
    pub fn to_pod_hint(&self) -> Option<EventHint> {
        let message = self.message.as_str();
        let contains_any = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        let (topic, cause) = match self.reason.as_str() {
            "FailedMount" | "FailedAttachVolume" | "FailedMapVolume" => {
                let is_config =
                    contains_any(&["configmap ", "secret "]) && contains_any(&["not found", "non-existent"]);
                let fault_source = if contains_any(&["Multi-Attach"]) {
                    Some(FaultSource::VolumeInUse)
                } else {
                    is_config.then_some(FaultSource::Config)
                };
                (HintTopic::Setup, Reason::Volume.to_cause(message).with_fault_source(fault_source))
            }
            "FailedCreatePodSandBox" => {
                (HintTopic::Setup, Reason::Sandbox.to_cause(message).with_fault_source(FaultSource::Node))
            }
            "Failed" if message.starts_with(PULL_FAILED) => {
                // The pod's status has the image's name.
                (HintTopic::Pull, Cause::from_pull_error("", Some(classify_pull_error(message)?.0)))
            }
            "Unhealthy" => {
                let topic = match message.split(' ').next() {
                    Some("Liveness") => HintTopic::Liveness,
                    Some("Startup") => HintTopic::Startup,
                    _ => HintTopic::Readiness,
                };
                let response = message.split_once(": ").map(|(_, response)| response.into());
                let subject = CauseSubject::Probe { container: self.container.clone(), response };
                (topic, Reason::NotReady.to_cause(message).with_subject(subject))
            }
            _ => return None,
        };
        let is_generic = topic == HintTopic::Setup
            && contains_any(&["Unable to attach or mount", "Unable to mount volumes", "timed out"]);
        Some(EventHint {
            topic,
            container: self.container.clone(),
            fault: Fault::new(cause, self.first_seen),
            last_seen: self.last_seen,
            is_generic,
        })
    }

    pub fn to_create_failure(&self) -> Option<Fault> {
        let is_create_failure =
            self.reason == "FailedCreate" || (self.reason == "FailedReconcile" && self.message.contains("forbidden"));
        is_create_failure.then(|| parse_create_failure(&self.message, self.first_seen))
    }
}

/// Parses a pod creation failure. Drops the pod name from `message`, because it differs at each retry.
pub fn parse_create_failure(message: &str, since: Time) -> Fault {
    let reason = message.split_once("is forbidden: ").map_or(message, |(_, reason)| reason);
    let fault_source = if reason.contains("exceeded quota") {
        Some(FaultSource::Quota)
    } else {
        reason.contains("webhook").then_some(FaultSource::AdmissionWebhook)
    };
    let webhook = (fault_source == Some(FaultSource::AdmissionWebhook)).then(|| {
        let name = reason.split_once("webhook ").and_then(|(_, rest)| rest.split([' ', ':']).next());
        CauseSubject::Webhook { name: name.unwrap_or_default().trim_matches('"').into() }
    });
    Fault::new(Reason::PodRefused.to_cause(reason).with_fault_source(fault_source).with_subject(webhook), since)
}

impl ApiObject for Event {
    fn header(&self) -> ObjectHeader<'_> {
        (&self.metadata).into()
    }

    fn is_relevant(&self) -> bool {
        self.to_warning().is_some()
    }

    fn into_body(self: Box<Self>) -> ObjectBody {
        ObjectBody::Warning(self.to_warning())
    }
}
