use super::{
    Detector, DetectorCheck, DetectorView, FailsWait, FindingDescription, FleetView, MemberSummary, Onset,
    OpenCondition, Runbook, Signal, thresholds, view::format_workload_list,
};
use crate::{
    diagnose::Impact,
    model::{
        Blame, Cause, CompactString, Finding, FindingKind, NextStep, Severity, ShellCommand, Time, TimeDelta,
        WorkloadKey, text::format_count,
    },
};
use std::collections::BTreeMap;

thresholds! { MassFailure:
    WORKLOADS "workloads" = Count(5), "How many workloads must fail for one reason";
    WINDOW "window" = Duration(TimeDelta::mins(5)), "Within how long they must have begun to";
}

pub static DETECTOR: Detector = Detector {
    kind: FindingKind::MassFailure,
    severity: Severity::Warning,
    check: DetectorCheck::Fleet(check),
    thresholds: &[&WORKLOADS, &WINDOW],
    inhibited_by: &[],
    ends_with_attempt: false,
    during_deletion: false,
    fails_wait: FailsWait::Never,
    runbook: Runbook {
        headline: "Many workloads are failing for one reason",
        opens_when: "Five or more workloads have begun to fail within 5 min for one registry, image, node, admission webhook, quota or metrics server, or for want of capacity or pod networking; and one of them has a finding. It is one finding for the cluster, and turns critical if one of theirs is. Their own findings are still listed, but those that open from then on do not notify while it is open. The exception is the first outage in each further namespace, which notifies by itself. It clears when fewer than five are left.",
        impact: "No one release is at fault, and every further rollout or new pod will probably fail too.",
        remediation: "Mend the thing that it names, and hold back releases meanwhile. Do not roll the workloads back one by one. Most go on by themselves once it is mended; those that their controller gave up on need a retry.",
        false_positives: "Several releases can each ask for more than any node has, or break the same policy.",
    },
};

/// The findings that say that a workload's pods or checks fail.
const FAILURE_FINDING_KINDS: [FindingKind; 7] = {
    use FindingKind::*;
    [NotServing, FailedPromotion, BlockedByOldPod, Stuck, RolloutFailed, OrphanedReplicas, RevisionFailing]
};

/// A workload's failure whose reason other workloads can share.
#[derive(Clone, PartialEq)]
pub struct SharedFailure {
    pub reason: CompactString,
    pub cause: Cause,
    since: Time,
    /// The highest severity among the workload's failure findings, if it has any.
    severity: Option<Severity>,
    users_affected: bool,
}

impl SharedFailure {
    pub fn from_view(view: &DetectorView, signals: &[(FindingKind, Signal)]) -> Option<Self> {
        let now = view.context.now;
        if view.state.object.profile.muted_until.is_some_and(|until| now < until) {
            return None;
        }
        // The workload stays a member while its pods restart and show no fault.
        let member = view
            .state
            .findings
            .iter()
            .filter(|open_finding| open_finding.cleared_at.is_none())
            .find_map(|open_finding| Some((open_finding, open_finding.part_of.clone()?)));
        if let Some((open_finding, reason)) = member {
            return Some(Self {
                reason,
                cause: open_finding.cause.clone(),
                since: open_finding.since,
                severity: None,
                users_affected: false,
            });
        }
        let onset = |(kind, signal): &(FindingKind, Signal)| match signal.onset {
            Onset::At(onset) if FAILURE_FINDING_KINDS.contains(kind) && onset <= now => Some(onset),
            _ => None,
        };
        let (since, cause) = (signals.iter().filter_map(onset).min()?, view.find_cause());
        Some(Self {
            reason: view.find_shared_dependency(&cause)?.into(),
            cause,
            since,
            severity: None,
            users_affected: false,
        })
    }

    /// Sets `severity` and `users_affected` from `findings`, the workload's findings after this evaluation.
    pub fn with_findings(self, findings: &[Finding]) -> Self {
        let iter_failure_findings = || {
            findings.iter().filter(|open_finding| {
                open_finding.cleared_at.is_none() && FAILURE_FINDING_KINDS.contains(&open_finding.kind)
            })
        };
        Self {
            severity: iter_failure_findings().map(|open_finding| open_finding.severity).max(),
            users_affected: iter_failure_findings().any(|open_finding| open_finding.users_affected),
            ..self
        }
    }
}

