//! The one lifecycle of all findings: pending, firing, clearing, resolved.

use super::watches::WatchFreshness;
use crate::{
    config::DetectorOverrides,
    detect::{FindingDescription, MassFailureMembership, Onset, OpenCondition, Signal, get_detector},
    model::{
        Blame, Cause, CommandTarget, CompactString, Finding, FindingEvent, FindingKind, NextStep, SETTLE_DELAY,
        Severity, Time, TimeDelta, WorkloadKey, WorkloadState, stable_hash,
    },
};

const RESOLVE_DELAY: TimeDelta = TimeDelta::secs(60);
/// A change of only counts or pod names in a finding's text is recorded at most this often.
const MIN_UPDATE_INTERVAL: TimeDelta = TimeDelta::secs(60);
/// Watch confirmation is requested this long before a finding is due, so that it does not open late.
const CONFIRMATION_LEAD_TIME: TimeDelta = TimeDelta::secs(2);
const CONFIRMATION_POLL_INTERVAL: TimeDelta = TimeDelta(500);

#[derive(Clone, Copy, Debug, PartialEq)]
enum ConditionPhase {
    /// The condition holds, but not yet for long enough.
    Pending {
        first_observed_at: Time,
        onset: Time,
        /// The time up to which confirmation was requested from the watches.
        confirmation_requested_at: Option<Time>,
    },
    Firing {
        updated_at: Time,
        /// A hash of the cause and advice that are not recorded yet, and when they were first computed.
        pending_update: Option<(u64, Time)>,
    },
    /// The finding is open, but its condition has ended.
    Clearing { since: Time, updated_at: Time },
}

/// The state of each condition that holds or has an open finding, by kind and subject.
#[derive(Default)]
pub struct FindingLifecycle(Vec<(FindingKind, CompactString, ConditionPhase)>);

pub struct LifecycleInput<'a> {
    pub now: Time,
    pub key: Option<&'a WorkloadKey>,
    pub state: &'a WorkloadState,
    pub overrides: &'a DetectorOverrides,
    pub max_severity: Severity,
    pub freshness: WatchFreshness,
    pub is_first_evaluation: bool,
    /// There will be no second evaluation, so nothing can wait for other watches.
    pub is_snapshot: bool,
    /// A condition that began at or before this time is preexisting.
    pub first_start: Option<Time>,
    /// The kinds of the active cluster findings. Findings that they inhibit do not open.
    pub cluster_findings: &'a [FindingKind],
    /// Set while the workload's failure is part of a `mass-failure`.
    pub part_of: Option<MassFailureMembership<'a>>,
    pub target: &'a CommandTarget,
    /// Open findings that could not be checked are left as they are.
    pub can_check: &'a dyn Fn(&Finding) -> bool,
}

#[derive(Default)]
pub struct LifecycleUpdate {
    pub changes: Vec<(FindingEvent, Finding)>,
    /// When to re-evaluate if no input changes earlier.
    pub next_evaluation_at: Option<Time>,
    /// Conditions that hold, whether or not they have opened.
    pub active_conditions: Vec<(FindingKind, CompactString)>,
    /// A finding waits until the watches have confirmed this time.
    pub confirmation_needed_at: Option<Time>,
}

impl LifecycleUpdate {
    fn schedule_evaluation(&mut self, at: Time) {
        self.next_evaluation_at =
            Some(self.next_evaluation_at.map_or(at, |next_evaluation_at| next_evaluation_at.min(at)));
    }

    fn is_active(&self, kind: FindingKind, subject: &str) -> bool {
        self.active_conditions.iter().any(|condition| condition.0 == kind && condition.1 == subject)
    }
}

impl FindingLifecycle {
    fn get_phase(&self, kind: FindingKind, subject: &str) -> Option<ConditionPhase> {
        self.0.iter().find(|entry| entry.0 == kind && entry.1 == subject).map(|entry| entry.2)
    }

    pub fn is_firing(&self, finding: &Finding) -> bool {
        matches!(self.get_phase(finding.kind, &finding.subject), Some(ConditionPhase::Firing { .. }))
    }

