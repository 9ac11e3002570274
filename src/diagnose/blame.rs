//! Assigns the blame for a failure of the desired revision.

use super::Evidence;
use crate::{
    kubernetes::workloads::{FailureKind, GroupRole, PodGroup},
    model::{Blame, Cause, FaultSource, ImageReference, Reason, ServedRelease, TimeDelta, Trigger},
};

impl Evidence<'_> {
    pub fn assign_blame(&self, cause: &Cause) -> Blame {
        let (good, is_observed_serving) =
            self.get_baseline().map(|baseline| (baseline.release, baseline.is_observed_serving)).unzip();
        let has_changed = |get_digest| self.digest_differs(good.as_ref()?, get_digest);
        let has_placement_changed = || has_changed(|digests| digests.placement);
        match (cause.fault_source, cause.reason) {
            (_, Reason::InvalidSpec) => Blame::Release,
            _ if self.has_failure(FailureKind::BlockedByOldPods) => Blame::OldRelease,
            _ if good.as_ref().is_some_and(|good| self.is_rolling_back_to(good)) => Blame::Release,
            (_, Reason::Unknown) if self.assessment.failure.is_none() => Blame::Controller,
            (Some(FaultSource::VolumeInUse | FaultSource::PlacementConflict), _)
                if self.state.findings.iter().any(|open| open.blame == Blame::Strategy) =>
            {
                Blame::Strategy
            }
            (Some(FaultSource::VolumeInUse), _) if self.waits_for_old_pods() => Blame::Strategy,
            (Some(FaultSource::PlacementConflict), _)
                if self.waits_for_old_pods() && has_placement_changed() != Some(true) =>
            {
                Blame::Strategy
            }
            // These faults are external, but a change in the release may have triggered them.
            (Some(FaultSource::Quota), _) | (_, Reason::Sandbox) if has_placement_changed() == Some(true) => {
                Blame::Unknown
            }
            (Some(FaultSource::AdmissionWebhook), _)
                if has_changed(|digests| digests.release.wrapping_sub(digests.images)) == Some(true) =>
            {
                Blame::Unknown
            }
            (Some(FaultSource::Registry), _) if good.as_ref().is_some_and(|good| self.has_different_registry(good)) => {
                Blame::Release
            }
            (
                Some(
                    FaultSource::Node
                    | FaultSource::Finalizer
                    | FaultSource::Registry
                    | FaultSource::Quota
                    | FaultSource::AdmissionWebhook
                    | FaultSource::MetricsServer
                    | FaultSource::VolumeInUse,
                ),
                _,
            ) => Blame::Environment,
            (_, Reason::Analysis) if self.assessment.failure.is_none() => Blame::Environment,
            _ if good
                .as_ref()
                .is_some_and(|good| self.is_desired_release(good) || self.fails_for_same_reason(good, cause)) =>
            {
                if is_observed_serving == Some(true) || cause.fault_source.is_some() {
                    Blame::Environment
                } else {
                    Blame::Unknown
                }
            }
            (Some(FaultSource::ExternalCheck), _) | (_, Reason::Unknown) => Blame::Unknown,
            (Some(FaultSource::Config), _) if good.as_ref().is_some_and(|good| self.has_different_config(good)) => {
                Blame::Release
            }
            (Some(FaultSource::Config), _) | (_, Reason::Volume) => {
                self.assign_blame_by_change(has_changed(|digests| digests.references), cause)
            }
            (_, Reason::Unschedulable) => self.assign_blame_by_change(has_placement_changed(), cause),
            (_, Reason::ImagePull) => {
                self.assign_blame_by_change(Some(good.is_none_or(|good| self.has_different_images(&good))), cause)
            }
            _ => Blame::Release,
        }
    }

    /// Whether the spec was reverted to `good` too recently to tell whether `good` still works.
    fn is_rolling_back_to(&self, good: &ServedRelease) -> bool {
        let (private_state, now) = (&self.state.object.private_state, self.context.now);
        let is_unattempted =
            private_state.attempted_digest.is_some() && private_state.attempted_digest != private_state.latest_digest;
        let is_recent_rollback = self.state.open_attempt().is_some_and(|attempt| {
            attempt.trigger == Trigger::Rollback && now < attempt.started_at + TimeDelta::mins(2)
        });
        let has_faults = self.assessment.desired_groups().any(|group| group.collect_faults(now).next().is_some());
        self.is_desired_release(good) && (is_unattempted || (is_recent_rollback && !has_faults))
    }

    /// For a cause that only one part of the template can explain. `changed` is whether that part changed.
    fn assign_blame_by_change(&self, changed: Option<bool>, cause: &Cause) -> Blame {
        let has_ready_pods = self.assessment.desired_groups().any(|group| group.count_ready() > 0);
        match changed {
            Some(true) => Blame::Release,
            Some(false) => Blame::Environment,
            None if has_ready_pods && cause.reason.is_transient() => Blame::Environment,
            None => Blame::Unknown,
        }
    }

    /// Whether the strategy has stopped no old pod, and will not until a new pod is ready.
    pub fn waits_for_old_pods(&self) -> bool {
        let old_groups = self.assessment.groups.iter().filter(|group| group.role == GroupRole::Previous);
        self.workload.build_no_surge_edit(true).is_some()
            && old_groups.map(PodGroup::count_ready).sum::<u32>() >= self.assessment.size.max(1)
    }

    fn has_different_registry(&self, good: &ServedRelease) -> bool {
        let (good_images, images) = (good.template.get_images(), self.get_template_summary().get_images());
        let get_registry = |image| ImageReference::parse(image).get_registry();
        let good_registries = Vec::from_iter(good_images.iter().map(get_registry));
        !good_images.is_empty() && images.iter().any(|image| !good_registries.contains(&get_registry(image)))
    }

    fn fails_for_same_reason(&self, good: &ServedRelease, cause: &Cause) -> bool {
        let baseline_cause = self
            .find_group(good)
            .filter(|group| group.count_ready() == 0)
            .and_then(|group| self.find_group_cause(group));
        baseline_cause.is_some_and(|other| other.reason == cause.reason)
    }
}
