//! Records the start and end of attempts. The controller's adapter decides when; this assigns timestamps and IDs.

use super::{
    changes,
    journal::RecordWriter,
    scope::WorkloadScope,
    tracker::{AttemptEnd, WorkloadTracker},
    triggers,
};
use crate::{
    kubernetes::workloads::{
        Assessment, AttemptKey, Report, Stage, WorkloadHistory,
        attempt::{AttemptInput, AttemptState, BeginReason, TransitionEvent},
    },
    model::{
        Attempt, AttemptEvent, AttemptId, BLAME_WINDOW, Cause, CompactString, Outcome, PrivateState, RecordPayload,
        RequestKind, SETTLE_DELAY, Template, Time, Trigger, TriggerExplanation, WorkloadState, stable_hash,
    },
};

fn derive_attempt_state(attempt: Option<&Attempt>, tracker: &WorkloadTracker) -> AttemptState {
    let Some(attempt) = attempt else {
        return if tracker.is_creation_observed { AttemptState::New } else { AttemptState::Unknown };
    };
    match attempt.outcome {
        None if tracker.stage == Stage::RolledBack => AttemptState::RollingBack,
        None => AttemptState::Running,
        Some(outcome) if attempt.rolled_back => AttemptState::RolledBack { by_user: outcome == Outcome::Aborted },
        Some(Outcome::Succeeded) => AttemptState::Succeeded,
        Some(_) => AttemptState::Failed,
    }
}

/// Runs the controller's state machine on this write. Returns whether an attempt began.
pub fn advance_attempt(
    scope: &WorkloadScope,
    tracker: &mut WorkloadTracker,
    writer: &mut RecordWriter,
    history: &WorkloadHistory,
    report: &Report,
) -> bool {
    let new_template = changes::record_template_change(scope, writer);
    let (private_state, state) =
        (&writer.state().object.private_state, derive_attempt_state(writer.state().attempt.as_ref(), tracker));
    let template = new_template.as_ref().map(Template::digest).or(private_state.latest_digest);
    let is_first_observation =
        state == AttemptState::Unknown || (private_state.latest_digest.is_none() && template.is_some());
    let input = AttemptInput {
        state,
        template,
        template_changed: private_state.attempted_digest.is_some() && private_state.attempted_digest != template,
        inputs_changed: private_state
            .inputs
            .as_ref()
            .zip(report.inputs.as_ref())
            .is_some_and(|(recorded, current)| recorded != current),
        missed_writes: scope.inferred || is_first_observation || state == AttemptState::New,
    };
    let decision = scope.workload.advance_attempt(&scope.build_context(history), &input);
    // A first attempt can only be for the one template that the workload has had, if we have seen all its writes.
    tracker.has_read_template = decision.has_read_template
        || (state == AttemptState::New && !scope.inferred && writer.state().object.pending_change.is_none());
    let lacks_inputs = private_state.inputs.is_none() && report.inputs.is_some();
    if new_template.is_none()
        && decision.event.is_none()
        && decision.memory.is_none()
        && !is_first_observation
        && !lacks_inputs
    {
        return false;
    }
    if let Some(new_template) = new_template {
        writer.update_private_state(|private_state| {
            (private_state.template, private_state.latest_digest) = (Some(new_template), template);
            if let Some(TransitionEvent::Retarget(digest)) = decision.event {
                private_state.attempted_digest = Some(digest);
            }
        });
    }
    match &decision.event {
        Some(TransitionEvent::Begin { reason, revision }) => {
            begin_attempt(scope, tracker, writer, report, *reason, revision.as_ref().unwrap_or(&report.revision))
        }
        Some(TransitionEvent::AssignRevision) => assign_revision(scope, writer, report),
        Some(TransitionEvent::Retarget(_)) | None => {}
    }
    let is_boundary = matches!(decision.event, Some(TransitionEvent::Begin { .. } | TransitionEvent::AssignRevision));
    writer.update_private_state(|private_state| {
        if is_boundary || is_first_observation {
            bind_template(private_state, report, tracker.has_read_template);
        }
        private_state.inputs = private_state.inputs.take().or_else(|| report.inputs.clone());
        private_state.controller = decision.memory.unwrap_or_else(|| private_state.controller.clone());
    });
    matches!(decision.event, Some(TransitionEvent::Begin { .. }))
}