    pub fn update(&mut self, input: &LifecycleInput, mut signals: Vec<(FindingKind, Signal)>) -> LifecycleUpdate {
        // Of several signals with the same kind and subject, the one that is due first is used.
        signals.sort_by_key(|(kind, signal)| (*kind, signal.get_sort_key()));
        let (mut update, mut states) = (LifecycleUpdate::default(), Vec::new());
        for (kind, signal) in signals.iter().filter(|(kind, _)| input.overrides.is_enabled(*kind)) {
            match signal.onset {
                Onset::At(onset) if onset > input.now => update.schedule_evaluation(onset),
                _ if update.is_active(*kind, &signal.subject) => {}
                _ => {
                    let previous = self.get_phase(*kind, &signal.subject);
                    let phase = match input.state.get_finding(*kind, &signal.subject) {
                        Some(open_finding) => advance_firing(input, open_finding, signal, previous, &mut update),
                        None => advance_pending(input, *kind, signal, previous, &mut update),
                    };
                    update.active_conditions.push((*kind, signal.subject.clone()));
                    states.push((*kind, signal.subject.clone(), phase));
                }
            }
        }
        for open_finding in &input.state.findings {
            if !update.is_active(open_finding.kind, &open_finding.subject) {
                let previous = self.get_phase(open_finding.kind, &open_finding.subject);
                let phase = (input.can_check)(open_finding)
                    .then(|| advance_clearing(input, open_finding, previous, &mut update))
                    .flatten();
                states.extend(phase.map(|phase| (open_finding.kind, open_finding.subject.clone(), phase)));
            }
        }
        states.shrink_to_fit();
        self.0 = states;
        update
    }
}

impl ConditionPhase {
    fn updated_at(self) -> Option<Time> {
        match self {
            Self::Pending { .. } => None,
            Self::Firing { updated_at, .. } | Self::Clearing { updated_at, .. } => Some(updated_at),
        }
    }
}

fn advance_pending(
    input: &LifecycleInput,
    kind: FindingKind,
    signal: &Signal,
    previous: Option<ConditionPhase>,
    update: &mut LifecycleUpdate,
) -> ConditionPhase {
    let now = input.now;
    let (first_observed_at, onset) = match (previous, &signal.onset) {
        (Some(ConditionPhase::Pending { first_observed_at, .. }), Onset::At(onset)) => (first_observed_at, *onset),
        (Some(ConditionPhase::Pending { first_observed_at, onset, .. }), Onset::FirstObserved(_)) => {
            (first_observed_at, onset)
        }
        (_, Onset::At(onset)) => (now, *onset),
        (_, Onset::FirstObserved(Some(hint))) if input.is_first_evaluation => (now, now.min(*hint)),
        (_, Onset::FirstObserved(_)) => (now, now),
    };
    let mut due = onset + signal.pending_duration;
    // The condition may be caused by skew between watches, so it must be observed for up to `SETTLE_DELAY`.
    if !input.is_snapshot {
        due = due.max(first_observed_at + SETTLE_DELAY.min(signal.pending_duration));
    }
    if signal.pending_duration > SETTLE_DELAY && onset <= input.freshness.last_gap.grace_until {
        due = due.max(input.freshness.last_gap.grace_until);
    }
    let due = match signal.open_condition {
        OpenCondition::SkipConfirmation | OpenCondition::Unrestricted => due,
        OpenCondition::NotBefore(time) => due.max(time),
        OpenCondition::KeepOpenOnly => {
            return ConditionPhase::Pending { first_observed_at, onset, confirmation_requested_at: None };
        }
    };
    let is_active = |other: &FindingKind| {
        input.cluster_findings.contains(other)
            || update.active_conditions.iter().any(|(condition, _)| condition == other)
    };
    let is_inhibited = get_detector(kind).inhibited_by.iter().any(is_active);
    let confirmation_requested_at = match previous {
        _ if is_inhibited
            || signal.open_condition == OpenCondition::SkipConfirmation
            || now + CONFIRMATION_LEAD_TIME < due =>
        {
            None
        }
        Some(ConditionPhase::Pending { confirmation_requested_at: Some(confirmation_requested_at), .. }) => {
            Some(confirmation_requested_at)
        }
        _ => Some(now),
    };
    let confirmation_needed_at = confirmation_requested_at
        .filter(|confirmation_requested_at| input.freshness.confirmed_until < *confirmation_requested_at);
    update.confirmation_needed_at = update.confirmation_needed_at.max(confirmation_needed_at);
    if now + CONFIRMATION_LEAD_TIME < due && input.freshness.confirmed_until < due {
        update.schedule_evaluation(due - CONFIRMATION_LEAD_TIME);
    } else if now < due {
        update.schedule_evaluation(due);
    } else if confirmation_needed_at.is_some() {
        update.schedule_evaluation(now + CONFIRMATION_POLL_INTERVAL);
    } else if !is_inhibited {
        update.changes.push((FindingEvent::Opened, build_finding(kind, signal, onset, input)));
        return ConditionPhase::Firing { updated_at: now, pending_update: None };
    }
    ConditionPhase::Pending { first_observed_at, onset, confirmation_requested_at }
}

