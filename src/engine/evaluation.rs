//! Evaluates a workload with its pods and runs the detectors. This is expensive, so pod events are batched.

use super::{
    attempts, cluster::MassFailures, journal::RecordWriter, lifecycle, measurements, scope::WorkloadScope,
    tracker::WorkloadTracker, triggers,
};
use crate::{
    detect::{
        ClusterEvidence, DETECTORS, DetectorCheck, DetectorView, MassFailureMembership, OpenCondition, Signal,
        extend_finding, find_running_controller, get_detector,
    },
    diagnose::Evidence,
    kubernetes::{
        related::pod::{Pod, PodState},
        workloads::{Assessment, PodGroup, Report, Stage, WorkloadHistory},
    },
    model::{
        BLAME_WINDOW, Cause, ControllerInstance, FindingKind, RecordPayload, Replicas, SETTLE_DELAY, Severity, Time,
        TimeDelta, WorkloadState,
    },
};

pub struct EvaluationResult {
    pub next_evaluation_at: Option<Time>,
    /// A finding waits until the watches have confirmed this time.
    pub confirmation_needed_at: Option<Time>,
    pub evidence: ClusterEvidence,
    pub controller: Option<ControllerInstance>,
}

/// A workload as it is now, before it is compared with its records.
struct WorkloadReading<'a> {
    scope: &'a WorkloadScope<'a>,
    history: &'a WorkloadHistory,
    report: Report<'a>,
    assessment: Assessment<'a>,
}

impl<'a> WorkloadReading<'a> {
    fn new(scope: &'a WorkloadScope, history: &'a WorkloadHistory, state: &WorkloadState) -> Self {
        Self {
            scope,
            history,
            report: scope.workload.build_report(&scope.build_context(history)),
            assessment: scope.assess(history, state),
        }
    }

    fn build_evidence<'b>(&'b self, state: &'b WorkloadState, replicas: &'b Replicas) -> Evidence<'b> {
        let Self { scope, history, report, assessment } = self;
        Evidence {
            context: scope.build_context(history),
            workload: scope.workload,
            template_source: scope.get_template_source(),
            state,
            report,
            assessment,
            replicas,
            are_pods_observed: scope.can_observe_pods(),
            cluster: scope.cluster,
        }
    }

    fn find_failure_cause(&self, state: &WorkloadState, replicas: &Replicas) -> Option<Cause> {
        let failed = self.assessment.failure.as_ref().is_some_and(|failure| !failure.by_user);
        failed.then(|| self.build_evidence(state, replicas).find_cause())
    }
}

