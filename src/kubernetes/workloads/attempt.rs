//! The inputs and outputs of each controller's attempt state machine.
//!
//! The state machine decides when an attempt begins and which revision it has. `Stage` decides when it ends.

use super::Context;
use crate::model::{CompactString, ControllerPrivateState};
use serde::{Serialize, de::DeserializeOwned};

/// The state of the current attempt. `docs/architecture.md` has the diagram.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum AttemptState {
    /// The workload predates its first observation. The engine dates its attempt from the objects' timestamps.
    #[default]
    Unknown,
    /// The workload's creation was observed, and it has had no attempt yet.
    New,
    Running,
    /// The controller reports a rollback, but has not done so for long enough to end the attempt.
    RollingBack,
    Succeeded,
    /// The controller reported a failure and did not roll back.
    Failed,
    RolledBack {
        by_user: bool,
    },
}

impl AttemptState {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Running | Self::RollingBack)
    }

    pub fn is_rollback(self) -> bool {
        matches!(self, Self::RollingBack | Self::RolledBack { .. })
    }

    pub fn has_failed(self) -> bool {
        matches!(self, Self::Failed | Self::RolledBack { by_user: false })
    }
}

#[derive(Clone, Copy, Default)]
pub struct AttemptInput {
    pub state: AttemptState,
    /// The digest of the current template, which `WorkloadHistory` does not have yet.
    pub template: Option<u64>,
    /// The current template is known to differ from the template of the current attempt.
    pub template_changed: bool,
    pub inputs_changed: bool,
    /// Intermediate writes were missed: this is the first observation, or a relist after a gap.
    pub missed_writes: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TransitionEvent {
    /// `revision` is set if the controller has not yet written the number that the attempt will get.
    Begin { reason: BeginReason, revision: Option<CompactString> },
    /// The revision and the inputs of the running attempt are now known.
    AssignRevision,
    /// The controller now treats the template with this digest as the last attempted one. No attempt begins.
    Retarget(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BeginReason {
    Created,
    /// The controller detected a change. The engine determines the trigger.
    Change,
    /// The controller starts on a change that was wrongly attributed to the previous attempt.
    MissedChange,
    Retry,
    /// A revision that had failed became healthy.
    LateSuccess,
    Restart,
}

impl BeginReason {
    pub fn to_begin_event(self) -> Option<TransitionEvent> {
        Some(TransitionEvent::Begin { reason: self, revision: None })
    }
}

pub struct AttemptDecision {
    /// `None` if it is unchanged.
    pub memory: Option<ControllerPrivateState>,
    pub event: Option<TransitionEvent>,
    /// Whether the revision being rolled out is known to come from the current template.
    pub has_read_template: bool,
}

/// One transition of a state machine whose memory has the type `M`.
pub struct Transition<M> {
    pub memory: M,
    pub event: Option<TransitionEvent>,
    pub has_read_template: bool,
}

/// Runs `step` on the stored memory.
pub fn run_transition<M>(context: &Context, step: impl FnOnce(&M) -> Transition<M>) -> AttemptDecision
where
    M: DeserializeOwned + Serialize + Default + PartialEq,
{
    let previous_memory = context.read_memory();
    let Transition { memory, event, has_read_template } = step(&previous_memory);
    AttemptDecision {
        memory: (memory != previous_memory).then(|| ControllerPrivateState::new(&memory)),
        event,
        has_read_template,
    }
}

/// For controllers that number revisions in sequence, and may write the number after the attempt has begun.
pub fn begin_next_revision(observed_revision: u32, previous_revision: Option<u32>) -> Option<TransitionEvent> {
    let revision =
        (previous_revision == Some(observed_revision)).then(|| observed_revision.saturating_add(1).to_string().into());
    Some(TransitionEvent::Begin { reason: BeginReason::Change, revision })
}

impl Context<'_> {
    pub fn parse_attempt_revision(&self) -> Option<u32> {
        self.history.attempt.as_ref()?.revision.parse().ok()
    }
}
