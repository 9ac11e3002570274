//! DaemonSets. Their status has no revision, so the template generation is used instead.

use super::{DAEMON_SET, TEMPLATE_GENERATION_ANNOTATION, attempt, commands, wire::DaemonSet};
use crate::{
    kubernetes::{
        decoding::{Meta, PodTemplate},
        workloads::{
            Action, Assessment, AttemptKey, Context, PodCounts, PodGroup, Report, Stage, Workload,
            attempt::{AttemptDecision, AttemptInput, run_transition},
            groups::{derive_stage_from_counts, get_revision_hash},
        },
    },
    model::{NextStep, TimeDelta},
};
use std::collections::BTreeMap;

impl DaemonSet {
    pub fn revision(&self) -> u32 {
        self.metadata.parse_annotation(TEMPLATE_GENERATION_ANNOTATION).unwrap_or(1)
    }

    fn stage(&self) -> Stage {
        derive_stage_from_counts(
            self.metadata.generation,
            self.status.observed_generation,
            self.status.desired_number_scheduled,
            self.counts(),
        )
    }
}

impl Workload for DaemonSet {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn template(&self) -> Option<&PodTemplate> {
        Some(&self.spec.template)
    }

    fn size(&self) -> Option<u32> {
        None
    }

    fn counts(&self) -> PodCounts {
        let status = &self.status;
        PodCounts {
            total: status.current_number_scheduled,
            ready: status.number_ready,
            available: status.number_available,
            updated: status.updated_number_scheduled,
        }
    }

    fn build_report<'a>(&'a self, _: &Context<'a>) -> Report<'a> {
        let (stage, revision) = (self.stage(), compact_str::format_compact!("{}", self.revision()));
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
            attempt::compute_set_transition(memory, self.stage(), &self.revision().to_string(), input)
        })
    }

    fn assess<'a>(&'a self, context: &Context<'a>) -> Assessment<'a> {
        let (id, desired_revision, size) = (
            DAEMON_SET.to_object_ref(self.metadata.name.clone()),
            self.revision(),
            self.status.desired_number_scheduled,
        );
        // After a rollback, pods of an old generation are up to date again; they share a hash.
        let mut by_hash: BTreeMap<&str, (u32, u32)> = BTreeMap::new();
        for pod in context.objects.get_pods(&id) {
            let (generation, pod_count) = by_hash.entry(get_revision_hash(pod)).or_default();
            *generation = pod
                .shared_fields
                .labels
                .get("pod-template-generation")
                .and_then(|label| label.parse().ok())
                .unwrap_or(0)
                .max(*generation);
            *pod_count += 1;
        }
        let updated = if self.stage() == Stage::Unobserved { 0 } else { self.status.updated_number_scheduled };
        let desired_hash = by_hash
            .iter()
            .find(|(_, (generation, _))| *generation == desired_revision)
            .or_else(|| by_hash.iter().find(|(_, (_, pod_count))| *pod_count == updated))
            .map(|(hash, _)| *hash);
        let groups = context.group_pods(&id, &desired_revision.to_string(), size, |pod| {
            (
                compact_str::format_compact!("{}", by_hash[get_revision_hash(pod)].0),
                desired_hash == Some(get_revision_hash(pod)),
            )
        });
        let (min_ready, template_written_at) =
            (TimeDelta::secs(self.spec.min_ready_seconds), self.metadata.get_template_write_time());
        let mut assessment =
            Assessment::from_sequential_groups(groups, size, min_ready, template_written_at, context.now);
        // The status counts nodes, and a surge puts two pods on one.
        if self.status.number_ready > assessment.groups.iter().map(PodGroup::count_ready).sum() {
            assessment.check_ready_count(self.status.number_ready, |_| true, context.now);
        }
        Assessment {
            hold: self.spec.update_strategy.get_on_delete_hold().or(assessment.hold.take()),
            unobserved_request: self.metadata.get_unobserved_spec_request(self.status.observed_generation),
            blocker: if assessment.are_desired_pods_ready() {
                assessment.find_old_pod_blocker(context.now)
            } else {
                None
            },
            planned_downtime: size == 1,
            ..assessment
        }
    }

    fn build_steps(&self, action: Action, context: &Context, assessment: &Assessment) -> Vec<NextStep> {
        commands::build_daemon_set_steps(self, action, context, assessment)
    }
}