/// `previous_evidence` is from the last evaluation. `cluster_findings` are active for the workload's controller.
pub fn evaluate(
    scope: &WorkloadScope,
    tracker: &mut WorkloadTracker,
    writer: &mut RecordWriter,
    previous_evidence: Option<&ClusterEvidence>,
    cluster_findings: &[FindingKind],
    mass_failures: &MassFailures,
) -> EvaluationResult {
    if writer.state().attempt.is_none() && tracker.stage != Stage::Unobserved {
        let history = writer.build_history();
        let reading = WorkloadReading::new(scope, &history, writer.state());
        let (replicas, _) = measurements::record_replicas(scope, tracker, writer, &reading.report, &reading.assessment);
        let cause = reading.find_failure_cause(writer.state(), &replicas);
        attempts::record_first_observation(scope, writer, &reading.report, &reading.assessment, cause);
    }
    let history = writer.build_history();
    let reading = WorkloadReading::new(scope, &history, writer.state());
    let WorkloadReading { report, assessment, .. } = &reading;
    measurements::record_hold(scope, writer, report, assessment);
    let request_due = measurements::record_unobserved_spec(scope, tracker, writer, assessment);
    measurements::record_analyses(writer, assessment);
    measurements::record_faults(scope, writer, assessment);
    let (replicas, count_due) = measurements::record_replicas(scope, tracker, writer, report, assessment);
    measurements::record_startups(writer, assessment);
    let trigger_due = triggers::resolve_trigger(scope, tracker, writer, report, assessment);
    let cause = reading.find_failure_cause(writer.state(), &replicas);

    let abandoned = writer.state().abandoned.iter().flat_map(|abandoned| &abandoned.1);
    let view = DetectorView {
        evidence: reading.build_evidence(writer.state(), &replicas),
        served_by_others: abandoned.into_iter().any(|service| scope.objects.has_matching_pod(service, Pod::is_ready)),
        counts_changed_at: tracker.counts_changed_at,
        activity: &tracker.activity,
        overrides: tracker.overrides.as_deref().unwrap_or(&scope.config.overrides),
    };
    let can_check = |kind| view.are_pods_observed || matches!(get_detector(kind).check, DetectorCheck::Status(_));
    let mut signals = collect_signals(scope, &view, can_check);
    let (mut evidence, controller) =
        (ClusterEvidence::from_view(&view, &signals, previous_evidence), find_controller_instance(&view));
    if view.are_pods_observed && !scope.is_being_deleted() {
        signals.extend(extend_finding(&view, &signals));
    }
    let meta = scope.workload.meta();
    let existed_before = |start: &Time| meta.creation_timestamp.is_none_or(|created| created + SETTLE_DELAY < *start);
    let max_severity = scope.config.get_max_severity(&scope.key.namespace, &meta.labels);
    let failure = evidence.failure.take().filter(|_| max_severity > Severity::Info);
    let input = lifecycle::LifecycleInput {
        now: scope.now,
        key: Some(scope.key),
        state: writer.state(),
        overrides: view.overrides,
        max_severity,
        freshness: scope.watches.get_freshness(Some(scope.key)),
        is_first_evaluation: scope.is_first_evaluation,
        is_snapshot: scope.is_snapshot,
        first_start: scope.cluster.first_start.filter(existed_before),
        cluster_findings,
        part_of: failure.as_deref().filter(|failure| mass_failures.subjects.contains(&failure.reason)).map(|failure| {
            MassFailureMembership {
                failure,
                notified_severity: scope
                    .cluster
                    .cluster_scope
                    .get_finding(FindingKind::MassFailure, &failure.reason)
                    .map(|open_finding| open_finding.severity),
                namespace_severity: mass_failures.namespace_severity,
                is_serving: replicas.serving > 0,
            }
        }),
        can_check: &|open_finding| can_check(open_finding.kind),
        target: &scope.config.target,
    };
    let lifecycle::LifecycleUpdate { changes, next_evaluation_at, active_conditions, confirmation_needed_at } =
        tracker.lifecycle.update(&input, signals);
    for (event, finding) in changes {
        writer.record(RecordPayload::Finding { event, finding: Box::new(finding) });
    }

    evidence.failure = failure.map(|failure| Box::new(failure.with_findings(&writer.state().findings)));
    let end_due = attempts::end_attempt_if_finished(scope, tracker, writer, report, assessment, cause);
    measurements::record_served_release(scope, writer, report, assessment, &replicas);
    // Time-dependent conditions are polled, at a tenth of the time since the last change.
    let needs_polling = !active_conditions.is_empty() || !is_steady_state(&reading, writer.state());
    let next_poll_at =
        needs_polling.then(|| scope.now + TimeDelta((scope.now - tracker.changed_at).0 / 10).max(SETTLE_DELAY));
    (tracker.is_evaluated, tracker.pod_count) = (true, assessment.pods().count() as u32);
    tracker.activity.reset_if_explained(writer.state());
    tracker.activity.prune(scope.now);
    let deadlines =
        [next_evaluation_at, request_due, count_due, trigger_due, end_due, assessment.reevaluate_at, next_poll_at];
    EvaluationResult {
        next_evaluation_at: deadlines.into_iter().flatten().min(),
        confirmation_needed_at,
        evidence,
        controller,
    }
}

fn collect_signals<'a>(
    scope: &WorkloadScope,
    view: &'a DetectorView,
    can_check: impl Fn(FindingKind) -> bool,
) -> Vec<(FindingKind, Signal<'a>)> {
    let mut signals = Vec::new();
    let is_deleting = scope.is_being_deleted();
    for detector in
        DETECTORS.iter().filter(|detector| can_check(detector.kind) && (!is_deleting || detector.during_deletion))
    {
        let tag_with_kind = |signal| (detector.kind, signal);
        match detector.check {
            DetectorCheck::Status(check) | DetectorCheck::Pods(check) => signals.extend(check(view).map(tag_with_kind)),
            DetectorCheck::Revision(check) => {
                signals.extend(view.assessment.groups.iter().filter_map(|group| check(view, group)).map(tag_with_kind))
            }
            DetectorCheck::Cluster(_) | DetectorCheck::Fleet(_) => {}
        }
    }
    if let Some(end) = scope.get_suspected_deletion_end(view.assessment) {
        signals
            .iter_mut()
            .for_each(|(_, signal)| signal.open_condition = signal.open_condition.max(OpenCondition::NotBefore(end)));
    }
    signals
}

fn is_steady_state(WorkloadReading { scope, report, assessment, .. }: &WorkloadReading, state: &WorkloadState) -> bool {
    let is_healthy =
        |pod: &Pod| pod.state == PodState::Finished || (pod.is_ready() && pod.find_failure(scope.now).is_none());
    report.stage == Stage::Done
        && state.open_attempt().is_none()
        && state.findings.is_empty()
        && state.object.faults.is_empty()
        && state.abandoned.as_ref().is_none_or(|abandoned| scope.now > abandoned.0 + BLAME_WINDOW)
        && assessment.pods().all(is_healthy)
}

fn find_controller_instance(view: &DetectorView) -> Option<ControllerInstance> {
    let (controller, version, container) = find_running_controller(view)?;
    let ready_pods = view.assessment.desired_groups().flat_map(PodGroup::live_pods).filter(|pod| pod.is_ready());
    let started = ready_pods.map(|pod| pod.started_at).max().unwrap_or_default();
    view.are_pods_observed.then(|| ControllerInstance {
        controller,
        deployment: view.context.key.clone(),
        version: version.into(),
        container: container.into(),
        started,
    })
}
