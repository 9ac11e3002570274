//! One directory for each rollout controller, and the interface that they implement.
//! No code outside these directories knows which controllers there are.

pub mod argo_rollouts;
pub mod builtin;
pub mod flagger;
pub mod kubeblocks;

mod action;
mod assessment;
pub mod attempt;
mod context;
mod groups;
mod report;
mod spec;
mod workload;

pub use action::*;
pub use assessment::*;
pub use context::*;
pub use report::*;
pub use workload::*;

use super::ControllerEntry;

pub(super) static CONTROLLERS: &[ControllerEntry] =
    &[argo_rollouts::ENTRY, flagger::ENTRY, kubeblocks::ENTRY, builtin::ENTRY];
