//! Records the state that is derived from a workload's pods and related objects.

use super::{
    journal::RecordWriter,
    scope::WorkloadScope,
    tracker::{ServingHistory, WorkloadTracker},
    transitions::set_request,
};
use crate::{
    diagnose::find_earlier_ports,
    kubernetes::{
        related::pod::{Fault, Pod, PodState},
        workloads::{Assessment, PodGroup, Report, Stage},
    },
    model::{
        CompactString, HoldState, ObjectState, Outcome, PodFault, Reason, RecordPayload, Replicas, RequestKind,
        SETTLE_DELAY, ServedRelease, Time, TimeDelta, Trigger, dedup_key,
    },
};
use std::collections::BTreeMap;

/// An unready pod with no other fault is recorded after this long.
const UNREADY_THRESHOLD: TimeDelta = TimeDelta::secs(30);
const MAX_STARTUPS_PER_ATTEMPT: usize = 3;

pub fn record_hold(scope: &WorkloadScope, writer: &mut RecordWriter, report: &Report, assessment: &Assessment) {
    let is_rolling = report.stage != Stage::Done
        && (writer.state().open_attempt().is_some()
            || report.stage == Stage::Rolling
            || writer.state().object.hold.is_some());
    let hold = if is_rolling { assessment.hold.as_ref() } else { None };
    if hold.map(|hold| &hold.reason) == writer.state().object.hold.as_ref().map(|hold| &hold.reason) {
        return;
    }
    if let Some(hold) = writer.state().object.hold.clone() {
        writer.record(RecordPayload::Hold { hold, ended: true });
    }
    if let Some(hold) = hold {
        writer.record(RecordPayload::Hold {
            hold: HoldState {
                kind: hold.kind,
                reason: hold.reason.clone(),
                since: scope.resolve_timestamp(hold.since),
                for_analysis: hold.for_analysis,
            },
            ended: false,
        });
    }
}

/// Records a request only if the spec stays unobserved, as every new spec briefly is. Returns when that is due.
pub fn record_unobserved_spec(
    scope: &WorkloadScope,
    tracker: &mut WorkloadTracker,
    writer: &mut RecordWriter,
    assessment: &Assessment,
) -> Option<Time> {
    let Some(request) = &assessment.unobserved_request else {
        tracker.unobserved_since = None;
        set_request(writer, RequestKind::SpecChange, None, None);
        set_request(writer, RequestKind::Scale, None, None);
        return None;
    };
    let requested_at = scope.resolve_timestamp(request.since);
    let since = *tracker.unobserved_since.get_or_insert(requested_at);
    let due = since + SETTLE_DELAY + assessment.poll_interval;
    if scope.now >= due
        && !writer
            .state()
            .object
            .requests
            .iter()
            .any(|(kind, _)| matches!(kind, RequestKind::Scale | RequestKind::SpecChange))
    {
        let is_scale = writer.state().object.pending_change.is_none()
            && writer.state().object.scales.last().is_some_and(|(at, _)| *at + SETTLE_DELAY >= since);
        set_request(writer, if is_scale { RequestKind::Scale } else { RequestKind::SpecChange }, Some(since), None);
    }
    Some(due).filter(|due| *due > scope.now)
}

pub fn record_analyses(writer: &mut RecordWriter, assessment: &Assessment) {
    let started = writer.state().attempt.as_ref().map(|attempt| attempt.started_at - SETTLE_DELAY);
    for analysis in assessment.analyses.iter().filter(|analysis| Some(analysis.since) >= started) {
        if !writer.state().is_recorded(dedup_key(&analysis.name, "")) {
            writer.record(RecordPayload::Analysis(Box::new(analysis.clone())));
        }
    }
}

/// One record per revision and cause, when it begins and when it ends.
pub fn record_faults(scope: &WorkloadScope, writer: &mut RecordWriter, assessment: &Assessment) {
    let mut current_faults: BTreeMap<(CompactString, Reason), PodFault> = BTreeMap::new();
    for group in &assessment.groups {
        let was_unready = writer
            .state()
            .object
            .faults
            .iter()
            .any(|recorded| recorded.revision == group.revision && recorded.cause.reason == Reason::NotReady);
        let is_unready = |pod: &Pod| {
            matches!(pod.state, PodState::Unready | PodState::Pulling | PodState::Pending)
                && (was_unready || scope.now - pod.readiness_changed_at >= UNREADY_THRESHOLD)
        };
        let unready_faults = group.live_pods().filter(|pod| pod.find_failure(scope.now).is_none() && is_unready(pod));
        let unready_faults =
            unready_faults.map(|pod| Fault::new(pod.diagnose_unready(scope.now), pod.readiness_changed_at));
        for Fault { cause, since, .. } in group.collect_faults(scope.now).chain(unready_faults) {
            let fault = current_faults.entry((group.revision.clone(), cause.reason)).or_insert_with(|| PodFault {
                revision: group.revision.clone(),
                cause,
                count: 0,
                since,
            });
            (fault.count, fault.since) = (fault.count + 1, fault.since.min(since));
        }
    }
    // A pod that is being replaced has not recovered.
    let now = scope.now;
    let is_being_replaced = |revision: &CompactString| {
        assessment.desired_groups().any(|group| {
            group.revision == revision
                && group.leftover.is_none()
                && group.live_pods().any(|pod| !pod.is_ready() && now - pod.created_at < SETTLE_DELAY)
        })
    };
    // A pod that is running between two crashes has not recovered either.
    let is_between_crashes = |recorded: &PodFault| {
        let pods =
            assessment.groups.iter().filter(|group| group.revision == recorded.revision).flat_map(PodGroup::live_pods);
        let mut pod_faults = pods.filter_map(|pod| pod.fault.as_deref());
        pod_faults.any(|fault| {
            fault.cause.reason == recorded.cause.reason
                && fault.crash_recovery.is_some_and(|running_again| now <= running_again.until)
        })
    };
    for recorded in writer.state().object.faults.clone() {
        if current_faults.remove(&(recorded.revision.clone(), recorded.cause.reason)).is_none()
            && !is_being_replaced(&recorded.revision)
            && !is_between_crashes(&recorded)
        {
            writer.record(RecordPayload::Pods(PodFault { count: 0, ..recorded }));
        }
    }
    current_faults.into_values().for_each(|fault| writer.record(RecordPayload::Pods(fault)));
}