/// Binds the current attempt to the current template if `has_read_template` is true.
/// Otherwise its template is unknown, and a pending change is attributed to the next attempt.
pub fn bind_template(private_state: &mut PrivateState, report: &Report, has_read_template: bool) {
    if private_state.attempted_digest != private_state.latest_digest {
        private_state.attempted_digest = if has_read_template { private_state.latest_digest } else { None };
    }
    private_state.inputs = report.inputs.clone().or(private_state.inputs.take());
}

fn begin_attempt(
    scope: &WorkloadScope,
    tracker: &mut WorkloadTracker,
    writer: &mut RecordWriter,
    report: &Report,
    reason: BeginReason,
    revision: &CompactString,
) {
    let attempt_end = match tracker.pending_failure.take() {
        Some(attempt_end) if tracker.stage == Stage::RolledBack => *attempt_end,
        _ => AttemptEnd { outcome: Outcome::Superseded, cause: None, at: scope.now },
    };
    end_attempt(tracker, writer, attempt_end);
    let (mut started_at, mut moved_at) = (scope.now, None);
    // An attempt inferred from a list began earlier, so use the objects' timestamps.
    if scope.inferred {
        let history = writer.build_history();
        let assessment = scope.assess(&history, writer.state());
        let earliest = writer.state().attempt.as_ref().map(|previous| match previous.outcome {
            Some(Outcome::Superseded) => previous.started_at,
            _ => previous.ended_at.unwrap_or(previous.started_at),
        });
        started_at = scope.resolve_timestamp(assessment.started_at.max(earliest));
        moved_at = assessment.last_progress_at.map(|moved| moved.clamp(started_at, scope.now));
    }
    let explanation = match reason {
        BeginReason::Created => TriggerExplanation::new(Trigger::Created, "first deploy"),
        BeginReason::MissedChange => triggers::explain_unobserved_change(),
        BeginReason::Retry => TriggerExplanation::new(Trigger::Retry, "retry"),
        BeginReason::LateSuccess => TriggerExplanation::new(Trigger::Retry, "it went live after all"),
        BeginReason::Restart => TriggerExplanation::new(Trigger::Restart, "restart"),
        BeginReason::Change => {
            triggers::explain_trigger(scope, writer, report).unwrap_or(TriggerExplanation::new(Trigger::Pending, ""))
        }
    };
    let id = compute_attempt_id(scope, writer.state(), report, revision);
    let state =
        Box::new(add_release_identity(scope, writer, Attempt::new(id, revision.clone(), explanation, started_at)));
    writer.record(RecordPayload::Attempt { event: AttemptEvent::Started, state, progressed_at: moved_at });
}

/// Adds the current spec's images and annotations to `attempt`, and the field manager for a first attempt.
fn add_release_identity(scope: &WorkloadScope, writer: &RecordWriter, attempt: Attempt) -> Attempt {
    let (images, annotations) = writer.state().object.get_release_identity();
    let is_first = matches!(attempt.trigger, Trigger::Created | Trigger::FirstObserved);
    let template_writer =
        scope.get_template_source().filter(|_| is_first).and_then(|(_, source)| source.meta().find_template_writer());
    Attempt {
        images,
        annotations,
        manager: template_writer.map(|template_writer| template_writer.manager.clone()),
        ..attempt
    }
}

