//! Builds the `Report` of an InstanceSet from its status.

use super::wire::InstanceSet;
use crate::{
    kubernetes::{
        related::pod::strip_registry,
        workloads::{AttemptKey, Report, Stage, Workload, groups::derive_stage_from_counts},
    },
    model::CompactString,
};

/// Appends the tag of `image`, the main container's, to `hash`, which does not cover images.
pub fn format_revision(hash: &str, image: Option<&str>) -> CompactString {
    match image.and_then(|image| strip_registry(image).split('@').next()?.split_once(':')) {
        Some((_, tag)) => format!("{hash}/{tag}").into(),
        None => hash.into(),
    }
}

impl InstanceSet {
    pub fn desired_revision(&self) -> CompactString {
        format_revision(&self.status.update_revision, self.spec.template.fields.images().next().map(|(_, image)| image))
    }

    pub fn stage(&self) -> Stage {
        derive_stage_from_counts(
            self.metadata.generation,
            self.status.observed_generation,
            self.replicas(),
            self.counts(),
        )
    }
}

pub fn build_report(set: &InstanceSet) -> Report<'_> {
    let (spec, stage) = (&set.spec, set.stage());
    let inputs = [
        ("instances", spec.instances),
        ("volumeClaimTemplates", spec.volume_claim_templates),
        ("configs", spec.configs),
    ];
    let inputs =
        inputs.into_iter().filter(|(_, digest)| !digest.is_empty()).map(|(name, digest)| (name, digest.to_hex()));
    Report {
        stage,
        paused: spec.paused,
        revision: set.desired_revision(),
        attempt_key: AttemptKey::Generation,
        conditions: set.status.conditions.to_states(&["StrictInPlace", "InstanceUpdateRestricted"]),
        inputs: (stage != Stage::Unobserved).then(|| inputs.collect()),
        strategy: set.strategy().name(),
        ..Report::default()
    }
}
