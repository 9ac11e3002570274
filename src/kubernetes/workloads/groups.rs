//! Pod grouping and assessment logic that the controller modules share.

use super::{
    Assessment, Blocker, Context, GroupRole, Leftover, LeftoverReason, Mismatch, Object, PodCounts, PodGroup, Request,
    Stage,
};
use crate::{
    kubernetes::related::{
        event::Warning,
        pod::{Fault, Pod, PodState},
        replica_set::ReplicaSet,
    },
    model::{
        CompactString, HoldKind, Kind, NextStep, ObjectRef, ServedRelease, Time, TimeDelta,
        text::{self, format_count},
    },
};
use std::collections::BTreeMap;

impl<'a> Context<'a> {
    /// Returns one group per ReplicaSet, oldest revision first. Orphaned ReplicaSets are marked as leftovers.
    pub fn group_replica_sets(
        &self,
        owner: &ObjectRef,
        is_desired: impl Fn(&ReplicaSet) -> bool,
    ) -> Vec<(&'a ReplicaSet, PodGroup<'a>)> {
        // A recreated workload is about to adopt the ReplicaSets that its predecessor orphaned.
        let owner_created_at = || self.get_workload(owner).and_then(|workload| workload.meta().creation_timestamp);
        let mut sets = Vec::new();
        for id in self.objects.get_children(owner) {
            let Some(Object::ReplicaSet(set)) = self.objects.get_object(id) else { continue };
            let role = match (set.is_orphaned, is_desired(set)) {
                (true, _) => GroupRole::Auxiliary,
                (false, true) => GroupRole::Desired,
                (false, false) => GroupRole::Previous,
            };
            let group = PodGroup {
                hash: set.hash.clone(),
                template: Some(&set.template),
                created: set.created,
                create_failure: if set.size > 0 { set.create_failure.as_deref().cloned() } else { None },
                leftover: set.is_orphaned.then(|| Leftover {
                    reason: LeftoverReason::Ownerless,
                    since: self.superseded_at(set.created).max(owner_created_at().unwrap_or_default()),
                }),
                ..PodGroup::new(
                    compact_str::format_compact!("{}", set.revision),
                    id.clone(),
                    role,
                    self.objects.get_pods(id),
                )
            };
            sets.push((&**set, group));
        }
        sets.sort_by(|a, b| (a.0.revision, &a.1.owner).cmp(&(b.0.revision, &b.1.owner)));
        sets
    }

    /// Groups the pods that `owner` owns directly. `desired_revision` gets a group even if it has no pods.
    pub fn group_pods(
        &self,
        owner: &ObjectRef,
        desired_revision: &str,
        size: u32,
        classify_pod: impl Fn(&Pod) -> (CompactString, bool),
    ) -> Vec<PodGroup<'a>> {
        let pods = self.objects.get_pods(owner);
        let newest_created_at = pods.iter().map(|pod| pod.created_at).max();
        let has_missing_pods = pods.iter().filter(|pod| pod.is_live()).count() < size as usize;
        let latest_failure = self
            .objects
            .get_warnings(owner)
            .iter()
            .rev()
            .filter(|warning| has_missing_pods && Some(warning.last_seen) >= newest_created_at)
            .find_map(Warning::to_create_failure);
        let mut create_failure = latest_failure
            .map(|fault| Fault { since: fault.since.max(newest_created_at.unwrap_or_default()), ..fault });
        let mut by_revision = BTreeMap::from([((true, CompactString::from(desired_revision)), Vec::new())]);
        for pod in pods {
            let (revision, is_desired) = classify_pod(pod);
            by_revision
                .entry((is_desired, if is_desired { desired_revision.into() } else { revision }))
                .or_default()
                .push(pod);
        }
        let groups = by_revision.into_iter().map(|((is_desired, revision), pods)| PodGroup {
            hash: pods.first().map(|pod| get_revision_hash(pod).into()).unwrap_or_default(),
            created: pods.iter().map(|pod| pod.created_at).min(),
            create_failure: if is_desired { create_failure.take() } else { None },
            ..PodGroup::new(
                revision,
                owner.clone(),
                if is_desired { GroupRole::Desired } else { GroupRole::Previous },
                pods,
            )
        });
        groups.collect()
    }
}

