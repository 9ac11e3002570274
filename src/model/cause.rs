//! The cause of a failure.

use super::{CompactString, is_default};
use serde::{Deserialize, Serialize};
use std::fmt;
use strum::{Display, IntoStaticStr, VariantNames};

/// Most specific first. Of several causes, the first in this order is shown.
#[derive(
    Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Reason {
    PodRefused,
    ImagePull,
    ConfigError,
    OomKilled,
    Evicted,
    CrashLoop,
    Volume,
    Unschedulable,
    Sandbox,
    Analysis,
    InvalidSpec,
    ControllerUpgrade,
    CompetingWriters,
    Terminating,
    Gate,
    NotReady,
    LeftBehind,
    Unknown,
}

impl Reason {
    /// Whether it only restates the symptom.
    pub fn is_generic(self) -> bool {
        matches!(self, Self::NotReady | Self::LeftBehind | Self::Unknown)
    }

    /// Whether it often clears without intervention, once a node or a volume becomes available.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Volume | Self::Unschedulable | Self::Sandbox)
    }

    pub fn is_crash(self) -> bool {
        matches!(self, Self::CrashLoop | Self::OomKilled)
    }

    pub fn to_cause(self, detail: impl Into<String>) -> Cause {
        Cause { reason: self, detail: detail.into(), fault_source: None, subject: None, crashed_container: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub reason: Reason,
    /// For display only. Decisions use `reason`, `fault_source` and `subject`.
    pub detail: String,
    #[serde(rename = "suspect", default, skip_serializing_if = "is_default")]
    pub fault_source: Option<FaultSource>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub subject: Option<Box<CauseSubject>>,
    /// The crashed container, whose log has more detail.
    #[serde(rename = "crashed", default, skip_serializing_if = "is_default")]
    pub crashed_container: Option<Box<ContainerRef>>,
}

/// What a cause is about, where a decision depends on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum CauseSubject {
    Image {
        image: CompactString,
        error: Option<PullError>,
    },
    /// `response` is the probe result from the kubelet's Event, such as `HTTP 500`.
    Probe {
        container: CompactString,
        response: Option<CompactString>,
    },
    Webhook {
        name: CompactString,
    },
    /// No node has enough free resources or pod slots.
    Capacity,
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PullError {
    #[strum(to_string = "no build for the node's platform")]
    WrongPlatform,
    #[strum(to_string = "rate limited")]
    RateLimited,
    #[strum(to_string = "no space left on the node")]
    DiskFull,
    #[strum(to_string = "the registry has a fault")]
    ServerError,
    #[strum(to_string = "not found")]
    NotFound,
    #[strum(to_string = "the registry's certificate is not trusted")]
    UntrustedCertificate,
    #[strum(to_string = "the registry's name does not resolve")]
    UnknownHost,
    #[strum(to_string = "it is not on the node")]
    NotOnNode,
    #[strum(to_string = "the registry refuses connections")]
    ConnectionRefused,
    #[strum(to_string = "the registry does not answer")]
    Timeout,
    #[strum(to_string = "access denied")]
    AccessDenied,
    #[strum(to_string = "the name is invalid")]
    InvalidName,
    #[strum(to_string = "it is not on the node, and imagePullPolicy is Never")]
    NeverPull,
}

impl PullError {
    /// Whether other images of the same registry can still be pulled.
    pub fn is_specific_to_image(self) -> bool {
        matches!(self, Self::WrongPlatform | Self::NotFound | Self::NotOnNode | Self::InvalidName | Self::NeverPull)
    }
}

/// The component that a cause implicates, other than the application in the pod.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FaultSource {
    /// The controller has reported an error of its own.
    Controller,
    Node,
    Finalizer,
    Registry,
    Quota,
    AdmissionWebhook,
    /// A ConfigMap or Secret, or a key of one, is missing.
    Config,
    MetricsServer,
    /// A gate, plugin or webhook rejected the rollout. The release may or may not be the reason.
    #[serde(rename = "outside-check")]
    ExternalCheck,
    /// Another pod is using the volume.
    VolumeInUse,
    /// Anti-affinity or a host port excludes the pod from the nodes that other pods run on.
    #[serde(rename = "place-in-use")]
    PlacementConflict,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContainerRef {
    pub pod: CompactString,
    pub container: CompactString,
}

impl Cause {
    pub fn from_pull_error(image: &str, error: Option<PullError>) -> Self {
        let explanation = error.map(|error| format!(": {error}")).unwrap_or_default();
        let is_outage = error.is_some_and(|error| !error.is_specific_to_image() && error != PullError::AccessDenied);
        Reason::ImagePull
            .to_cause(format!("{image} cannot be pulled{explanation}"))
            .with_fault_source(is_outage.then_some(FaultSource::Registry))
            .with_subject(CauseSubject::Image { image: image.into(), error })
    }

    pub fn with_subject(self, subject: impl Into<Option<CauseSubject>>) -> Self {
        Self { subject: subject.into().map(Box::new), ..self }
    }

    /// Ranks causes of one `reason`: 0 without a subject, 1 if the subject lacks its error, and otherwise 2.
    pub fn get_specificity(&self) -> u8 {
        match self.subject.as_deref() {
            None => 0,
            Some(CauseSubject::Image { error: None, .. } | CauseSubject::Probe { response: None, .. }) => 1,
            Some(_) => 2,
        }
    }

    /// Whether this has the same subject as `other` but lacks the error, as happens while the kubelet retries.
    pub fn is_less_specific_than(&self, other: &Self) -> bool {
        let has_same_subject = match (self.subject.as_deref(), other.subject.as_deref()) {
            (Some(CauseSubject::Image { image: left, .. }), Some(CauseSubject::Image { image: right, .. }))
            | (Some(CauseSubject::Probe { container: left, .. }), Some(CauseSubject::Probe { container: right, .. })) => {
                left == right
            }
            _ => false,
        };
        has_same_subject && self.get_specificity() < other.get_specificity()
    }

    pub fn with_fault_source(self, fault_source: impl Into<Option<FaultSource>>) -> Self {
        Self { fault_source: fault_source.into(), ..self }
    }

    pub fn with_detail(&self, detail: String) -> Self {
        Self { detail, ..self.clone() }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.reason, self.detail)
    }
}
