//! The last good release, and how the current template differs from it.

use super::Evidence;
use crate::{
    kubernetes::{
        related::pod::{Pod, SharedPodFields},
        workloads::{Assessment, GroupRole, PodGroup},
    },
    model::{BLAME_WINDOW, Labels, ServedRelease, TemplateDigests, TemplateSummary, Time, WorkloadState},
};

pub struct Baseline {
    pub release: ServedRelease,
    /// False if the release is only known to have been deployed for long. No suggested command rolls back to it then.
    pub is_observed_serving: bool,
}

/// Returns the current template itself if that served before the current attempt, as after a restart or a rollback.
fn find_baseline(
    state: &WorkloadState,
    assessment: &Assessment,
    template: &TemplateSummary,
    now: Time,
) -> Option<Baseline> {
    let inputs = state.object.private_state.inputs.clone().unwrap_or_default();
    let is_current =
        |release: &&ServedRelease| release.matches(template, &inputs) || reuses_replica_set(state, assessment, release);
    let is_unproven = |release: &&ServedRelease| {
        is_current(release)
            && state
                .attempt
                .as_ref()
                .is_some_and(|attempt| release.attempt == Some(attempt.id) && release.since >= attempt.started_at)
    };
    let good_releases =
        || state.object.served_releases.iter().rev().filter(|release| !release.failed && !is_unproven(release));
    let recorded = good_releases().find(is_current).or_else(|| good_releases().next()).cloned();
    let has_failed = |group: &PodGroup| {
        state.object.served_releases.iter().any(|release| release.failed && release.hash == group.hash)
    };
    let earlier_groups =
        || assessment.groups.iter().filter(|group| group.role == GroupRole::Previous && !has_failed(group));
    let count_healthy =
        |group: &&PodGroup| group.live_pods().filter(|pod| pod.is_ready() && pod.find_failure(now).is_none()).count();
    let find_serving = || {
        earlier_groups()
            .rev()
            .filter(|group| count_healthy(group) > 0 || group.has_served)
            .max_by_key(count_healthy)
            .map(|group| build_served_release(group, &inputs))
    };
    let is_long_lived = |group: &&PodGroup| {
        let replaced = assessment
            .groups
            .iter()
            .filter_map(|other| other.created)
            .filter(|created| Some(*created) > group.created)
            .min();
        group.created.zip(replaced).is_some_and(|(created, replaced)| replaced - created > BLAME_WINDOW)
    };
    match recorded.or_else(find_serving) {
        Some(release) => Some(Baseline { release, is_observed_serving: true }),
        None => earlier_groups()
            .rfind(is_long_lived)
            .map(|group| Baseline { release: build_served_release(group, &inputs), is_observed_serving: false }),
    }
}

/// The ports of the last good release, or else of the previous revision.
pub fn find_earlier_ports(
    state: &WorkloadState,
    assessment: &Assessment,
    template: &TemplateSummary,
    now: Time,
) -> Option<Labels> {
    let previous_summary = || Some(summarize_template(assessment.previous_group()?));
    Some(
        find_baseline(state, assessment, template, now)
            .map(|baseline| baseline.release.template)
            .or_else(previous_summary)?
            .ports,
    )
}

/// Whether the controller reuses the ReplicaSet of `release`. A rollback may add defaults to the template.
fn reuses_replica_set(state: &WorkloadState, assessment: &Assessment, release: &ServedRelease) -> bool {
    let private_state = &state.object.private_state;
    assessment.reused_revision.is_some()
        && private_state.attempted_digest == private_state.latest_digest
        && assessment.desired_groups().any(|group| group.hash == release.hash)
}

fn summarize_template(group: &PodGroup) -> TemplateSummary {
    match (
        group.template.map(|template| &template.summary).filter(|summary| summary.digests.is_some()),
        group.pods.first(),
    ) {
        (Some(summary), _) => summary.clone(),
        (None, Some(Pod { shared_fields, .. })) => TemplateSummary {
            images: shared_fields.images.iter().map(|(_, image)| image).collect::<Vec<_>>().join(", ").into(),
            ports: shared_fields.ports.clone(),
            digests: None,
        },
        (None, None) => TemplateSummary::default(),
    }
}