pub fn get_revision_hash(pod: &Pod) -> &str {
    pod.shared_fields.labels.get("controller-revision-hash").unwrap_or_default()
}

/// The replacement pod has the same name, so the command checks `creationTimestamp` to be safe to repeat.
pub fn build_delete_pod_step(context: &Context, text: &str, pod: &Pod) -> NextStep {
    let (id, created) = (Kind::POD.to_object_ref(&*pod.name), pod.created_at.format("%FT%TZ"));
    let is_same_pod = context.key.build_field_check(&id, "metadata.creationTimestamp", &created);
    let delete = context.key.kubectl(format_args!("delete pod {}", text::quote(&pod.name)));
    context.build_write_step(text, is_same_pod.and_then(delete))
}

pub fn build_delete_old_pod_step(context: &Context, pod: &Pod) -> NextStep {
    build_delete_pod_step(context, "delete the old pod, and it comes back on the wanted revision", pod)
}

/// The stage of a kind that reports only counts.
pub fn derive_stage_from_counts(
    generation: i64,
    observed_generation: i64,
    size: u32,
    PodCounts { total, available, updated, .. }: PodCounts,
) -> Stage {
    // A manifest has neither a generation nor a status.
    if observed_generation < generation || (observed_generation == 0 && total == 0) {
        Stage::Unobserved
    } else if updated < total {
        Stage::Rolling
    } else if updated == size && available >= size {
        Stage::Done
    } else {
        Stage::Unavailable
    }
}

impl<'a> Assessment<'a> {
    /// Computes the fields that depend only on `groups`.
    pub(super) fn from_groups(groups: Vec<PodGroup<'a>>, size: u32, min_ready: TimeDelta, now: Time) -> Self {
        let desired_pods =
            || groups.iter().filter(|group| group.role == GroupRole::Desired).flat_map(PodGroup::live_pods);
        let available = desired_pods().filter(|pod| pod.is_available(min_ready, now)).count() as u32;
        let gated_since = desired_pods().filter(|pod| pod.state == PodState::Gated).map(|pod| pod.created_at).min();
        let hold =
            gated_since.map(|since| HoldKind::Gate.to_hold("a scheduling gate holds its pods back", Some(since)));
        // `minReadySeconds` may be longer than what is left of the deadline.
        let min_ready_until = desired_pods()
            .filter(|pod| pod.is_ready())
            .map(|pod| pod.readiness_changed_at + min_ready)
            .filter(|at| *at > now)
            .max();
        Self { size, available, hold, grace_until: min_ready_until, groups, ..Self::default() }
    }

    /// Like `from_groups`, for kinds that replace their pods directly, one at a time, and record no timestamps.
    pub(super) fn from_sequential_groups(
        groups: Vec<PodGroup<'a>>,
        size: u32,
        min_ready: TimeDelta,
        template_written_at: Option<Time>,
        now: Time,
    ) -> Self {
        let base = Self::from_groups(groups, size, min_ready, now);
        let desired_pods = || base.desired_groups().flat_map(PodGroup::live_pods);
        let first_created_at = desired_pods().map(|pod| pod.created_at).min();
        let last_progress_at = desired_pods()
            .map(|pod| if pod.is_ready() { pod.readiness_changed_at + min_ready } else { pod.created_at })
            .max();
        let old_unready_since =
            base.find_unavailable_old_pod(|pod| pod.is_ready(), now).map(|pod| pod.readiness_changed_at);
        // A field manager's timestamp changes with any field that it owns, so it can postdate the template change.
        let started = match old_unready_since {
            None => [template_written_at, first_created_at].into_iter().flatten().min(),
            Some(since) => template_written_at.or(Some(since)),
        };
        Self {
            started_at: started,
            last_progress_at: last_progress_at.max(template_written_at).max(started),
            grace_until: base.pods().filter_map(|pod| pod.deletion_deadline).max().max(base.grace_until),
            ..base
        }
    }

