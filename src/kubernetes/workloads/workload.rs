//! The trait that each controller module implements.

use super::{Action, Assessment, Context, PodCounts, Report, SpecEdit, attempt};
use crate::{
    kubernetes::{
        decoding::{Meta, PodTemplate},
        related::replica_set::ReplicaSet,
    },
    model::{ManifestOwner, NextStep, ObjectRef},
};
use std::any::Any;

/// The only interface through which the engine and the detectors access a workload.
pub trait Workload {
    fn meta(&self) -> &Meta;

    /// The workload that supplies this one's pod template and is managed as part of it.
    fn adopted_workload(&self) -> Option<ObjectRef> {
        None
    }

    fn template(&self) -> Option<&PodTemplate>;

    /// `spec.replicas`, or `None` for kinds without that field.
    fn size(&self) -> Option<u32>;

    fn counts(&self) -> PodCounts;

    /// Summarizes the status. Runs at every write, so it must not read pods.
    fn build_report<'a>(&'a self, context: &Context<'a>) -> Report<'a>;

    /// Decides whether this write begins an attempt or assigns its revision. Must not read pods.
    fn advance_attempt(&self, context: &Context, input: &attempt::AttemptInput) -> attempt::AttemptDecision;

    fn assess<'a>(&'a self, context: &Context<'a>) -> Assessment<'a>;

    /// Returns the steps that perform `action` in the current state, or none if it is not possible.
    fn build_steps(&self, action: Action, context: &Context, assessment: &Assessment) -> Vec<NextStep>;

    /// Returns the strategy edit that stops an old pod before starting a new one, if the current strategy differs.
    /// With `recreate`, all old pods stop first.
    fn build_no_surge_edit(&self, _recreate: bool) -> Option<SpecEdit> {
        None
    }

    fn manifest_owner(&self) -> Option<ManifestOwner> {
        self.meta().find_manifest_owner()
    }
}

/// An object that can own pods or be owned by a workload.
pub enum Object {
    Workload(Box<dyn Workload + Send>),
    ReplicaSet(Box<ReplicaSet>),
    /// An object of a kind that only its controller module knows.
    Other(Box<dyn Any + Send>),
}

impl Object {
    pub fn as_workload(&self) -> Option<&dyn Workload> {
        if let Self::Workload(workload) = self { Some(&**workload) } else { None }
    }

    pub fn size(&self) -> Option<u32> {
        match self {
            Self::ReplicaSet(set) => Some(set.size),
            other => other.as_workload()?.size(),
        }
    }

    /// `None` for kinds that are rewritten often in normal work.
    pub fn counts(&self) -> Option<PodCounts> {
        match self {
            Self::ReplicaSet(set) => Some(set.counts),
            other => Some(other.as_workload()?.counts()),
        }
    }
}