/// The ID is a hash of values from the cluster only, so a restart or a replay gives the same ID.
fn compute_attempt_id(scope: &WorkloadScope, state: &WorkloadState, report: &Report, revision: &str) -> AttemptId {
    let (meta, format_timestamp) = (scope.workload.meta(), |time: Option<Time>| time.unwrap_or_default().0.to_string());
    let (start, salt) = match report.attempt_key {
        AttemptKey::Revision => (format_timestamp(None), String::new()),
        AttemptKey::Generation => (format_timestamp(None), meta.generation.to_string()),
        AttemptKey::Start(time) => (format_timestamp(Some(time)), String::new()),
    };
    let id = |salt: &str| AttemptId(stable_hash(&[&meta.uid, &meta.name, revision, &start, salt]).to_be_bytes());
    let is_used = |id: &AttemptId| {
        state.attempt.as_ref().is_some_and(|attempt| attempt.id == *id)
            || state.earlier_attempts.iter().any(|attempt| attempt.id == *id)
    };
    let write_fingerprint = format!(
        "{}/{}/{}",
        meta.generation,
        format_timestamp(report.since),
        format_timestamp(meta.get_status_write_time())
    );
    // Only recent IDs are kept, so a retry is salted with the previous ID to differ from all older ones.
    let retried = state
        .attempt
        .as_ref()
        .filter(|previous| previous.revision == revision && matches!(report.attempt_key, AttemptKey::Revision));
    let salt = retried.map_or(salt, |previous| previous.id.to_string());
    let mut candidates = [id(&salt)].into_iter().chain((0..).map(|count| id(&format!("{write_fingerprint}/{count}"))));
    candidates.find(|id| !is_used(id)).expect("the candidate iterator is infinite")
}

fn assign_revision(scope: &WorkloadScope, writer: &mut RecordWriter, report: &Report) {
    let (explanation, release_identity) =
        (triggers::explain_trigger(scope, writer, report), writer.state().object.get_release_identity());
    update_attempt(writer, |attempt| {
        (attempt.images, attempt.annotations) = release_identity;
        attempt.revision = report.revision.clone();
        if let (Trigger::Pending, Some(explanation)) = (attempt.trigger, explanation) {
            attempt.set_explanation(explanation);
        }
    });
}

/// Records the current attempt again if `edit` changes it.
pub fn update_attempt(writer: &mut RecordWriter, edit: impl FnOnce(&mut Attempt)) {
    let Some(mut state) = writer.state().attempt.clone().map(Box::new) else { return };
    edit(&mut state);
    if Some(&*state) != writer.state().attempt.as_ref() {
        writer.record(RecordPayload::Attempt { event: AttemptEvent::Explained, state, progressed_at: None });
    }
}

/// Records the attempt that a workload is in when first observed, using the objects' own timestamps.
pub fn record_first_observation(
    scope: &WorkloadScope,
    writer: &mut RecordWriter,
    report: &Report,
    assessment: &Assessment,
    cause: Option<Cause>,
) {
    let now = scope.now;
    let created = if report.stage == Stage::Done { scope.workload.meta().creation_timestamp } else { None };
    let failed_at = assessment.failure.as_ref().map(|failure| failure.since);
    let started_at = assessment.started_at.or(created).or(failed_at).unwrap_or(now).min(now);
    // A snapshot is evaluated once, so a failure without a timestamp cannot wait for its grace period.
    let is_undated = scope.is_snapshot && failed_at == Some(now);
    let succeeded = Some((Outcome::Succeeded, report.since.unwrap_or(started_at)));
    let attempt_end = match (&assessment.failure, report.stage) {
        (Some(failure), _) if is_undated || failure.since + SETTLE_DELAY + failure.kind.grace_period() <= now => {
            Some((failure.outcome(), failure.since))
        }
        _ if report.has_request(RequestKind::Restart) => None,
        (None, Stage::Done) => succeeded,
        // Counts cannot distinguish an update's last pod from an evicted pod, but the pods' age can.
        (None, Stage::Unavailable) if report.since.is_some() || started_at + BLAME_WINDOW < now => succeeded,
        (None, Stage::Unavailable) if scope.is_snapshot && !scope.can_observe_pods() => succeeded,
        _ => None,
    };
    let id = compute_attempt_id(scope, writer.state(), report, &report.revision);
    let build_attempt = |description: &str| {
        add_release_identity(
            scope,
            writer,
            Attempt::new(
                id,
                report.revision.clone(),
                TriggerExplanation::new(Trigger::FirstObserved, description),
                started_at,
            ),
        )
    };
    let state = match attempt_end {
        None => build_attempt("under way when first seen"),
        Some((outcome, at)) => Attempt {
            outcome: Some(outcome),
            ended_at: Some(at.clamp(started_at, now)),
            preexisting: true,
            rolled_back: report.stage == Stage::RolledBack,
            cause: cause.map(Box::new),
            ..build_attempt("")
        },
    };
    let moved_at = Some(assessment.last_progress_at.unwrap_or(now).min(now));
    writer.record(RecordPayload::Attempt {
        event: AttemptEvent::Started,
        state: Box::new(state),
        progressed_at: moved_at,
    });
}