/// A workload's part in a `mass-failure` that is open or pending.
pub struct MassFailureMembership<'a> {
    pub failure: &'a SharedFailure,
    /// The severity with which the `mass-failure` has notified. `None` while it is pending.
    pub notified_severity: Option<Severity>,
    /// The highest severity among the open findings that affect users in the workload's namespace.
    pub namespace_severity: Option<Severity>,
    /// Some of its pods serve. If none does, only `not-serving` shows an outage: a first deploy has no users yet.
    pub is_serving: bool,
}

impl MassFailureMembership<'_> {
    /// Whether the `mass-failure` notifies in place of `finding`. It does not if users of a further namespace are
    /// affected and its own alert would stay as it is, because Alertmanager would then notify nobody.
    pub fn covers(&self, finding: &Finding) -> bool {
        let (reason, severity) = (finding.cause.reason, Some(finding.severity));
        let is_explained = FAILURE_FINDING_KINDS.contains(&finding.kind)
            && (reason == self.failure.cause.reason || reason.is_generic());
        let is_outage = finding.users_affected && (self.is_serving || finding.kind == FindingKind::NotServing);
        is_explained && !(is_outage && self.namespace_severity < severity && severity <= self.notified_severity)
    }
}

fn check<'a>(view: &'a FleetView<'a>) -> Vec<Signal<'a>> {
    let (min_count, window) = (view.overrides.get_count(&WORKLOADS).max(2), view.overrides.get_duration(&WINDOW));
    let mut by_reason: BTreeMap<&CompactString, Vec<(&WorkloadKey, &SharedFailure)>> = BTreeMap::new();
    view.failures.iter().for_each(|member| by_reason.entry(&member.1.reason).or_default().push(*member));
    let build_signal = |(reason, mut members): (&'a CompactString, Vec<(&'a WorkloadKey, &'a SharedFailure)>)| {
        members.sort_by_key(|(_, failure)| failure.since);
        let is_open = view.cluster.cluster_scope.get_finding(FindingKind::MassFailure, reason).is_some();
        let first_index = members
            .windows(min_count)
            .position(|batch| is_open || batch[min_count - 1].1.since - batch[0].1.since <= window)?;
        let (since, latest_failure_at) = (members[first_index].1.since, members[members.len() - 1].1.since);
        let severity = members[first_index..].iter().filter_map(|(_, failure)| failure.severity).max();
        let describe = move || {
            let affected_workloads: Vec<_> =
                members.iter().filter(|(_, failure)| failure.users_affected).map(|(key, _)| *key).collect();
            let (example, cause) = (members[first_index].0, &members[first_index].1.cause);
            FindingDescription {
                summary: format!("many workloads are failing because of {reason}"),
                cause: Cause {
                    crashed_container: None,
                    ..cause.with_detail(format!("{}, in {example} for one", cause.detail))
                },
                impact: Impact {
                    users_affected: !affected_workloads.is_empty(),
                    text: match affected_workloads.len() {
                        0 => format!(
                            "{} cannot roll out, and none is known to be down: {}",
                            format_count(members.len(), "workload"),
                            format_workload_list(members.iter().map(|(key, _)| *key))
                        ),
                        affected_count => format!(
                            "users of {affected_count} of {} are affected: {}",
                            format_count(members.len(), "failing workload"),
                            format_workload_list(affected_workloads.into_iter())
                        ),
                    },
                },
                advice: Blame::Environment.to_advice([
                    NextStep::from_text(format!("mend {reason}, and hold back releases until then")),
                    NextStep::from_read_command(
                        "to see each workload and its own next step",
                        ShellCommand::rollout_audit("findings"),
                    ),
                ]),
            }
        };
        Some(Signal {
            open_condition: if severity.is_some() { OpenCondition::Unrestricted } else { OpenCondition::KeepOpenOnly },
            members: Some(MemberSummary { severity: severity.unwrap_or(Severity::Info), latest_failure_at }),
            ..Signal::new(Onset::At(since), TimeDelta(0), describe).with_subject(reason.clone())
        })
    };
    by_reason.into_iter().filter_map(build_signal).collect()
}
