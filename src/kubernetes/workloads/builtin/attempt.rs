//! Attempt detection for the built-in kinds.

use crate::{
    kubernetes::workloads::{
        Stage,
        attempt::{AttemptInput, AttemptState, BeginReason, Transition, TransitionEvent, begin_next_revision},
    },
    model::CompactString,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeploymentMemory {
    /// The revision annotation when the attempt began or was assigned its revision.
    #[serde(rename = "target")]
    revision: Option<CompactString>,
    /// The attempt has no ReplicaSet yet. With Recreate, it gets one only once the old pods are gone.
    #[serde(rename = "awaits_target")]
    pub awaits_revision: bool,
}

#[derive(Clone, Copy)]
pub struct DeploymentObservation {
    pub stage: Stage,
    pub revision: Option<u32>,
    /// The revision of the current attempt.
    pub attempt_revision: Option<u32>,
    pub paused: bool,
    pub has_updated_pods: bool,
}

pub fn compute_deployment_transition(
    memory: &DeploymentMemory,
    observation: DeploymentObservation,
    input: &AttemptInput,
) -> Transition<DeploymentMemory> {
    // Until the spec is observed, the annotation may come from an applied manifest instead of the controller.
    if observation.stage == Stage::Unobserved {
        return Transition { memory: memory.clone(), event: None, has_read_template: false };
    }
    let revision = observation.revision.map(|number| CompactString::from(number.to_string()));
    let revision_changed = revision.is_some() && revision != memory.revision;
    let is_revision_assigned = memory.awaits_revision && revision_changed && !input.template_changed;
    let is_rolling = observation.stage == Stage::Rolling;
    let is_new_revision = (revision_changed && (memory.revision.is_some() || is_rolling))
        || (input.template_changed && is_rolling && !observation.paused);
    let event = match input.state {
        AttemptState::Unknown => None,
        AttemptState::New => BeginReason::Created.to_begin_event(),
        AttemptState::Running if is_revision_assigned => Some(TransitionEvent::AssignRevision),
        AttemptState::Failed if is_revision_assigned => BeginReason::Retry.to_begin_event(),
        _ if is_new_revision => begin_next_revision(observation.revision.unwrap_or(1), observation.attempt_revision),
        AttemptState::Failed if observation.stage == Stage::Done => BeginReason::LateSuccess.to_begin_event(),
        _ => None,
    };
    let memory = match &event {
        None if input.state != AttemptState::Unknown => memory.clone(),
        event => {
            let is_change = matches!(event, Some(TransitionEvent::Begin { reason: BeginReason::Change, .. }));
            DeploymentMemory { awaits_revision: revision.is_none() || (is_change && !revision_changed), revision }
        }
    };
    let status_reflects_template = observation.stage == Stage::Done || observation.has_updated_pods;
    let is_start_observed = input.state == AttemptState::New || (event.is_some() && !input.missed_writes);
    Transition {
        has_read_template: memory.awaits_revision
            || is_start_observed
            || (status_reflects_template && !observation.paused),
        memory,
        event,
    }
}

/// The memory of a StatefulSet or a DaemonSet. They never fail, and assign a revision as soon as they observe it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SetMemory {
    #[serde(rename = "target")]
    revision: Option<CompactString>,
}

pub fn compute_set_transition(
    memory: &SetMemory,
    stage: Stage,
    revision: &str,
    input: &AttemptInput,
) -> Transition<SetMemory> {
    if stage == Stage::Unobserved {
        return Transition { memory: memory.clone(), event: None, has_read_template: false };
    }
    let revision = if revision.is_empty() { memory.revision.clone() } else { Some(revision.into()) };
    let event = match (input.state, &memory.revision) {
        (AttemptState::Unknown, _) => None,
        (AttemptState::New, _) => BeginReason::Created.to_begin_event(),
        _ if revision == memory.revision => None,
        (AttemptState::Running, None) => Some(TransitionEvent::AssignRevision),
        (_, None) if stage != Stage::Rolling => None,
        _ => BeginReason::Change.to_begin_event(),
    };
    Transition { memory: SetMemory { revision }, event, has_read_template: true }
}

#[cfg(test)]
mod tests {
    use super::*;
    use {AttemptState as S, Stage::*};

