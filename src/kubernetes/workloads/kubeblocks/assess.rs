//! Builds the `Assessment` of an InstanceSet from its pods.

use super::{CRD_API_VERSION, report::format_revision, wire::InstanceSet};
use crate::{
    kubernetes::{
        related::{
            event::Warning,
            pod::{Pod, strip_registry},
        },
        workloads::{Assessment, Blocker, Context, Hold, PodGroup, Stage, groups::get_revision_hash},
    },
    model::{Cause, HoldKind, Reason, SETTLE_DELAY, TimeDelta, text},
};

impl InstanceSet {
    fn find_hold(&self, available: u32) -> Option<Hold> {
        let replicas =
            self.strategy().rolling_update.as_ref().and_then(|rolling_update| rolling_update.replicas.as_ref());
        let update_limit = replicas
            .or(self.strategy().partition())
            .and_then(|update_limit| update_limit.resolve_count(self.replicas()));
        let update_limit =
            update_limit.filter(|update_limit| *update_limit < self.replicas() && available >= *update_limit);
        if self.spec.paused {
            Some(HoldKind::Gate.to_hold("paused by spec.paused", self.metadata.get_spec_write_time()))
        } else if let Some(restore) = self.status.conditions.find_by_status("Restore", "Unknown") {
            Some(HoldKind::Timed.to_hold("restoring data", restore.last_transition_time))
        } else if let Some(update_limit) = update_limit {
            Some(
                HoldKind::ByDesign
                    .to_hold(format!("the strategy updates only {}", text::format_count(update_limit, "pod")), None),
            )
        } else {
            self.strategy().get_on_delete_hold()
        }
    }

    fn find_blocking_cause(&self, context: &Context) -> Option<Cause> {
        if let Some(condition) = self.status.conditions.find_by_status("InstanceUpdateRestricted", "True") {
            return Some(
                Reason::InvalidSpec
                    .to_cause(format!("StrictInPlace forbids a change that needs a new pod: {}", &*condition.message)),
            );
        }
        if self.status.observed_generation == 0 && self.metadata.annotations.get(CRD_API_VERSION).is_none() {
            return Some(Reason::InvalidSpec.to_cause(
                "KubeBlocks 1.0 and 1.1 ignore a set that lacks the annotation kubeblocks.io/crd-api-version",
            ));
        }
        let is_recent_failure = |warning: &&Warning| {
            warning.reason == "FailedReconcile"
                && warning.last_seen + SETTLE_DELAY >= context.history.last_progress
                && !warning.message.contains("has been modified")
        };
        context
            .objects
            .get_warnings(&context.key.workload)
            .iter()
            .rfind(is_recent_failure)
            .map(|warning| Reason::PodRefused.to_cause(&warning.message))
    }

    pub fn build_assessment<'a>(&'a self, context: &Context<'a>) -> Assessment<'a> {
        let hashes: std::collections::HashMap<_, _> = self.status.update_revisions.iter().collect();
        let images: Vec<_> = self.spec.template.fields.images().collect();
        let groups = context.group_pods(&context.key.workload, &self.desired_revision(), self.replicas(), |pod| {
            let hash = get_revision_hash(pod);
            let has_image = |(name, image): &(&str, &str)| {
                pod.shared_fields
                    .images
                    .get(name)
                    .is_none_or(|pod_image| strip_registry(pod_image) == strip_registry(image))
            };
            let same_images = !self.spec.instances.is_empty() || images.iter().all(has_image);
            let desired_hash = hashes.get(&*pod.name).copied().unwrap_or(&self.status.update_revision);
            (
                format_revision(hash, images.first().and_then(|(name, _)| pod.shared_fields.images.get(name))),
                hash == desired_hash && same_images,
            )
        });
        let (min_ready, template_written_at) =
            (TimeDelta::secs(self.spec.min_ready_seconds), self.metadata.get_template_write_time());
        let mut assessment =
            Assessment::from_sequential_groups(groups, self.replicas(), min_ready, template_written_at, context.now);
        assessment.check_ready_count(self.status.ready_replicas, |_| true, context.now);
        // An in-place change of resources or metadata shows only in `status.updatedReplicas`.
        let available = assessment.available.min(self.status.updated_replicas);
        let is_available = |pod: &Pod| {
            pod.is_ready()
                && (self.spec.roles.is_empty() || pod.shared_fields.labels.get("kubeblocks.io/role").is_some())
        };
        let is_rolling = self.stage() == Stage::Rolling;
        // Unavailable pods are never updated, so one that was unavailable before the attempt is old despite its hash.
        let attempt_started_at = context.history.running_since();
        let is_old = |pod: &Pod| {
            self.status.updated_replicas == 0
                || (!pod.is_ready() && Some(pod.readiness_changed_at + SETTLE_DELAY) < attempt_started_at)
        };
        let blocker = match assessment.find_unavailable_old_pod(is_available, context.now) {
            None if is_rolling => assessment
                .desired_groups()
                .flat_map(PodGroup::live_pods)
                .filter(|pod| !is_available(pod) && is_old(pod))
                .min_by_key(|pod| &pod.name),
            old_pod if assessment.are_desired_pods_ready() => old_pod,
            _ => None,
        };
        let missing_role_cause = blocker
            .or_else(|| assessment.desired_groups().flat_map(PodGroup::live_pods).find(|pod| !is_available(pod)))
            .filter(|pod| pod.is_ready())
            .map(|pod| {
                Reason::NotReady.to_cause(format!("{} is ready, but has no label kubeblocks.io/role", pod.name))
            });
        Assessment {
            available,
            hold: self.find_hold(available).or(assessment.hold.take()),
            unobserved_request: if self.spec.paused {
                None
            } else {
                self.metadata
                    .get_unobserved_spec_request(self.status.observed_generation)
                    .or(assessment.find_pending_scale(context))
            },
            blocker: blocker.map(Blocker::blocking_update),
            blocking_cause: self.find_blocking_cause(context).or(missing_role_cause),
            planned_downtime: self.replicas() == 1,
            ..assessment
        }
    }
}
