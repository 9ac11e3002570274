//! Attempt detection for Rollouts.

use super::wire::Rollout;
use crate::{
    kubernetes::workloads::{
        Context, Stage,
        attempt::{
            AttemptDecision, AttemptInput, AttemptState, BeginReason, Transition, TransitionEvent, begin_next_revision,
            run_transition,
        },
    },
    model::{CompactString, SETTLE_DELAY, is_default},
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RolloutMemory {
    /// `currentPodHash` when the attempt began or was assigned its revision.
    #[serde(rename = "target")]
    hash: Option<CompactString>,
    /// The attempt has no hash yet: Argo rejects the spec, cannot create the ReplicaSet, or writes the hash next.
    #[serde(rename = "awaits_target")]
    awaits_hash: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub origin: AttemptOrigin,
    /// Another client was observed setting `status.abort` before Argo acted on it.
    #[serde(skip_serializing_if = "is_default")]
    pub abort_requested: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AttemptOrigin {
    #[default]
    Template,
    Retry,
    Restart,
}

#[derive(Clone, Copy, Default)]
struct RolloutObservation<'a> {
    stage: Stage,
    /// Empty until Argo has accepted a spec.
    hash: &'a str,
    revision: u32,
    /// The revision of the current attempt.
    attempt_revision: Option<u32>,
    cannot_create: bool,
    is_spec_invalid: bool,
    unobserved: bool,
    restarting: bool,
    abort_pending: bool,
    is_just_started: bool,
}

pub fn advance_attempt(rollout: &Rollout, context: &Context, input: &AttemptInput) -> AttemptDecision {
    let status = &rollout.status;
    let observation = RolloutObservation {
        stage: rollout.stage(),
        hash: &status.current_pod_hash,
        revision: rollout.revision(),
        attempt_revision: context.parse_attempt_revision(),
        cannot_create: rollout.replica_set_create_error().is_some(),
        is_spec_invalid: status.conditions.get("InvalidSpec").is_some(),
        unobserved: rollout.find_unobserved_request(context).is_some(),
        restarting: rollout.pending_restart_at(context.now).is_some(),
        abort_pending: status.abort && status.aborted_at.is_none(),
        is_just_started: context.history.running_since().is_some_and(|since| context.now - since < SETTLE_DELAY),
    };
    run_transition(context, |memory| compute_transition(memory, observation, input))
}

fn compute_transition(
    memory: &RolloutMemory,
    observation: RolloutObservation,
    input: &AttemptInput,
) -> Transition<RolloutMemory> {
    if observation.stage == Stage::Unobserved {
        return Transition { memory: memory.clone(), event: None, has_read_template: false };
    }
    let hash = (!observation.hash.is_empty()).then(|| CompactString::from(observation.hash));
    let hash_changed = hash.is_some() && hash != memory.hash;
    let is_hash_assigned = memory.awaits_hash && hash_changed && !input.template_changed;
    let is_rolling = observation.stage == Stage::Rolling;
    // The hash is unchanged if the ReplicaSet cannot be created, and for one write after an abort is cleared.
    let is_change_before_hash =
        is_rolling && input.template_changed && (observation.cannot_create || input.state.is_rollback());
    let is_new_revision = (hash_changed && (memory.hash.is_some() || is_rolling)) || is_change_before_hash;
    let event = match input.state {
        AttemptState::Unknown => None,
        AttemptState::New => BeginReason::Created.to_begin_event(),
        state if is_hash_assigned && state.is_open() => Some(TransitionEvent::AssignRevision),
        state if is_hash_assigned && state.has_failed() => BeginReason::Retry.to_begin_event(),
        // After two quick changes, Argo can write the first one's hash together with the second one's generation.
        _ if is_new_revision && observation.is_just_started && !input.template_changed => {
            BeginReason::MissedChange.to_begin_event()
        }
        _ if is_new_revision => begin_next_revision(observation.revision, observation.attempt_revision),
        state if is_rolling && state.is_rollback() => BeginReason::Retry.to_begin_event(),
        state if observation.stage == Stage::Done && state.has_failed() => BeginReason::LateSuccess.to_begin_event(),
        AttemptState::Succeeded if observation.restarting => BeginReason::Restart.to_begin_event(),
        _ => None,
    };
    let mut memory = match &event {
        None if input.state != AttemptState::Unknown => memory.clone(),
        None | Some(TransitionEvent::AssignRevision | TransitionEvent::Retarget(_)) => {
            RolloutMemory { awaits_hash: hash.is_none(), hash, ..memory.clone() }
        }
        Some(TransitionEvent::Begin { reason, .. }) => RolloutMemory {
            awaits_hash: hash.is_none() || (*reason == BeginReason::Change && !hash_changed),
            hash,
            origin: match reason {
                BeginReason::Retry | BeginReason::LateSuccess => AttemptOrigin::Retry,
                BeginReason::Restart => AttemptOrigin::Restart,
                BeginReason::Created | BeginReason::Change | BeginReason::MissedChange => AttemptOrigin::Template,
            },
            abort_requested: false,
        },
    };
    memory.abort_requested |= observation.abort_pending;
    let has_read_template =
        memory.awaits_hash || !(observation.unobserved || observation.is_spec_invalid || observation.cannot_create);
    Transition { memory, event, has_read_template }
}

#[cfg(test)]
mod tests {
    use super::*;
    use {AttemptState as S, Stage::*};

    const ABORTED: AttemptState = S::RolledBack { by_user: true };

    fn build_observation(stage: Stage, hash: &str, revision: u32) -> RolloutObservation<'_> {
        RolloutObservation { stage, hash, revision, attempt_revision: Some(1), ..RolloutObservation::default() }
    }

    fn memory(hash: Option<&str>, awaits_hash: bool) -> RolloutMemory {
        RolloutMemory { hash: hash.map(CompactString::from), awaits_hash, ..RolloutMemory::default() }
    }

    #[test]
    fn an_attempt_begins_with_a_new_hash_a_retry_or_a_restart() {
        let begin_with_predicted_revision =
            || Some(TransitionEvent::Begin { reason: BeginReason::Change, revision: Some("2".into()) });
        let (with_hash, awaiting_hash, invalid_spec) =
            (&memory(Some("a"), false), &memory(Some("a"), true), &memory(None, true));
        let blocked = RolloutObservation { cannot_create: true, ..build_observation(Rolling, "a", 1) };
        let restart = RolloutObservation { restarting: true, ..build_observation(Unavailable, "a", 1) };
        let rapid_change = RolloutObservation { is_just_started: true, ..build_observation(Rolling, "b", 2) };
        // Columns: memory, state, observation, template changed; then the expected event and `awaits_hash`.
        #[rustfmt::skip]
        let table = [
            ("idle",                       with_hash,     S::Succeeded,   build_observation(Done, "a", 1),        false, None,                                       false),
            ("a pod is evicted",           with_hash,     S::Succeeded,   build_observation(Unavailable, "a", 1), false, None,                                       false),
            ("changed, status frozen",     with_hash,     S::Running,     build_observation(Rolling, "a", 1),     true,  None,                                       false),
            ("a new hash",                 with_hash,     S::Succeeded,   build_observation(Rolling, "b", 2),     true,  BeginReason::Change.to_begin_event(),       false),
            ("the hash before the number", with_hash,     S::Succeeded,   build_observation(Rolling, "b", 1),     true,  begin_with_predicted_revision(),            false),
            ("two hashes in a row",        with_hash,     S::Running,     rapid_change,                           false, BeginReason::MissedChange.to_begin_event(), false),
            ("no ReplicaSet",              with_hash,     S::Succeeded,   blocked,                                true,  begin_with_predicted_revision(),            true),
            ("the ReplicaSet is created",  awaiting_hash, S::Running,     build_observation(Rolling, "b", 2),     false, Some(TransitionEvent::AssignRevision),      false),
            ("a retry",                    with_hash,     ABORTED,        build_observation(Rolling, "a", 1),     false, BeginReason::Retry.to_begin_event(),        false),
            ("a retry within 5 s",         with_hash,     S::RollingBack, build_observation(Rolling, "a", 1),     false, BeginReason::Retry.to_begin_event(),        false),
            ("abort cleared by a change",  with_hash,     ABORTED,        build_observation(Rolling, "a", 1),     true,  begin_with_predicted_revision(),            true),
            ("an invalid spec is fixed",   invalid_spec,  S::Failed,      build_observation(Rolling, "a", 1),     false, BeginReason::Retry.to_begin_event(),        false),
            ("unready after a deadline",   with_hash,     S::Failed,      build_observation(Rolling, "a", 1),     false, None,                                       false),
            ("healthy after a deadline",   with_hash,     S::Failed,      build_observation(Done, "a", 1),        false, BeginReason::LateSuccess.to_begin_event(),  false),
            ("a restart",                  with_hash,     S::Succeeded,   restart,                                false, BeginReason::Restart.to_begin_event(),      false),
            ("a restart in mid-update",    with_hash,     S::Running,     restart,                                false, None,                                       false),
            ("created, and invalid",       invalid_spec,  S::New,         build_observation(Failed, "", 1),       false, BeginReason::Created.to_begin_event(),      true),
            ("first seen",                 invalid_spec,  S::Unknown,     build_observation(Rolling, "b", 7),     false, None,                                       false),
        ];
        for (name, memory, state, observation, template_changed, event, awaits_hash) in table {
            let transition = compute_transition(
                memory,
                observation,
                &AttemptInput { state, template_changed, ..AttemptInput::default() },
            );
            assert_eq!((transition.event, transition.memory.awaits_hash), (event, awaits_hash), "{name}");
        }
    }

    #[test]
    fn a_requested_abort_is_remembered_until_the_next_attempt() {
        let step = |memory: &RolloutMemory, state, observation| {
            compute_transition(memory, observation, &AttemptInput { state, ..AttemptInput::default() }).memory
        };
        let requested = step(
            &memory(Some("a"), false),
            S::Running,
            RolloutObservation { abort_pending: true, ..build_observation(Rolling, "a", 1) },
        );
        let aborted = step(&requested, S::Running, build_observation(RolledBack, "a", 1));
        assert!(aborted.abort_requested);
        let retried = step(&aborted, ABORTED, build_observation(Rolling, "a", 1));
        assert_eq!((retried.abort_requested, retried.origin), (false, AttemptOrigin::Retry));
    }

    #[test]
    fn a_hash_that_is_written_after_a_second_change_is_not_for_the_current_template() {
        let input = AttemptInput { state: S::Succeeded, template_changed: true, ..AttemptInput::default() };
        let late = RolloutObservation { unobserved: true, ..build_observation(Rolling, "b", 2) };
        assert!(!compute_transition(&memory(Some("a"), false), late, &input).has_read_template);
    }
}
