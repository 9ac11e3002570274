//! StatefulSets. They have no deadline and no conditions, so everything is computed.

use super::{STATEFUL_SET, attempt, commands, wire::StatefulSet};
use crate::{
    kubernetes::{
        decoding::{Meta, PodTemplate},
        workloads::{
            Action, Assessment, AttemptKey, Context, GroupRole, Hold, PodCounts, PodGroup, Report, Stage, Workload,
            attempt::{AttemptDecision, AttemptInput, run_transition},
            groups::get_revision_hash,
        },
    },
    model::{BLAME_WINDOW, CompactString, HoldKind, NextStep, TimeDelta},
};

/// Revisions are named `SET-HASH`.
pub fn extract_hash(revision: &str) -> CompactString {
    revision.rsplit('-').next().unwrap_or_default().into()
}

impl StatefulSet {
    fn replicas(&self) -> u32 {
        self.spec.replicas.unwrap_or(1)
    }

    fn stage(&self) -> Stage {
        // `currentRevision` moves when the last pod is ready; under OnDelete it never does.
        let is_unfinished = self.status.current_revision != self.status.update_revision
            && self.spec.update_strategy.get_on_delete_hold().is_none();
        match self.status.stage(&self.metadata, self.replicas()) {
            Stage::Unavailable if is_unfinished => Stage::Rolling,
            stage => stage,
        }
    }

    fn find_partition_hold(&self, available: u32) -> Option<Hold> {
        let partition =
            self.spec.update_strategy.partition()?.resolve_count(self.replicas()).filter(|partition| *partition > 0)?;
        (available >= self.replicas().saturating_sub(partition)).then(|| {
            HoldKind::ByDesign.to_hold(format!("partition {partition} keeps the lower pods as they are"), None)
        })
    }
}

impl Workload for StatefulSet {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn template(&self) -> Option<&PodTemplate> {
        Some(&self.spec.template)
    }

    fn size(&self) -> Option<u32> {
        Some(self.replicas())
    }

    fn counts(&self) -> PodCounts {
        self.status.counts()
    }

    fn build_report<'a>(&'a self, _: &Context<'a>) -> Report<'a> {
        let (stage, revision) = (self.stage(), extract_hash(&self.status.update_revision));
        Report {
            stage,
            attempt_key: AttemptKey::Generation,
            revision,
            conditions: self.status.conditions.to_states(&[]),
            strategy: self.spec.update_strategy.name(),
            ..Report::default()
        }
    }

    fn advance_attempt(&self, context: &Context, input: &AttemptInput) -> AttemptDecision {
        run_transition(context, |memory| {
            attempt::compute_set_transition(memory, self.stage(), &extract_hash(&self.status.update_revision), input)
        })
    }

    fn assess<'a>(&'a self, context: &Context<'a>) -> Assessment<'a> {
        let (id, desired_revision) =
            (STATEFUL_SET.to_object_ref(self.metadata.name.clone()), extract_hash(&self.status.update_revision));
        let mut groups = context.group_pods(&id, &desired_revision, self.replicas(), |pod| {
            let revision = extract_hash(get_revision_hash(pod));
            (revision.clone(), revision == desired_revision)
        });
        let (current_revision, first_desired_at) = (
            extract_hash(&self.status.current_revision),
            groups.iter().filter(|group| group.role == GroupRole::Desired).find_map(|group| group.created),
        );
        if !current_revision.is_empty()
            && groups.iter().all(|group| group.revision != current_revision)
            && self.spec.update_strategy.get_on_delete_hold().is_none()
        {
            // `currentRevision` moves only when every pod is ready, but the very first is current from the start.
            let has_served = self
                .metadata
                .creation_timestamp
                .zip(first_desired_at)
                .is_some_and(|(created, desired_at)| created + BLAME_WINDOW < desired_at);
            let previous_group = PodGroup::new(current_revision, id, GroupRole::Previous, Vec::new());
            groups.insert(0, PodGroup { hash: self.status.current_revision.clone(), has_served, ..previous_group });
        }
        let (min_ready, template_written_at) =
            (TimeDelta::secs(self.spec.min_ready_seconds), self.metadata.get_template_write_time());
        let mut assessment =
            Assessment::from_sequential_groups(groups, self.replicas(), min_ready, template_written_at, context.now);
        assessment.check_ready_count(self.status.ready_replicas, |_| true, context.now);
        let is_ordered = self.spec.pod_management_policy != "Parallel";
        let strategy_hold =
            self.spec.update_strategy.get_on_delete_hold().or_else(|| self.find_partition_hold(assessment.available));
        Assessment {
            hold: strategy_hold.or(assessment.hold.take()),
            unobserved_request: self
                .metadata
                .get_unobserved_spec_request(self.status.observed_generation)
                .or(assessment.find_pending_scale(context)),
            blocker: if is_ordered || assessment.are_desired_pods_ready() {
                assessment.find_old_pod_blocker(context.now)
            } else {
                None
            },
            planned_downtime: self.replicas() == 1 || self.spec.update_strategy.is_recreate(),
            ..assessment
        }
    }

    fn build_steps(&self, action: Action, context: &Context, assessment: &Assessment) -> Vec<NextStep> {
        commands::build_stateful_set_steps(self, action, context, assessment)
    }
}