    #[test]
    fn a_deployment_begins_an_attempt_for_each_template_that_it_rolls_out() {
        let begin_with_predicted_revision =
            || Some(TransitionEvent::Begin { reason: BeginReason::Change, revision: Some("2".into()) });
        // The stored revision is 1. Columns: `awaits_revision`, state, stage, annotation, template changed, paused.
        #[rustfmt::skip]
        let table = [
            ("idle",                        (false, S::Succeeded, Done,        1, false, false), None,                                      false),
            ("scaled up",                   (false, S::Succeeded, Unavailable, 1, false, false), None,                                      false),
            ("not observed yet",            (false, S::Succeeded, Unobserved,  7, true,  false), None,                                      false),
            ("a new revision",              (false, S::Succeeded, Rolling,     2, true,  false), BeginReason::Change.to_begin_event(),      false),
            ("a new revision at size 0",    (false, S::Succeeded, Done,        2, true,  false), BeginReason::Change.to_begin_event(),      false),
            ("another one in mid-update",   (false, S::Running,   Rolling,     2, true,  false), BeginReason::Change.to_begin_event(),      false),
            ("Recreate waits for old pods", (false, S::Succeeded, Rolling,     1, true,  false), begin_with_predicted_revision(),           true),
            ("Recreate goes on waiting",    (true,  S::Running,   Rolling,     1, false, false), None,                                      true),
            ("Recreate gets its number",    (true,  S::Running,   Rolling,     2, false, false), Some(TransitionEvent::AssignRevision),     false),
            ("the same after the deadline", (true,  S::Failed,    Rolling,     2, false, false), BeginReason::Retry.to_begin_event(),       false),
            ("changed while paused",        (false, S::Succeeded, Rolling,     1, true,  true),  None,                                      false),
            ("a pod flaps after failure",   (false, S::Failed,    Rolling,     1, false, false), None,                                      false),
            ("healthy after the deadline",  (false, S::Failed,    Done,        1, false, false), BeginReason::LateSuccess.to_begin_event(), false),
            ("first seen",                  (false, S::Unknown,   Rolling,     5, false, false), None,                                      false),
            ("created",                     (false, S::New,       Rolling,     1, false, false), BeginReason::Created.to_begin_event(),     false),
        ];
        for (
            name,
            (awaits_revision, state, stage, revision, template_changed, paused),
            event,
            expected_awaits_revision,
        ) in table
        {
            let memory = DeploymentMemory { revision: Some("1".into()), awaits_revision };
            let observation = DeploymentObservation {
                stage,
                revision: Some(revision),
                attempt_revision: Some(1),
                paused,
                has_updated_pods: true,
            };
            let transition = compute_deployment_transition(
                &memory,
                observation,
                &AttemptInput { state, template_changed, ..AttemptInput::default() },
            );
            assert_eq!(
                (transition.event, transition.memory.awaits_revision),
                (event, expected_awaits_revision),
                "{name}"
            );
        }
    }

    #[test]
    fn a_recreate_that_is_first_seen_waiting_is_not_known_to_have_read_its_template() {
        let observation = DeploymentObservation {
            stage: Rolling,
            revision: Some(4),
            attempt_revision: None,
            paused: false,
            has_updated_pods: false,
        };
        let input = AttemptInput { missed_writes: true, ..AttemptInput::default() };
        assert!(!compute_deployment_transition(&DeploymentMemory::default(), observation, &input).has_read_template);
        let observation = DeploymentObservation { has_updated_pods: true, ..observation };
        assert!(compute_deployment_transition(&DeploymentMemory::default(), observation, &input).has_read_template);
    }

    #[test]
    fn a_set_begins_an_attempt_for_each_revision() {
        #[rustfmt::skip]
        let table = [
            ("idle",             Some("a"), S::Succeeded, Done,        "a", None),
            ("a pod is evicted", Some("a"), S::Succeeded, Unavailable, "a", None),
            ("not observed yet", Some("a"), S::Succeeded, Unobserved,  "b", None),
            ("a new revision",   Some("a"), S::Succeeded, Rolling,     "b", BeginReason::Change.to_begin_event()),
            ("a revert",         Some("b"), S::Running,   Unavailable, "a", BeginReason::Change.to_begin_event()),
            ("created",          None,      S::New,       Unavailable, "a", BeginReason::Created.to_begin_event()),
            ("late revision",    None,      S::Running,   Unavailable, "a", Some(TransitionEvent::AssignRevision)),
            ("first seen",       None,      S::Unknown,   Rolling,     "a", None),
        ];
        for (name, previous_revision, state, stage, revision, event) in table {
            let memory = SetMemory { revision: previous_revision.map(CompactString::from) };
            assert_eq!(
                compute_set_transition(&memory, stage, revision, &AttemptInput { state, ..AttemptInput::default() })
                    .event,
                event,
                "{name}"
            );
        }
    }
}
