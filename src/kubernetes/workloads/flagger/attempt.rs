//! Attempt detection for Canaries. Each run is an attempt, and so is each restart of its analysis.

use super::{members, wire::Canary};
use crate::{
    kubernetes::workloads::{
        Context, Stage, Workload, WorkloadHistory,
        attempt::{
            AttemptDecision, AttemptInput, AttemptState, BeginReason, Transition, TransitionEvent, run_transition,
        },
    },
    model::{CompactString, SETTLE_DELAY, Time, is_default},
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CanaryMemory {
    /// `lastAppliedSpec` of the latest run that wrote it.
    #[serde(rename = "target")]
    hash: Option<CompactString>,
    /// The current run has not written `lastAppliedSpec` yet.
    #[serde(rename = "awaits_target")]
    awaits_hash: bool,
    /// Our digest of the template that was last promoted.
    #[serde(rename = "good")]
    promoted_template: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub run: RunProgress,
}

/// What the status and the Events showed during this run. Flagger resets its counters on failure, and Events expire.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunProgress {
    /// The run copied its template to the primary.
    pub promoted: bool,
    pub reached_threshold: bool,
    pub rollback_requested: bool,
    pub failed_check: Option<String>,
    /// The primary was not ready when the run failed. Flagger checks that first, so it is the reason.
    #[serde(skip_serializing_if = "is_default")]
    pub blocked_by_primary: bool,
    /// The start time of an earlier run whose failed promotion left its template on the primary.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_promotion_start: Option<Time>,
}

impl CanaryMemory {
    /// Whether the current template will start a run, or `None` if unknown. The promoted template starts none.
    pub fn is_queued(&self, history: &WorkloadHistory) -> Option<bool> {
        let (attempted, promoted) = history.attempted_template.zip(self.promoted_template)?;
        Some(history.template != Some(attempted) && history.template != Some(promoted))
    }
}

#[derive(Clone, Copy, Default)]
struct CanaryObservation<'a> {
    stage: Stage,
    /// `lastAppliedSpec`; `None` outside a run. It is unwritten while Waiting, and rewritten each interval while
    /// Failed.
    hash: Option<&'a str>,
    /// `lastAppliedSpec`, if the phase is Failed and that is not the promoted spec.
    failed_hash: Option<&'a str>,
    is_primary_unready: bool,
    /// The phase was entered after the current attempt ended.
    phase_is_newer: bool,
    /// The objects show that the target's template is the one of the latest run.
    template_predates_run: bool,
    /// Our digests of the template before this write, and of the one that the current attempt is for.
    previous_template: Option<u64>,
    attempted_template: Option<u64>,
}

pub fn advance_attempt(canary: &Canary, context: &Context, input: &AttemptInput) -> AttemptDecision {
    let (stage, [target, primary]) =
        (canary.stage(), [canary.adopted_workload(), canary.primary_ref()].map(|id| context.get_workload(&id?)));
    let templates = target.and_then(Workload::template).zip(primary.and_then(Workload::template));
    let is_unpromoted = stage == Stage::Done
        && templates.is_some_and(|(target_template, primary_template)| {
            !target_template.fields.runs_same_program(&primary_template.fields)
        });
    let template_written_at = target.and_then(|target| target.meta().get_template_write_time());
    let (status, threshold) = (&canary.status, canary.spec.analysis.primary_ready_threshold);
    let is_primary_unready = stage == Stage::RolledBack
        && !canary.spec.skip_analysis
        && primary
            .zip(members::build_report(canary.primary_ref(), context))
            .is_some_and(|(primary, report)| !members::is_ready(primary, report.stage, threshold));
    let observation = CanaryObservation {
        stage,
        failed_hash: (stage == Stage::RolledBack && status.last_applied_spec != status.last_promoted_spec)
            .then_some(&status.last_applied_spec),
        is_primary_unready,
        hash: (stage == Stage::Rolling && !canary.is_preparing()).then_some(&canary.status.last_applied_spec),
        phase_is_newer: canary.phase_since() > context.history.attempt.as_ref().and_then(|attempt| attempt.ended_at),
        template_predates_run: !is_unpromoted
            && template_written_at.is_some()
            && template_written_at < canary.run_started_at(),
        previous_template: context.history.template,
        attempted_template: context.history.attempted_template,
    };
    run_transition(context, |memory| {
        let mut transition = compute_transition(memory, observation, input);
        let started_at = if matches!(transition.event, Some(TransitionEvent::Begin { .. })) {
            None
        } else {
            context.history.started_at()
        };
        transition.memory.run.record_status(canary, started_at, context);
        if stage == Stage::RolledBack && started_at.is_none() {
            let previous_start = context.history.started_at().filter(|_| memory.run.promoted);
            transition.memory.run.failed_promotion_start = memory.run.failed_promotion_start.or(previous_start);
        }
        transition
    })
}