fn advance_firing(
    input: &LifecycleInput,
    open_finding: &Finding,
    signal: &Signal,
    previous: Option<ConditionPhase>,
    update: &mut LifecycleUpdate,
) -> ConditionPhase {
    let (now, updated_at) = (input.now, previous.and_then(ConditionPhase::updated_at).unwrap_or(input.now));
    let finding = aggregate_members(update_finding(open_finding, (signal.describe)(), input), signal, input);
    if finding == *open_finding {
        return ConditionPhase::Firing { updated_at, pending_update: None };
    }
    let hash = stable_hash(&[&finding.cause.detail, &finding.next_step]) as u64;
    let since = match previous {
        Some(ConditionPhase::Firing { pending_update: Some((previous_hash, since)), .. }) if previous_hash == hash => {
            since
        }
        _ => now,
    };
    let get_status = |finding: &Finding| {
        (finding.users_affected, finding.muted_until, finding.cleared_at, finding.severity, finding.preexisting)
    };
    let is_write_step = |step: &&NextStep| step.is_mutating;
    let is_significant_change = (finding.cause.reason, finding.blame, &finding.part_of)
        != (open_finding.cause.reason, open_finding.blame, &open_finding.part_of)
        || !finding.steps.iter().filter(is_write_step).eq(open_finding.steps.iter().filter(is_write_step));
    // A new cause or advice must be stable for `SETTLE_DELAY`: watches are inconsistent while a fix takes effect.
    let due = match get_status(&finding) != get_status(open_finding) {
        true => now,
        false if is_significant_change => since + SETTLE_DELAY,
        false => (since + SETTLE_DELAY).max(updated_at + MIN_UPDATE_INTERVAL),
    };
    if now < due {
        update.schedule_evaluation(due);
        return ConditionPhase::Firing { updated_at, pending_update: Some((hash, since)) };
    }
    update.changes.push((FindingEvent::Updated, finding));
    ConditionPhase::Firing { updated_at: now, pending_update: None }
}

/// `None` once it has resolved.
fn advance_clearing(
    input: &LifecycleInput,
    open_finding: &Finding,
    previous: Option<ConditionPhase>,
    update: &mut LifecycleUpdate,
) -> Option<ConditionPhase> {
    let now = input.now;
    let since = if let Some(ConditionPhase::Clearing { since, .. }) = previous {
        since
    } else {
        open_finding.cleared_at.unwrap_or(now)
    };
    let (due, cleared) = (
        since.max(input.freshness.last_gap.ended_at) + RESOLVE_DELAY,
        Finding { cleared_at: Some(since), ..open_finding.clone() },
    );
    let attempt = input.state.attempt.as_ref().map(|attempt| attempt.id);
    let attempt_is_over = get_detector(open_finding.kind).ends_with_attempt && open_finding.attempt != attempt;
    if now >= due || attempt_is_over || !input.overrides.is_enabled(open_finding.kind) {
        update.changes.push((FindingEvent::Resolved, Finding { resolved_at: Some(now), ..cleared }));
        return None;
    }
    if open_finding.cleared_at.is_none() && now < since + SETTLE_DELAY {
        update.schedule_evaluation(since + SETTLE_DELAY);
    } else {
        update.changes.extend((cleared != *open_finding).then_some((FindingEvent::Updated, cleared)));
        update.schedule_evaluation(due);
    }
    Some(ConditionPhase::Clearing { since, updated_at: previous.and_then(ConditionPhase::updated_at).unwrap_or(now) })
}

