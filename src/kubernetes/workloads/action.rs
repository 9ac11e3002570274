//! The actions that advice can suggest. Each controller builds its own commands for them.

use crate::{kubernetes::related::pod::Pod, model::ServedRelease};

/// An operation that a user may perform. Each controller has its own command for it.
#[derive(Clone, Copy)]
pub enum Action<'a> {
    /// Restore this release's template.
    Undo(&'a ServedRelease),
    /// After a revert, remove the failed pods that the controller leaves in place.
    ReplaceFailedPods,
    /// Move this old pod to the desired revision.
    ReplaceOldPod(&'a Pod),
    /// Stop the update without changing the spec.
    Abort,
    /// End a hold.
    Resume,
    /// Skip the remaining steps.
    Finish,
    /// Once the spec is back at this release, skip the steps and analyses that would delay its return.
    FinishRollback(&'a ServedRelease),
    /// Run a failed attempt again.
    Retry,
    /// Restore the serving workload after a failed promotion, to this release if one is known.
    RestoreServing(Option<&'a ServedRelease>),
    /// Remove the finalizer that blocks the workload's deletion.
    RemoveFinalizer,
}

/// A suggested change to a spec.
pub struct SpecEdit {
    pub description: &'static str,
    /// As a JSON merge patch.
    pub patch: &'static str,
}