fn compute_transition(
    memory: &CanaryMemory,
    observation: CanaryObservation,
    input: &AttemptInput,
) -> Transition<CanaryMemory> {
    if observation.stage == Stage::Unobserved {
        return Transition { memory: memory.clone(), event: None, has_read_template: false };
    }
    let (is_rolling, in_run) = (observation.stage == Stage::Rolling, observation.hash.is_some());
    let is_restarted = in_run && (observation.hash != memory.hash.as_deref() || input.inputs_changed);
    let changed_during_gap = input.missed_writes && input.template_changed && !is_rolling;
    let is_reapplied =
        input.template != observation.previous_template && input.template == observation.attempted_template;
    // While the primary is unready, Flagger records a change and fails it without starting a run.
    let is_rejected = observation.stage == Stage::RolledBack
        && match input.state {
            AttemptState::Succeeded => observation.phase_is_newer && !input.missed_writes,
            AttemptState::RolledBack { .. } => {
                let is_recorded = observation
                    .failed_hash
                    .zip(memory.hash.as_deref())
                    .is_some_and(|(hash, previous_hash)| hash != previous_hash);
                is_recorded && input.template_changed && observation.is_primary_unready
            }
            _ => false,
        };
    let event = match input.state {
        AttemptState::Unknown => None,
        AttemptState::New => BeginReason::Created.to_begin_event(),
        state if state.is_open() && memory.awaits_hash && in_run => Some(TransitionEvent::AssignRevision),
        AttemptState::Running if is_restarted => BeginReason::Change.to_begin_event(),
        // The rest of this run and all of the next happened during a watch gap.
        state if state.is_open() && changed_during_gap && observation.template_predates_run => {
            BeginReason::Change.to_begin_event()
        }
        state if state != AttemptState::Running && is_rolling => BeginReason::Change.to_begin_event(),
        _ if is_rejected => BeginReason::Change.to_begin_event(),
        // An entire run happened during a watch gap.
        state if !state.is_open() && changed_during_gap && observation.phase_is_newer => {
            BeginReason::Change.to_begin_event()
        }
        // The revert in between started no run, yet it makes the failed template a change again.
        _ if observation.stage == Stage::RolledBack && is_reapplied => {
            observation.previous_template.map(TransitionEvent::Retarget)
        }
        _ => None,
    };
    let is_boundary = matches!(event, Some(TransitionEvent::Begin { .. } | TransitionEvent::AssignRevision))
        || input.state == AttemptState::Unknown;
    let has_read_template = !input.missed_writes || observation.template_predates_run || (is_rolling && !in_run);
    let mut memory = memory.clone();
    if is_boundary {
        (memory.hash, memory.awaits_hash) =
            (observation.hash.or(observation.failed_hash).map(CompactString::from).or(memory.hash), !in_run);
    }
    if matches!(event, Some(TransitionEvent::Begin { .. })) {
        memory.run = RunProgress::default();
    }
    let has_just_failed = matches!(event, Some(TransitionEvent::Begin { .. })) || input.state == AttemptState::Running;
    let is_blocked = is_rejected || (has_just_failed && observation.is_primary_unready && !input.missed_writes);
    memory.run.blocked_by_primary = !is_rolling && (memory.run.blocked_by_primary || is_blocked);
    if observation.stage == Stage::Done {
        memory.promoted_template = match is_boundary || observation.previous_template.is_none() {
            true if has_read_template => input.template,
            true => None,
            false => observation.attempted_template,
        };
    }
    Transition { memory, event, has_read_template }
}

