//! Converts a finding to an alert. Labels identify the alert and never change; mutable values are annotations.

use super::Settings;
use crate::{
    detect::get_detector,
    model::{CompactString, Finding, FindingKind, SETTLE_DELAY, Time, TimeDelta, text},
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// An alert expires this long after its last post, so a daemon restart neither resolves nor repeats it.
pub const LEASE: TimeDelta = TimeDelta::mins(15);

pub type AlertFields = BTreeMap<String, String>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Alert {
    pub labels: AlertFields,
    pub annotations: AlertFields,
    pub starts_at: Time,
    pub ends_at: Time,
}

/// Drops empty values and escapes control characters. Only `next_step` keeps its newlines.
fn build_fields<'a>(pairs: impl IntoIterator<Item = (&'a str, String)>) -> AlertFields {
    let sanitize = |name, value: &str| {
        value.split(|c| c == '\n' && name == "next_step").map(text::to_printable).collect::<Vec<_>>().join("\n")
    };
    pairs
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| (name.into(), sanitize(name, &value)))
        .collect()
}

impl Alert {
    pub fn from_finding(finding: &Finding, now: Time, settings: &Settings, cluster_name: Option<&str>) -> Self {
        let text = |value: &Option<CompactString>| value.as_deref().unwrap_or_default().to_owned();
        let (kind, name) = finding.workload.as_ref().map_or(("", ""), |id| (id.kind.name, id.name.as_str()));
        let (cluster, namespace, trace_id) = (
            cluster_name.unwrap_or_default().to_owned(),
            text(&finding.namespace),
            finding.attempt.map(|id| id.to_string()).unwrap_or_default(),
        );
        let subject = if finding.workload.is_none() { finding.subject.to_string() } else { String::new() };
        let (subject_label, routing_namespace) = (
            if finding.kind == FindingKind::MassFailure { "reason" } else { "controller" },
            finding.namespace.as_ref().or(settings.own_namespace.as_ref()),
        );
        let builtin_labels = [
            ("alertname", finding.kind.alert_name()),
            ("finding", finding.kind.to_string()),
            ("severity", finding.severity.to_string()),
            ("cluster", cluster.clone()),
            ("namespace", text(&routing_namespace.cloned())),
            ("workload", name.into()),
            ("workload_kind", kind.into()),
            ("revision", text(&finding.revision)),
            (subject_label, subject),
        ];
        let labels = finding
            .labels
            .iter()
            .map(|(name, value)| (name, value.to_owned()))
            .chain(builtin_labels.into_iter().filter(|(_, value)| !value.is_empty()));
        let substitutions = [
            ("{namespace}", namespace.as_str()),
            ("{workload}", name),
            ("{kind}", kind),
            ("{cluster}", &cluster),
            ("{finding}", finding.kind.name()),
            ("{trace_id}", &trace_id),
        ];
        let substitute = |url: String, (placeholder, value): &(&str, &str)| {
            url.replace(placeholder, &form_urlencoded::byte_serialize(value.as_bytes()).collect::<String>())
        };
        let timeline = finding.key().map(|key| {
            format!("rollout-audit timeline {} -n {}", key.workload.to_shell_argument(), text::quote(&key.namespace))
        });
        let annotations = [
            (
                "summary",
                format!("{}{}", finding.key().map(|key| format!("{key}: ")).unwrap_or_default(), finding.summary),
            ),
            ("description", get_detector(finding.kind).runbook.headline.to_owned()),
            ("release", finding.images.format_with_annotations(&finding.annotations)),
            ("cause", finding.cause.to_string()),
            ("blame", finding.blame.to_string()),
            ("impact", finding.impact.clone()),
            ("next_step", if finding.resolved_at.is_some() { String::new() } else { finding.get_advice_text().into() }),
            ("timeline", timeline.unwrap_or_default()),
            ("trace_id", trace_id.clone()),
            (
                "dashboard_url",
                settings
                    .dashboard_url
                    .clone()
                    .map(|template| substitutions.iter().fold(template, substitute))
                    .unwrap_or_default(),
            ),
            (
                "runbook_url",
                settings.runbook_url.as_ref().map(|page| format!("{page}#{}", finding.kind)).unwrap_or_default(),
            ),
        ];
        // `ends_at` is backdated by `SETTLE_DELAY`, so that the alert resolves even if Alertmanager's clock is behind.
        let ended = finding.resolved_at.or((!finding.should_alert(now)).then_some(now));
        Self {
            labels: build_fields(labels),
            annotations: build_fields(annotations),
            starts_at: finding.opened_at,
            ends_at: ended.map_or(now + LEASE, |ended| (ended - SETTLE_DELAY).max(finding.opened_at)),
        }
    }
}
