//! Deployments.

use super::{
    DEPLOYMENT, REVISION_ANNOTATION,
    attempt::{self, DeploymentMemory, DeploymentObservation},
    commands,
    wire::Deployment,
};
use crate::{
    kubernetes::{
        decoding::{Condition, Meta, PodTemplate},
        related::{pod::PodState, replica_set::ReplicaSet},
        workloads::{
            Action, Assessment, AttemptSpan, Blocker, Context, Failure, GroupRole, Leftover, LeftoverReason, PodCounts,
            Report, SpecEdit, Stage, Workload,
            attempt::{AttemptDecision, AttemptInput, run_transition},
        },
    },
    model::{HoldKind, NextStep, Reason, TimeDelta},
};

impl Deployment {
    fn replicas(&self) -> u32 {
        self.spec.replicas.unwrap_or(1)
    }

    pub fn revision(&self) -> Option<u32> {
        self.metadata.parse_annotation(REVISION_ANNOTATION)
    }

    fn find_deadline_condition(&self) -> Option<&Condition> {
        self.status.conditions.find_by_reason("Progressing", "ProgressDeadlineExceeded")
    }

    fn stage(&self, context: &Context) -> Stage {
        let is_progressing = self.status.conditions.get("Progressing").is_some_and(|condition| {
            matches!(condition.reason.as_str(), "ReplicaSetUpdated" | "NewReplicaSetCreated" | "FoundNewReplicaSet")
        });
        match self.status.stage(&self.metadata, self.replicas()) {
            stage @ (Stage::Unobserved | Stage::Done) => stage,
            // `ProgressDeadlineExceeded` remains for one or two writes after the next revision has begun.
            _ if self.find_deadline_condition().is_some_and(|failure| {
                context.history.running_since().is_none_or(|started| failure.last_update_time > Some(started))
            }) =>
            {
                Stage::Failed
            }
            Stage::Unavailable if is_progressing => Stage::Rolling,
            stage => stage,
        }
    }
}

impl Workload for Deployment {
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

    fn build_report<'a>(&'a self, context: &Context<'a>) -> Report<'a> {
        let stage = self.stage(context);
        let revision = compact_str::format_compact!("{}", self.revision().unwrap_or(1));
        Report {
            stage,
            message: if stage == Stage::Failed {
                self.find_deadline_condition().map_or("", |condition| &condition.message)
            } else {
                ""
            },
            paused: self.spec.paused,
            since: self.status.conditions.get_update_time("Progressing"),
            revision,
            conditions: self.status.conditions.to_states(&["ReplicaSetCreateError", "ProgressDeadlineExceeded"]),
            strategy: self.spec.strategy.name(),
            ..Report::default()
        }
    }

    fn advance_attempt(&self, context: &Context, input: &AttemptInput) -> AttemptDecision {
        let write = DeploymentObservation {
            stage: self.stage(context),
            revision: self.revision(),
            attempt_revision: context.parse_attempt_revision(),
            paused: self.spec.paused,
            has_updated_pods: self.status.updated_replicas > 0,
        };
        run_transition(context, |memory| attempt::compute_deployment_transition(memory, write, input))
    }

    fn assess<'a>(&'a self, context: &Context<'a>) -> Assessment<'a> {
        let (stage, last_progress_at) = (self.stage(context), self.status.conditions.get_update_time("Progressing"));
        let is_current = |attempt: &AttemptSpan| attempt.ended_at.is_none() || stage == Stage::Failed;
        let awaits_revision = context.history.attempt.as_ref().is_some_and(is_current)
            && context.read_memory::<DeploymentMemory>().awaits_revision;
        let awaited_revision = if awaits_revision { context.parse_attempt_revision() } else { None };
        let desired_revision = self.revision().max(awaited_revision).unwrap_or(1);
        let mut sets = context.group_replica_sets(&DEPLOYMENT.to_object_ref(self.metadata.name.clone()), |set| {
            set.revision == desired_revision
        });
        if stage != Stage::Unobserved && !self.spec.paused {
            Assessment::mark_superseded(&mut sets, desired_revision, stage != Stage::Done, |_| {
                Some(context.superseded_at(last_progress_at))
            });
        }
        let failure = (stage == Stage::Failed)
            .then(|| Failure::new(last_progress_at.unwrap_or(context.now), "gave up at the progress deadline"));
        let current_set = sets.iter_mut().find(|(_, group)| group.role == GroupRole::Desired).map(|(set, group)| {
            group.leftover =
                failure.as_ref().map(|failure| Leftover { reason: LeftoverReason::Failed, since: failure.since });
            *set
        });
        let groups = sets.into_iter().map(|(_, group)| group).collect();
        let mut assessment =
            Assessment::from_groups(groups, self.replicas(), TimeDelta::secs(self.spec.min_ready_seconds), context.now);
        assessment.check_ready_count(self.status.ready_replicas, |_| true, context.now);
        let is_recreate = self.spec.strategy.is_recreate();
        let held_since = last_progress_at.max(self.metadata.get_template_write_time());
        let pause_hold = self.spec.paused.then(|| HoldKind::Gate.to_hold("paused by spec.paused", held_since));
        let (old_pods_end, old_pod) = match is_recreate {
            true => (
                assessment.pods().filter_map(|pod| pod.deletion_deadline).max(),
                assessment.find_unavailable_old_pod(|_| true, context.now),
            ),
            false => (None, None),
        };
        // With no ReplicaSet for the new template yet, the condition still dates from the last rollout.
        let template_written_at = if stage == Stage::Rolling { self.metadata.get_template_write_time() } else { None };
        let create_error = self.status.conditions.find_by_reason("Progressing", "ReplicaSetCreateError");
        Assessment {
            hold: pause_hold.or(assessment.hold.take()),
            deadline: self
                .spec
                .progress_deadline_seconds
                .filter(|seconds| *seconds < i32::MAX)
                .map(|seconds| TimeDelta::secs(seconds.into())),
            started_at: current_set.and_then(ReplicaSet::rollout_start).or(last_progress_at),
            last_progress_at: last_progress_at.max(template_written_at).max(old_pods_end),
            grace_until: old_pods_end.max(assessment.grace_until),
            failure,
            unobserved_request: self.metadata.get_unobserved_spec_request(self.status.observed_generation),
            blocker: old_pod.filter(|pod| pod.state != PodState::Finished).map(Blocker::blocking_update),
            blocking_cause: create_error.map(|condition| Reason::PodRefused.to_cause(&*condition.message)),
            planned_downtime: is_recreate,
            reused_revision: current_set
                .and_then(|set| set.earlier_revision)
                .map(|revision| revision.to_string().into()),
            ..assessment
        }
    }

    fn build_steps(&self, action: Action, context: &Context, assessment: &Assessment) -> Vec<NextStep> {
        commands::build_deployment_steps(self, action, context, assessment)
    }

    fn build_no_surge_edit(&self, recreate: bool) -> Option<SpecEdit> {
        (!self.spec.strategy.is_recreate()).then_some(match recreate {
            true => SpecEdit {
                description: "spec.strategy.type to Recreate",
                patch: r#"{"spec":{"strategy":{"type":"Recreate","rollingUpdate":null}}}"#,
            },
            false => SpecEdit {
                description: "maxSurge to 0 and maxUnavailable to 1",
                patch: r#"{"spec":{"strategy":{"rollingUpdate":{"maxSurge":0,"maxUnavailable":1}}}}"#,
            },
        })
    }
}
