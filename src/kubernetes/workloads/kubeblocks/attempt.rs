//! Attempt detection for InstanceSets. Their hashes exclude images, so a template change also begins an attempt.

use super::wire::InstanceSet;
use crate::{
    kubernetes::workloads::{
        Context, Stage,
        attempt::{
            AttemptDecision, AttemptInput, AttemptState, BeginReason, Transition, TransitionEvent, run_transition,
        },
    },
    model::CompactString,
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct InstanceSetMemory {
    /// The distinct hashes that the pods should have, joined.
    #[serde(rename = "target")]
    hashes: Option<CompactString>,
}

struct InstanceSetObservation {
    stage: Stage,
    hashes: Option<CompactString>,
    paused: bool,
}

pub fn advance_attempt(set: &InstanceSet, context: &Context, input: &AttemptInput) -> AttemptDecision {
    let status = &set.status;
    // Past 1,024 pods the map is one compressed value, which also changes with the size.
    let hashes: BTreeSet<_> = status
        .update_revisions
        .iter()
        .map(|(pod, hash)| if pod == "zstd" { &status.update_revision } else { hash })
        .collect();
    let hashes = (!hashes.is_empty()).then(|| hashes.into_iter().collect());
    run_transition(context, |memory| {
        compute_transition(
            memory,
            InstanceSetObservation { stage: set.stage(), hashes, paused: set.spec.paused },
            input,
        )
    })
}

fn compute_transition(
    memory: &InstanceSetMemory,
    observation: InstanceSetObservation,
    input: &AttemptInput,
) -> Transition<InstanceSetMemory> {
    if observation.stage == Stage::Unobserved {
        return Transition { memory: memory.clone(), event: None, has_read_template: false };
    }
    let is_rolling = observation.stage == Stage::Rolling;
    let hash_changed = observation.hashes.is_some() && observation.hashes != memory.hashes;
    let updates_in_place = is_rolling && !observation.paused && (input.template_changed || input.inputs_changed);
    let event = match (input.state, &memory.hashes) {
        (AttemptState::Unknown, _) => None,
        (AttemptState::New, _) => BeginReason::Created.to_begin_event(),
        (AttemptState::Running, None) if hash_changed && !input.template_changed => {
            Some(TransitionEvent::AssignRevision)
        }
        (_, previous_hashes) if (hash_changed && (previous_hashes.is_some() || is_rolling)) || updates_in_place => {
            BeginReason::Change.to_begin_event()
        }
        _ => None,
    };
    let memory = InstanceSetMemory { hashes: observation.hashes.or_else(|| memory.hashes.clone()) };
    Transition { memory, has_read_template: event.is_some() || !observation.paused, event }
}

#[cfg(test)]
mod tests {
    use super::*;
    use {AttemptState as S, Stage::*};

    #[test]
    fn an_attempt_begins_with_a_new_hash_or_an_update_in_place() {
        let change = || BeginReason::Change.to_begin_event();
        // Columns: previous hashes, state, stage, hashes, template changed, inputs changed, paused.
        #[rustfmt::skip]
        let table = [
            ("idle",                 (Some("a"), S::Succeeded, Done,        Some("a"), false, false, false), None),
            ("not observed yet",     (Some("a"), S::Succeeded, Unobserved,  Some("a"), true,  false, false), None),
            ("a new hash",           (Some("a"), S::Succeeded, Rolling,     Some("b"), true,  false, false), change()),
            ("an image in place",    (Some("a"), S::Succeeded, Rolling,     Some("a"), true,  false, false), change()),
            ("another config",       (Some("a"), S::Succeeded, Rolling,     Some("a"), false, true,  false), change()),
            ("an image when paused", (Some("a"), S::Succeeded, Rolling,     Some("a"), true,  false, true),  None),
            ("stopped",              (Some("a"), S::Succeeded, Done,        None,      false, false, false), None),
            ("started from zero",    (None,      S::Succeeded, Unavailable, Some("a"), false, false, false), None),
            ("created",              (None,      S::New,       Unavailable, None,      false, false, false), BeginReason::Created.to_begin_event()),
            ("late revision",        (None,      S::Running,   Unavailable, Some("a"), false, false, false), Some(TransitionEvent::AssignRevision)),
            ("first seen",           (None,      S::Unknown,   Rolling,     Some("a"), false, false, false), None),
        ];
        for (name, (previous_hashes, state, stage, hashes, template_changed, inputs_changed, paused), event) in table {
            let observation = InstanceSetObservation { stage, hashes: hashes.map(CompactString::from), paused };
            let input = AttemptInput { state, template_changed, inputs_changed, ..AttemptInput::default() };
            assert_eq!(
                compute_transition(
                    &InstanceSetMemory { hashes: previous_hashes.map(CompactString::from) },
                    observation,
                    &input
                )
                .event,
                event,
                "{name}"
            );
        }
    }
}