/// Records pod counts, throttled unless the change is urgent. Returns them, and when an unrecorded change is due.
pub fn record_replicas(
    scope: &WorkloadScope,
    tracker: &mut WorkloadTracker,
    writer: &mut RecordWriter,
    report: &Report,
    assessment: &Assessment,
) -> (Replicas, Option<Time>) {
    let previous_ports = std::cell::LazyCell::new(|| {
        find_earlier_ports(writer.state(), assessment, &scope.get_template_summary(), scope.now)
    });

    let (replicas, services) =
        scope.objects.count_replicas(assessment, &writer.state().object, &|| previous_ports.as_ref());
    if writer.state().object.replicas.serving > 0 && !matches!(tracker.serving, ServingHistory::UntilDeletion) {
        tracker.serving = ServingHistory::LastAt(scope.now);
    }
    // Foreground deletion removes the pods first, so members are evaluated against the earlier serving state.
    let is_deleting = scope.workload.meta().deletion_timestamp.is_some();
    if is_deleting && tracker.serving.is_recent(scope.now) {
        tracker.serving = ServingHistory::UntilDeletion;
    }
    if is_deleting || !scope.can_observe_pods() {
        return (replicas, None);
    }
    if services != writer.state().object.private_state.services {
        writer.update_private_state(|private_state| private_state.services = services);
    }
    let (recorded, is_rolling) = (&writer.state().object.replicas, writer.state().open_attempt().is_some());
    let due = writer.state().object.replicas_at + if is_rolling { SETTLE_DELAY } else { TimeDelta::secs(15) };
    let is_urgent = (replicas.serving == 0) != (recorded.serving == 0)
        || (replicas.size == 0) != (recorded.size == 0)
        || (is_rolling && report.stage == Stage::Done);

    if (replicas != *recorded || writer.state().object.replicas_at == Time(0)) && (is_urgent || scope.now >= due) {
        writer.record(RecordPayload::Replicas(replicas.clone()));
    }
    let unrecorded = replicas != writer.state().object.replicas;
    (replicas, unrecorded.then_some(due))
}

pub fn record_startups(writer: &mut RecordWriter, assessment: &Assessment) {
    let recorded_count = usize::from(writer.state().attempt_progress.startup_count);
    let Some(attempt) = writer
        .state()
        .open_attempt()
        .filter(|attempt| recorded_count < MAX_STARTUPS_PER_ATTEMPT && attempt.trigger != Trigger::FirstObserved)
    else {
        return;
    };
    let started = attempt.started_at;
    let mut pods: Vec<_> = assessment
        .desired_groups()
        .flat_map(PodGroup::live_pods)
        .filter(|pod| pod.is_ready() && pod.created_at + TimeDelta::secs(2) >= started)
        .collect();
    pods.sort_by_key(|pod| (pod.readiness_changed_at, &pod.name));
    for pod in pods.into_iter().take(MAX_STARTUPS_PER_ATTEMPT).skip(recorded_count) {
        writer.record(RecordPayload::Startup {
            pod: (&*pod.name).into(),
            since: pod.created_at.max(started),
            ready_at: pod.readiness_changed_at.max(started),
        });
    }
}

/// Records the release once its attempt has succeeded and it is serving.
pub fn record_served_release(
    scope: &WorkloadScope,
    writer: &mut RecordWriter,
    report: &Report,
    assessment: &Assessment,
    replicas: &Replicas,
) {
    let ObjectState { served_releases: served, private_state, .. } = &writer.state().object;
    let Some(attempt) = writer.state().attempt.as_ref().filter(|attempt| attempt.outcome == Some(Outcome::Succeeded))
    else {
        return;
    };
    let is_settled = report.stage == Stage::Done
        && assessment.unobserved_request.is_none()
        && private_state.attempted_digest.is_none_or(|attempted| Some(attempted) == private_state.latest_digest);
    if served.last().is_some_and(|last| last.attempt == Some(attempt.id)) || !is_settled || replicas.serving == 0 {
        return;
    }
    let Some(group) = assessment
        .desired_groups()
        .find(|group| group.count_ready() > 0 && group.collect_faults(scope.now).next().is_none())
    else {
        return;
    };
    let (template, inputs) = (scope.get_template_summary(), private_state.inputs.clone().unwrap_or_default());
    // A controller that works on a copy of the template can succeed although somebody has rolled the copy back.
    let copy = group.template.map(|copy| &copy.summary).filter(|copy| copy.digests.is_some());
    if template.digests.is_none() || copy.is_some_and(|copy| copy.images != template.images) {
        return;
    }
    let previous = served.iter().find(|release| release.matches(&template, &inputs) && !release.failed);
    let since = previous.map_or(attempt.ended_at.unwrap_or(scope.now), |previous| previous.since);
    let (revision, hash) = (attempt.revision.clone(), group.hash.clone());
    writer.record(RecordPayload::Served(Box::new(ServedRelease {
        attempt: Some(attempt.id),
        revision,
        hash,
        template,
        inputs,
        since,
        failed: false,
        replaced_by: None,
    })));
}