fn build_finding(kind: FindingKind, signal: &Signal, since: Time, input: &LifecycleInput) -> Finding {
    let (FindingDescription { summary, cause, impact, advice }, state) = ((signal.describe)(), input.state);
    let current = state.attempt.as_ref();
    // A finding about pods belongs to the attempt that made them.
    let earlier_revision = signal
        .revision
        .as_ref()
        .map(|_| &signal.subject)
        .filter(|revision| current.is_none_or(|attempt| attempt.revision != **revision));
    let creating_attempt = earlier_revision
        .and_then(|revision| state.earlier_attempts.iter().rfind(|attempt| attempt.revision == revision))
        .map(|attempt| attempt.id);
    let revision = signal.revision.clone().or(current.map(|attempt| attempt.revision.clone()));
    let (images, annotations) =
        revision.as_ref().map(|revision| state.find_release_identity(revision)).unwrap_or_default();
    let mut finding = Finding {
        kind,
        severity: input.overrides.get_severity(kind).unwrap_or(get_detector(kind).severity).min(input.max_severity),
        namespace: input.key.map(|key| key.namespace.clone()),
        workload: input.key.map(|key| key.workload.clone()),
        revision,
        images,
        annotations,
        subject: signal.subject.clone(),
        attempt: creating_attempt.or(current.map(|attempt| attempt.id)),
        since,
        opened_at: input.now,
        cleared_at: None,
        resolved_at: None,
        preexisting: input.first_start.is_some_and(|start| since <= start),
        muted_until: state.object.profile.muted_until,
        part_of: None,
        summary,
        cause,
        users_affected: impact.users_affected,
        impact: impact.text,
        blame: advice.blame,
        next_step: String::new(),
        steps: advice.steps,
        labels: state.object.profile.labels.clone(),
    };
    finding.part_of = input
        .part_of
        .as_ref()
        .filter(|membership| membership.covers(&finding))
        .map(|membership| membership.failure.reason.clone());
    finding.render_commands(input.target);
    aggregate_members(finding, signal, input)
}

fn aggregate_members(mut finding: Finding, signal: &Signal, input: &LifecycleInput) -> Finding {
    if let Some(members) = signal.members {
        finding.severity = finding.severity.max(members.severity);
        finding.preexisting &= input.first_start.is_some_and(|start| members.latest_failure_at <= start);
    }
    finding
}

/// Whether `new_cause` replaces the finding's cause. A less specific one does only after the old fault has ended.
fn should_replace_cause(new_cause: &Cause, open_finding: &Finding, state: &WorkloadState) -> bool {
    let previous_cause = &open_finding.cause;
    let is_recorded = |reason| state.object.faults.iter().any(|fault| fault.cause.reason == reason);
    if new_cause.reason == previous_cause.reason {
        return !new_cause.is_less_specific_than(previous_cause);
    }
    // Keep the original cause while a later attempt fixes the fault.
    let same_attempt = open_finding.attempt == state.attempt.as_ref().map(|attempt| attempt.id);
    let has_ended = same_attempt
        && !is_recorded(previous_cause.reason)
        && (is_recorded(new_cause.reason) || (previous_cause.reason.is_generic() && new_cause.fault_source.is_some()));
    has_ended || (previous_cause.reason.is_generic() && new_cause.reason < previous_cause.reason)
}

