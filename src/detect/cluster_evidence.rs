//! What the cluster-wide checks need to know of each workload.

use super::{ControllerHealth, DetectorView, SharedFailure, Signal, request_ignored};
use crate::{
    kubernetes::workloads::Stage,
    model::{Controller, FindingKind, Time, Trigger},
};

#[derive(Clone, Default, PartialEq)]
pub struct ClusterEvidence {
    /// Set if the workload runs a rollout controller.
    pub controller_health: Option<ControllerHealth>,
    pub ignored_request: Option<PendingRequest>,
    pub failure: Option<Box<SharedFailure>>,
    /// When its unexplained rollout began, and whether it is in progress.
    pub unexplained_rollout: Option<(Time, bool)>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct PendingRequest {
    pub since: Time,
    /// When it counts as ignored.
    pub due: Time,
    /// A controller has reported status for the workload. If none has, it may belong to another controller instance.
    pub is_claimed: bool,
}

impl ClusterEvidence {
    pub fn from_view(view: &DetectorView, signals: &[(FindingKind, Signal)], previous: Option<&Self>) -> Self {
        let recorded =
            view.cluster.controllers.iter().find(|recorded| recorded.instance.deployment == *view.context.key);
        let hosted_controller = find_running_controller(view)
            .map(|(controller, ..)| controller)
            .or(recorded.map(|recorded| recorded.instance.controller));
        let build_health = |controller| {
            ControllerHealth::from_view(
                controller,
                view,
                previous.and_then(|previous| previous.controller_health.as_ref()),
            )
        };
        let is_ignored =
            signals.iter().any(|(kind, _)| *kind == FindingKind::RequestIgnored) && view.assessment.blocker.is_none();
        let requested_at = view.state.object.requests.iter().map(|(_, since)| *since).min();
        let unexplained_rollout =
            view.state.attempt.as_ref().filter(|attempt| attempt.trigger == Trigger::NothingChanged);
        Self {
            controller_health: if view.are_pods_observed { hosted_controller.map(build_health) } else { None },
            ignored_request: requested_at.filter(|_| is_ignored).map(|since| PendingRequest {
                since,
                due: since + request_ignored::get_request_timeout(view),
                is_claimed: view.report.phase.is_some()
                    || !view.report.conditions.is_empty()
                    || view.state.object.phase.is_some(),
            }),
            failure: SharedFailure::from_view(view, signals).map(Box::new),
            unexplained_rollout: unexplained_rollout.map(|attempt| {
                (attempt.started_at, attempt.is_open() && !matches!(view.report.stage, Stage::Done | Stage::RolledBack))
            }),
        }
    }
}

/// The controller that the workload's image runs, its version and its container.
pub fn find_running_controller<'a>(view: &DetectorView<'a>) -> Option<(Controller, &'a str, &'a str)> {
    view.workload.template()?.fields.images().find_map(|(name, image)| {
        Controller::from_image(image).map(|(controller, version)| (controller, version, name))
    })
}
