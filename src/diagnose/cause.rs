//! Finds the most specific cause of a failure.

use super::Evidence;
use crate::{
    kubernetes::{
        related::pod::PodState,
        workloads::{GroupRole, PodGroup},
    },
    model::{BLAME_WINDOW, Cause, Controller, FaultSource, Reason, SETTLE_DELAY, Time, text::format_count},
    projection::ClusterState,
};

/// The most specific cause among the faulty pods of `group`.
pub fn find_group_cause(group: &PodGroup, now: Time) -> Option<Cause> {
    let causes: Vec<_> =
        group.pods.iter().filter(|pod| pod.is_unhealthy(now)).map(|pod| (pod.diagnose_unready(now), pod)).collect();
    let best = causes.iter().min_by_key(|(cause, pod)| {
        // A running pod shows more than one that has not started.
        let has_not_started = pod.state != PodState::Unready;
        (
            cause.reason,
            std::cmp::Reverse(cause.get_specificity()),
            cause.fault_source.is_none(),
            has_not_started,
            &pod.name,
        )
    });
    let pod_cause = best.map(|(best, _)| {
        let pod_count = causes.iter().filter(|(cause, _)| cause.reason == best.reason).count();
        best.with_detail(format!("{} ({})", best.detail, format_count(pod_count, "pod")))
    });
    let group_causes =
        group.create_failure.clone().into_iter().chain(group.detect_eviction_loop(now)).map(|fault| fault.cause);
    group_causes.chain(pod_cause).min_by_key(|cause| cause.reason)
}

impl Evidence<'_> {
    pub fn find_group_cause(&self, group: &PodGroup) -> Option<Cause> {
        find_group_cause(group, self.context.now)
    }

    /// The reason that the desired revision is not progressing.
    pub fn find_cause(&self) -> Cause {
        let assessment = self.assessment;
        let failure = assessment.failure.as_ref();
        let experiments = assessment
            .groups
            .iter()
            .filter(|group| group.role == GroupRole::Auxiliary && group.leftover.is_none() && self.is_rolling());
        let pod_causes =
            assessment.desired_groups().chain(experiments).filter_map(|group| self.find_group_cause(group));
        // A rollback removes the faulty pods, so also consider the last fault that ended.
        let past_fault =
            self.state.attempt_progress.past_fault.as_deref().filter(|(_, ended)| {
                failure.is_some_and(|failure| *ended + SETTLE_DELAY + SETTLE_DELAY >= failure.since)
            });
        let recorded_cause = failure.and(self.state.attempt.as_ref()).and_then(|attempt| attempt.cause.as_deref());
        let candidates = pod_causes
            .chain(assessment.blocking_cause.clone())
            .chain(recorded_cause.cloned())
            .chain(past_fault.map(|(cause, _)| cause.clone()));
        let primary_cause =
            failure.and_then(|failure| failure.cause.clone()).or_else(|| candidates.min_by_key(|cause| cause.reason));
        let find_old_pod_cause = || {
            assessment.groups.iter().filter(|group| group.role == GroupRole::Previous).find_map(|group| {
                let cause = self.find_group_cause(group)?;
                Some(cause.with_detail(format!("on the earlier revision {}: {}", group.revision, cause.detail)))
            })
        };
        primary_cause.or_else(find_old_pod_cause).unwrap_or_else(|| {
            let pods = if self.are_pods_observed { "no pod shows a fault" } else { "its pods cannot be seen" };
            Reason::Unknown
                .to_cause(match self.get_controller_message() {
                    Some(message) => format!("{pods}; {} says: {message}", self.controller()),
                    None => pods.into(),
                })
                .with_fault_source(self.latest_warning().map(|_| FaultSource::Controller))
        })
    }

    fn latest_warning(&self) -> Option<&str> {
        let started = self.state.attempt.as_ref().map(|attempt| attempt.started_at - SETTLE_DELAY);
        Some(
            &self
                .context
                .objects
                .get_warnings(&self.context.key.workload)
                .last()
                .filter(|warning| Some(warning.last_seen) >= started)?
                .message,
        )
    }

    /// The controller's latest warning Event in this attempt, or else the message in the status.
    pub fn get_controller_message(&self) -> Option<&str> {
        Some(self.latest_warning().unwrap_or(self.report.message)).filter(|message| !message.is_empty())
    }
}

/// The upgrade that preceded a rollout which began at `time`.
pub fn find_preceding_upgrade(cluster: &ClusterState, controller: Controller, time: Time) -> Option<Cause> {
    let mut upgrades = cluster
        .controllers
        .iter()
        .filter(|observed| observed.instance.controller == controller)
        .filter_map(|observed| Some((&observed.instance.version, observed.last_upgrade.as_ref()?)));
    let (to, (at, from)) = upgrades.find(|(_, (at, _))| *at - SETTLE_DELAY <= time && time <= *at + BLAME_WINDOW)?;
    Some(Reason::ControllerUpgrade.to_cause(format!(
        "{controller} went from {from} to {to} at {} UTC, and may hash the same template differently",
        at.format("%T")
    )))
}