/// The blame and the steps always come from the same evaluation, so that they cannot contradict each other.
fn update_finding(open_finding: &Finding, current: FindingDescription, input: &LifecycleInput) -> Finding {
    let is_cause_replaced = should_replace_cause(&current.cause, open_finding, input.state);
    let (cause, advice) = match current.advice {
        advice if is_cause_replaced => (current.cause, advice),
        advice if advice.blame == open_finding.blame => (open_finding.cause.clone(), advice),
        // Pods that are being replaced show only a vague cause, which does not justify changing the blame.
        _ if current.cause.reason.is_generic() => {
            (open_finding.cause.clone(), open_finding.blame.to_advice(open_finding.steps.clone()))
        }
        advice => (current.cause, advice),
    };
    let mut finding = Finding {
        blame: advice.blame,
        cause,
        muted_until: input.state.object.profile.muted_until,
        cleared_at: None,
        users_affected: current.impact.users_affected,
        impact: current.impact.text,
        steps: advice.steps,
        ..open_finding.clone()
    };
    // Never set `part_of` on an open finding: Alertmanager would resolve its alert.
    let is_covered = input.part_of.as_ref().is_some_and(|membership| membership.covers(&finding));
    finding.part_of.take_if(|_| !is_covered && open_finding.cleared_at.is_none());
    finding.render_commands(input.target);
    let get_status =
        |finding: &Finding| (finding.cause.reason, finding.blame, finding.users_affected, finding.muted_until);
    let has_rollback_advanced = open_finding.blame == Blame::Release && finding.steps.len() != open_finding.steps.len();
    if get_status(&finding) != get_status(open_finding) || has_rollback_advanced {
        finding.summary = current.summary;
    }
    finding
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        diagnose::Impact,
        engine::watches::LastGap,
        model::{Reason, Record, RecordPayload},
    };

    struct TestCase {
        name: &'static str,
        /// The intervals, in seconds, in which the condition is true. The pending duration is 60 s.
        active_intervals: &'static [(i64, i64)],
        opening: OpenCondition,
        /// The end of the last gap and the end of its grace period, in seconds.
        gap: (i64, i64),
        /// An inhibiting cluster finding is active until this second.
        inhibited_until: i64,
        /// The interval, in seconds, in which the watches send no confirmation.
        unconfirmed_interval: (i64, i64),
        expected_records: &'static [(i64, &'static str)],
    }

    const DEFAULT_CASE: TestCase = TestCase {
        name: "",
        active_intervals: &[],
        opening: OpenCondition::Unrestricted,
        gap: (0, 0),
        inhibited_until: 0,
        unconfirmed_interval: (0, 0),
        expected_records: &[],
    };

    fn run_case(case: &TestCase) -> Vec<(i64, &'static str)> {
        let (mut lifecycle, mut state, mut records) =
            (FindingLifecycle::default(), WorkloadState::default(), Vec::new());
        let to_time = |second: i64| Time(second * 1000);
        let describe = || FindingDescription {
            summary: "stuck".into(),
            cause: Reason::Unknown.to_cause("unknown"),
            impact: Impact { users_affected: false, text: "none".into() },
            advice: Blame::Unknown.to_advice([]),
        };
        for second in 1..600 {
            let interval = case.active_intervals.iter().find(|(from, to)| (*from..*to).contains(&second));
            let signal = interval.map(|(from, _)| Signal {
                subject: CompactString::default(),
                revision: None,
                onset: Onset::At(to_time(*from)),
                pending_duration: TimeDelta::secs(60),
                open_condition: case.opening,
                members: None,
                describe: Box::new(describe),
            });
            let input = LifecycleInput {
                now: to_time(second),
                key: None,
                state: &state,
                overrides: &DetectorOverrides::default(),
                max_severity: Severity::Critical,
                freshness: WatchFreshness {
                    last_gap: LastGap { ended_at: to_time(case.gap.0), grace_until: to_time(case.gap.1) },
                    confirmed_until: to_time(
                        if (case.unconfirmed_interval.0..case.unconfirmed_interval.1).contains(&second) {
                            case.unconfirmed_interval.0
                        } else {
                            second
                        },
                    ),
                },
                is_first_evaluation: false,
                is_snapshot: false,
                first_start: None,
                cluster_findings: if second < case.inhibited_until { &[FindingKind::ControllerDown] } else { &[] },
                part_of: None,
                can_check: &|_| true,
                target: &CommandTarget::default(),
            };
            let signals = signal.into_iter().map(|signal| (FindingKind::Stuck, signal)).collect();
            for (event, finding) in lifecycle.update(&input, signals).changes {
                let cleared = event == FindingEvent::Updated && finding.cleared_at.is_some();
                records.push((second, if cleared { "cleared" } else { event.into() }));
                let payload = RecordPayload::Finding { event, finding: Box::new(finding) };
                state.apply(&Record {
                    seq: 0,
                    time: to_time(second),
                    key: None,
                    attempt: None,
                    inferred: false,
                    payload,
                });
            }
        }
        assert!(lifecycle.0.is_empty(), "{}", case.name);
        records
    }

    #[test]
    fn a_condition_goes_from_pending_to_firing_to_clearing() {
        #[rustfmt::skip]
        let cases = [
            TestCase { name: "too short", active_intervals: &[(10, 69), (80, 139)], ..DEFAULT_CASE },
            TestCase { name: "once", active_intervals: &[(10, 100)], expected_records: &[(70, "opened"), (105, "cleared"), (160, "resolved")], ..DEFAULT_CASE },
            TestCase { name: "a blink", active_intervals: &[(10, 100), (103, 200)], expected_records: &[(70, "opened"), (205, "cleared"), (260, "resolved")], ..DEFAULT_CASE },
            TestCase { name: "back while clearing", active_intervals: &[(10, 100), (130, 140)],
                expected_records: &[(70, "opened"), (105, "cleared"), (130, "updated"), (145, "cleared"), (200, "resolved")], ..DEFAULT_CASE },
            TestCase { name: "back after it resolved", active_intervals: &[(10, 100), (161, 200)],
                expected_records: &[(70, "opened"), (105, "cleared"), (160, "resolved")], ..DEFAULT_CASE },
            TestCase { name: "old when noticed", active_intervals: &[(-500, 100)], gap: (-900, -900), expected_records: &[(6, "opened"), (105, "cleared"), (160, "resolved")], ..DEFAULT_CASE },
            TestCase { name: "unproven", active_intervals: &[(10, 500)], opening: OpenCondition::KeepOpenOnly, ..DEFAULT_CASE },
            TestCase { name: "not before", active_intervals: &[(10, 100)], opening: OpenCondition::NotBefore(Time(90_000)),
                expected_records: &[(90, "opened"), (105, "cleared"), (160, "resolved")], ..DEFAULT_CASE },
            TestCase { name: "after a gap", active_intervals: &[(10, 200)], gap: (50, 120), expected_records: &[(120, "opened"), (205, "cleared"), (260, "resolved")], ..DEFAULT_CASE },
            TestCase { name: "over when the watch speaks again", active_intervals: &[(10, 85)], unconfirmed_interval: (60, 85), ..DEFAULT_CASE },
            TestCase { name: "true when the watch speaks again", active_intervals: &[(10, 100)], unconfirmed_interval: (60, 85), expected_records: &[(85, "opened"), (105, "cleared"), (160, "resolved")], ..DEFAULT_CASE },
            TestCase { name: "witnessed while a watch is silent", active_intervals: &[(10, 100)], unconfirmed_interval: (60, 85), opening: OpenCondition::SkipConfirmation,
                expected_records: &[(70, "opened"), (105, "cleared"), (160, "resolved")], ..DEFAULT_CASE },
            TestCase { name: "silenced", active_intervals: &[(10, 200)], inhibited_until: 150, expected_records: &[(150, "opened"), (205, "cleared"), (260, "resolved")], ..DEFAULT_CASE },
        ];
        for case in cases {
            assert_eq!(run_case(&case), case.expected_records, "{}", case.name);
        }
    }
}