    /// Returns the old pod that has been unavailable longest, ignoring pods that terminate within their grace period.
    pub(super) fn find_unavailable_old_pod(&self, is_available: impl Fn(&Pod) -> bool, now: Time) -> Option<&'a Pod> {
        let old_pods = self
            .groups
            .iter()
            .filter(|group| group.role == GroupRole::Previous)
            .flat_map(|group| group.pods.iter().copied());
        old_pods
            .filter(|pod| pod.is_overdue(now) || (pod.is_live() && !is_available(pod)))
            .min_by_key(|pod| (pod.readiness_changed_at, &pod.name))
    }

    pub(super) fn find_old_pod_blocker(&self, now: Time) -> Option<Blocker<'a>> {
        self.find_unavailable_old_pod(Pod::is_ready, now).map(Blocker::blocking_update)
    }

    /// Returns the last scale as a pending request if the pod count is unchanged and nothing blocks the controller.
    pub(super) fn find_pending_scale(&self, context: &Context) -> Option<Request> {
        let is_idle = self.pods().count() == self.available as usize
            && self.groups.iter().all(|group| group.create_failure.is_none());
        if is_idle { context.find_pending_scale(self.available) } else { None }
    }

    pub(super) fn are_desired_pods_ready(&self) -> bool {
        self.desired_groups().flat_map(PodGroup::live_pods).all(Pod::is_ready)
    }

    /// Sets `mismatch` if `reported_count` differs from the ready pods of the groups that match `is_counted`.
    pub(super) fn check_ready_count(&mut self, reported_count: u32, is_counted: impl Fn(&PodGroup) -> bool, now: Time) {
        let pods = || {
            self.groups
                .iter()
                .filter(|group| group.role != GroupRole::Auxiliary && is_counted(group))
                .flat_map(|group| &group.pods)
        };
        let count_pods = |matches: &dyn Fn(&Pod) -> bool| pods().filter(|pod| matches(pod)).count() as u32;
        // Some controllers count a ready pod until it is removed, others only until it starts terminating.
        let (ready, terminating) = (
            count_pods(&Pod::is_ready),
            count_pods(&|pod| pod.state == PodState::Ready && pod.deletion_deadline.is_some()),
        );
        if (ready..=ready + terminating).contains(&reported_count) {
            return;
        }
        let is_explained_by_pods = reported_count > ready && count_pods(&Pod::is_live) >= reported_count;
        self.mismatch = Some(Mismatch {
            reported: format!("{} ready", format_count(reported_count, "pod")),
            actual: format!("{ready} {}", if ready == 1 { "is" } else { "are" }),
            since: if is_explained_by_pods {
                pods().map(|pod| pod.deletion_deadline.map_or(pod.readiness_changed_at, |_| now)).max()
            } else {
                None
            },
        });
    }

    /// Marks revisions before `newest_revision` as superseded. If `mid_update`, those that still serve are exempt.
    pub(super) fn mark_superseded(
        sets: &mut [(&ReplicaSet, PodGroup)],
        newest_revision: u32,
        mid_update: bool,
        since: impl Fn(&ReplicaSet) -> Option<Time>,
    ) {
        let last_good = sets
            .iter()
            .filter(|(_, group)| group.role == GroupRole::Previous && !group.pods.is_empty())
            .map(|(set, group)| (group.count_ready(), std::cmp::Reverse(set.revision)))
            .max();
        for (set, group) in
            sets.iter_mut().filter(|(set, group)| group.role == GroupRole::Previous && set.revision < newest_revision)
        {
            let is_needed = mid_update
                && (group.count_ready() > 0
                    || last_good.is_some_and(|(_, good_revision)| good_revision.0 == set.revision));
            if !is_needed {
                group.leftover = since(set).map(|since| Leftover { reason: LeftoverReason::Superseded, since });
            }
        }
    }

    /// Returns the first unready pod of the desired revision, by name.
    pub(super) fn find_failed_pod(&self) -> Option<&'a Pod> {
        self.desired_groups().flat_map(PodGroup::live_pods).filter(|pod| !pod.is_ready()).min_by_key(|pod| &pod.name)
    }

    /// Returns the current revision number of the ReplicaSet of `release`. A rollback changes the number.
    pub(super) fn find_release_revision(&self, release: &ServedRelease) -> Option<&CompactString> {
        let mut previous_groups = self.groups.iter().filter(|group| group.role == GroupRole::Previous);
        previous_groups.find(|group| group.hash == release.hash).map(|group| &group.revision)
    }
}