impl RunProgress {
    /// `started_at` is the start time of the run, if it began before this write.
    fn record_status(&mut self, canary: &Canary, started_at: Option<Time>, context: &Context) {
        self.promoted |= canary.is_promoting();
        self.reached_threshold |=
            canary.status.phase == "Progressing" && canary.status.failed_checks >= canary.failure_threshold();
        if canary.stage() != Stage::RolledBack {
            return;
        }
        let warnings = context
            .objects
            .get_warnings(&context.key.workload)
            .iter()
            .filter(|warning| Some(warning.last_seen + SETTLE_DELAY) >= started_at);
        for message in warnings.map(|warning| warning.message.as_str()) {
            self.reached_threshold |= message.contains("threshold reached");
            self.rollback_requested |= message.contains("manual webhook invoked");
            if (message.starts_with("Halt") && !message.contains("approval"))
                || message.contains("query failed")
                || message.starts_with("Metric template")
            {
                self.failed_check =
                    Some(message.split_once(" advancement ").map_or(message, |(_, check)| check).into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use {AttemptState as S, Stage::*};

    const FAILED: AttemptState = S::RolledBack { by_user: false };

    fn build_observation(stage: Stage, hash: Option<&str>) -> CanaryObservation<'_> {
        CanaryObservation {
            stage,
            hash,
            previous_template: Some(1),
            attempted_template: Some(1),
            ..CanaryObservation::default()
        }
    }

    fn input(state: AttemptState) -> AttemptInput {
        AttemptInput { state, template: Some(1), ..AttemptInput::default() }
    }

    #[test]
    fn each_run_and_each_restart_of_its_analysis_is_an_attempt() {
        let change = || BeginReason::Change.to_begin_event();
        let after_gap =
            |state| AttemptInput { template: Some(2), template_changed: true, missed_writes: true, ..input(state) };
        let newer =
            CanaryObservation { phase_is_newer: true, template_predates_run: true, ..build_observation(Done, None) };
        let reverted = CanaryObservation { previous_template: Some(9), ..build_observation(RolledBack, None) };
        let new_config = AttemptInput { inputs_changed: true, ..input(S::Running) };
        // The stored hash is "a". Columns: `awaits_hash`, observation, input, expected event.
        #[rustfmt::skip]
        let table = [
            ("idle",                        false, build_observation(Done, None),         input(S::Succeeded),     None),
            ("a run",                       false, build_observation(Rolling, Some("b")), input(S::Succeeded),     change()),
            ("a run for a Secret",          false, build_observation(Rolling, Some("a")), input(S::Succeeded),     change()),
            ("a run at its first gate",     false, build_observation(Rolling, None),      input(S::Succeeded),     change()),
            ("the gate opens",              true,  build_observation(Rolling, Some("b")), input(S::Running),       Some(TransitionEvent::AssignRevision)),
            ("a reconcile",                 false, build_observation(Rolling, Some("a")), input(S::Running),       None),
            ("restarted by a template",     false, build_observation(Rolling, Some("b")), input(S::Running),       change()),
            ("restarted by a ConfigMap",    false, build_observation(Rolling, Some("a")), new_config,              change()),
            ("a reconcile while Failed",    false, build_observation(RolledBack, None),   input(FAILED),           None),
            ("a run right after a failure", false, build_observation(Rolling, Some("a")), input(S::RollingBack),   change()),
            ("a whole run in a gap",        false, newer,                                 after_gap(S::Succeeded), change()),
            ("a run and a half in a gap",   false, newer,                                 after_gap(S::Running),   change()),
            ("a change in a gap, no run",   false, build_observation(Done, None),         after_gap(S::Succeeded), None),
            ("the failed template again",   false, reverted,                              input(FAILED),           Some(TransitionEvent::Retarget(9))),
            ("created",                     false, build_observation(Rolling, None),      input(S::New),           BeginReason::Created.to_begin_event()),
            ("first seen",                  false, build_observation(Rolling, Some("b")), input(S::Unknown),       None),
        ];
        for (name, awaits_hash, observation, input, event) in table {
            let memory = CanaryMemory { hash: Some("a".into()), awaits_hash, ..CanaryMemory::default() };
            assert_eq!(compute_transition(&memory, observation, &input).event, event, "{name}");
        }
    }

    #[test]
    fn a_new_canary_whose_target_has_already_changed_has_not_read_it() {
        let transition = compute_transition(
            &CanaryMemory::default(),
            build_observation(Done, None),
            &AttemptInput { missed_writes: true, ..input(S::New) },
        );
        assert_eq!((transition.has_read_template, transition.memory.promoted_template), (false, None));
    }
}