fn build_served_release(group: &PodGroup, inputs: &Labels) -> ServedRelease {
    ServedRelease {
        attempt: None,
        revision: group.revision.clone(),
        hash: group.hash.clone(),
        template: summarize_template(group),
        inputs: inputs.clone(),
        since: group.created.unwrap_or_default(),
        failed: false,
        replaced_by: None,
    }
}

impl<'a> Evidence<'a> {
    pub fn get_template_summary(&self) -> TemplateSummary {
        self.template_source
            .as_ref()
            .and_then(|(_, source)| source.template())
            .map(|template| template.summary())
            .unwrap_or_default()
    }

    pub fn get_baseline(&self) -> Option<Baseline> {
        find_baseline(self.state, self.assessment, &self.get_template_summary(), self.context.now)
    }

    pub fn find_earlier_ports(&self) -> Option<Labels> {
        find_earlier_ports(self.state, self.assessment, &self.get_template_summary(), self.context.now)
    }

    pub fn find_group(&self, release: &ServedRelease) -> Option<&'a PodGroup<'a>> {
        self.assessment.groups.iter().find(|group| group.role == GroupRole::Previous && group.hash == release.hash)
    }

    /// The current template in the same form as `release`: a controller adds fields to its ReplicaSets' templates.
    fn get_comparable_template(&self, release: &ServedRelease) -> TemplateSummary {
        let group_summary = self.assessment.desired_groups().next().map(summarize_template);
        match group_summary.filter(|summary| release.attempt.is_none() && !summary.images.is_empty()) {
            Some(summary) if summary.digests.is_some() == release.template.digests.is_some() => summary,
            _ => self.get_template_summary(),
        }
    }

    /// Whether the digest that `get_digest` selects has changed since `release`. `None` if either is unknown.
    pub fn digest_differs(&self, release: &ServedRelease, get_digest: fn(&TemplateDigests) -> u32) -> Option<bool> {
        Some(get_digest(&self.get_comparable_template(release).digests?) != get_digest(&release.template.digests?))
    }

    /// Compares pods instead of templates, for kinds whose earlier templates cannot be read.
    fn pod_digests_differ(&self, release: &ServedRelease, get_digest: fn(&SharedPodFields) -> u32) -> bool {
        let get_group_digest = |group: &PodGroup| Some(get_digest(&group.pods.first()?.shared_fields));
        self.find_group(release)
            .and_then(get_group_digest)
            .zip(self.assessment.desired_groups().find_map(get_group_digest))
            .is_some_and(|(old, new)| old != new)
    }

    pub fn has_different_images(&self, release: &ServedRelease) -> bool {
        self.digest_differs(release, |digests| digests.images)
            .unwrap_or_else(|| self.get_comparable_template(release).images != release.template.images)
    }

    /// Whether config has changed that a rollback of the template does not restore.
    pub fn has_different_config(&self, release: &ServedRelease) -> bool {
        self.digest_differs(release, |digests| digests.checksums)
            .unwrap_or_else(|| self.pod_digests_differ(release, |shared_fields| shared_fields.config_digest))
            || self.state.object.private_state.inputs.as_ref().is_some_and(|inputs| *inputs != release.inputs)
    }

    /// Whether the desired spec is the same as `release`.
    pub fn is_desired_release(&self, release: &ServedRelease) -> bool {
        let restarted = || {
            self.pod_digests_differ(release, |shared_fields| shared_fields.restart_digest)
                && !self.has_different_images(release)
        };
        let is_same = self
            .digest_differs(release, |digests| digests.release)
            .map_or_else(restarted, |is_different| !is_different);
        (is_same && !self.has_different_config(release)) || reuses_replica_set(self.state, self.assessment, release)
    }
}
