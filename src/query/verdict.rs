//! A workload's one-word verdict, and the evidence for it.

use crate::{
    model::{
        Cause, Finding, FindingKind, Outcome, PodFault, Reason, Time, TimeDelta, WorkloadKey, WorkloadState,
        text::format_count,
    },
    projection::ClusterState,
};
use serde::{Deserialize, Serialize};

/// Waits for pod startup, nodes and volumes are normal. They make a workload unhealthy only after this timeout.
const POD_STARTUP_TIMEOUT: TimeDelta = TimeDelta::mins(2);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Verdict {
    Deleted,
    Recovering,
    Unknown,
    OnHold,
    Rolling,
    Aborted,
    Failed,
    Unhealthy,
    Ok,
    /// The kind of the primary open finding.
    #[serde(untagged)]
    Finding(FindingKind),
}

impl Verdict {
    pub fn name(self) -> &'static str {
        if let Self::Finding(kind) = self { kind.name() } else { self.into() }
    }
}

pub struct ExplainedVerdict {
    pub verdict: Verdict,
    pub since: Option<Time>,
    pub summary: Option<String>,
    pub cause: Option<Cause>,
}

impl ExplainedVerdict {
    pub fn new(key: &WorkloadKey, state: &WorkloadState, cluster: &ClusterState, now: Time) -> Self {
        let (attempt, object, primary_finding) = (state.attempt.as_ref(), &state.object, state.findings.first());
        let without_details = |verdict, since| Self { verdict, since, summary: None, cause: None };
        let from_finding = |verdict, since, finding: &Finding| Self {
            summary: Some(finding.summary.clone()),
            cause: Some(finding.cause.clone()),
            ..without_details(verdict, Some(since))
        };
        let unknown =
            |since, reason: String| Self { summary: Some(reason), ..without_details(Verdict::Unknown, Some(since)) };
        // During an open attempt, a starting pod is reported without waiting for `POD_STARTUP_TIMEOUT`.
        let is_reportable = |fault: &&PodFault| {
            let reason = fault.cause.reason;
            state.open_attempt().is_some()
                || !(reason.is_generic() || reason.is_transient())
                || now - fault.since >= POD_STARTUP_TIMEOUT
        };
        let fault = object.faults.iter().filter(is_reportable).min_by_key(|fault| fault.cause.reason);
        let with_fault = |verdict, since| Self {
            summary: fault.map(|fault| describe_fault(fault, state, now)),
            cause: fault.map(|fault| fault.cause.clone()),
            ..without_details(verdict, since)
        };
        let (ended_at, outcome) =
            (attempt.and_then(|attempt| attempt.ended_at), attempt.map(|attempt| attempt.outcome));
        match (primary_finding, cluster.find_workload_outage(key), &object.hold, outcome) {
            _ if state.deleted_at.is_some() => without_details(Verdict::Deleted, state.deleted_at),
            (Some(finding @ Finding { cleared_at: None, .. }), ..) => {
                from_finding(Verdict::Finding(finding.kind), finding.since, finding)
            }
            (Some(finding @ Finding { cleared_at: Some(cleared), .. }), None, ..) => {
                from_finding(Verdict::Recovering, *cleared, finding)
            }
            (_, Some((staleness, true)), ..) => unknown(staleness.since, staleness.reason.into()),
            (_, _, Some(hold), _) => with_fault(Verdict::OnHold, Some(hold.since)),
            (.., Some(None)) => with_fault(Verdict::Rolling, attempt.map(|attempt| attempt.started_at)),
            (.., Some(Some(Outcome::Aborted))) => with_fault(Verdict::Aborted, ended_at),
            (.., Some(Some(Outcome::Failed))) => with_fault(Verdict::Failed, ended_at),
            (_, Some((staleness, _)), ..) => unknown(staleness.since, staleness.reason.into()),
            _ if fault.is_some() => with_fault(Verdict::Unhealthy, fault.map(|fault| fault.since)),
            (.., None) => unknown(object.since, format!("{} has not reported on it", key.controller())),
            _ if object.replicas_at == Time(0) => unknown(object.since, "none of its pods was seen".into()),
            _ if object.replicas.size > 0 && object.replicas.serving == 0 => Self {
                summary: Some("no ready pod where traffic goes".into()),
                ..without_details(Verdict::Unhealthy, object.down_since.or(Some(object.replicas_at)))
            },
            _ => without_details(Verdict::Ok, ended_at),
        }
    }
}

/// `1 pod unready for 3m (readiness probe: HTTP 404); the last release's pods took 4s`.
fn describe_fault(fault: &PodFault, state: &WorkloadState, now: Time) -> String {
    let (object, cause, duration) = (&state.object, &fault.cause, (now - fault.since).max(TimeDelta::secs(1)));
    // `fault.count` is the pod count at the start of the fault, so prefer the current unready count.
    let revision_count = object.replicas.revisions.iter().find(|count| count.revision == fault.revision);
    let is_only_fault = object.faults.iter().filter(|other| other.revision == fault.revision).count() == 1;
    let unready = revision_count
        .map(|count| count.pods.saturating_sub(count.ready))
        .filter(|unready| is_only_fault && *unready > 0);
    let pods = format_count(unready.unwrap_or(fault.count), "pod");
    match (cause.reason, object.startup_duration.filter(|_| state.open_attempt().is_some())) {
        (Reason::NotReady, Some(startup)) => {
            format!(
                "{pods} unready for {duration} ({}); the last release's pods took {}",
                cause.detail,
                startup.max(TimeDelta::secs(1))
            )
        }
        (Reason::NotReady, None) => format!("{pods} unready for {duration} ({})", cause.detail),
        (Reason::PodRefused, _) => format!("no pod could be created for {duration} ({})", cause.detail),
        _ => format!("{pods} failing for {duration} ({cause})"),
    }
}