/// Ends the open attempt if it has succeeded or failed. Returns when to re-evaluate.
pub fn end_attempt_if_finished(
    scope: &WorkloadScope,
    tracker: &mut WorkloadTracker,
    writer: &mut RecordWriter,
    report: &Report,
    assessment: &Assessment,
    cause: Option<Cause>,
) -> Option<Time> {
    tracker.pending_failure = None;
    let (started_at, now) = (writer.state().open_attempt()?.started_at, scope.now);
    if let Some(failure) = &assessment.failure {
        let reported_at =
            writer.state().object.phase.as_ref().filter(|phase| phase.failed).map_or(now, |phase| phase.since);
        let due = reported_at.max(started_at) + SETTLE_DELAY + failure.kind.grace_period();
        let at = if scope.inferred { failure.since } else { reported_at }.clamp(started_at, now.max(started_at));
        let attempt_end = AttemptEnd { outcome: failure.outcome(), cause, at };
        if now < due {
            tracker.pending_failure = Some(Box::new(attempt_end));
            return Some(due);
        }
        end_attempt(tracker, writer, attempt_end);
    } else if report.stage == Stage::Done && !report.has_request(RequestKind::Restart) {
        let at = scope.resolve_timestamp(report.since.or(assessment.last_progress_at));
        end_attempt(tracker, writer, AttemptEnd { outcome: Outcome::Succeeded, cause: None, at });
        writer.update_private_state(|private_state| private_state.inputs = report.inputs.clone());
    }
    None
}

fn end_attempt(tracker: &WorkloadTracker, writer: &mut RecordWriter, AttemptEnd { outcome, cause, at }: AttemptEnd) {
    if writer.state().open_attempt().is_none() {
        return;
    }
    if let Some(hold) = writer.state().object.hold.clone() {
        writer.record(RecordPayload::Hold { hold, ended: true });
    }
    if let Some((step, since)) = writer.state().object.step.clone() {
        writer.record(RecordPayload::Step { from: Some(step), to: None, since });
    }
    let Some(attempt) = writer.state().attempt.clone() else { return };
    let ended_at = at.max(attempt.started_at);
    let state = Attempt {
        outcome: Some(outcome),
        ended_at: Some(ended_at),
        wait_duration: attempt.wait_duration.min(ended_at - attempt.started_at),
        cause: cause.map(Box::new),
        aborted_by: writer.state().attempt_progress.aborted_by.clone().filter(|_| outcome == Outcome::Aborted),
        rolled_back: tracker.stage == Stage::RolledBack && outcome != Outcome::Succeeded,
        ..attempt
    };
    writer.record(RecordPayload::Attempt { event: AttemptEvent::Ended, state: Box::new(state), progressed_at: None });
}
