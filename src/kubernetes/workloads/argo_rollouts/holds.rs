//! The holds of a Rollout: pauses, analyses and experiments.

use super::{
    ANALYSIS_RUN, EXPERIMENT,
    analysis_run::{AnalysisActivity, AnalysisRun, is_terminal_phase},
    experiment::Experiment,
    wire::Rollout,
};
use crate::{
    kubernetes::workloads::{Context, Hold},
    model::{Cause, HoldKind, Reason, Time, TimeDelta},
};

#[derive(Default)]
pub struct HoldStatus {
    pub hold: Option<Hold>,
    /// When the hold is due to end.
    pub until: Option<Time>,
    /// The scheduled end of a hold that has expired.
    pub ended_at: Option<Time>,
    pub blocking_cause: Option<Cause>,
}

impl HoldStatus {
    fn from_gate(reason: &str, since: Option<Time>) -> Self {
        Self { hold: Some(HoldKind::Gate.to_hold(reason, since)), ..Self::default() }
    }

    fn from_timed_pause(reason: String, since: Option<Time>, until: Option<Time>, now: Time) -> Self {
        let has_ended = until.is_some_and(|until| until <= now);
        Self {
            hold: (!has_ended).then(|| HoldKind::Timed.to_hold(reason, since)),
            until,
            ended_at: if has_ended { until } else { None },
            blocking_cause: None,
        }
    }
}

impl Rollout {
    pub fn get_hold_status(&self, context: &Context) -> HoldStatus {
        if self.status.aborted_at.is_some() {
            return HoldStatus::default();
        }
        if self.spec.paused {
            return HoldStatus::from_gate(
                "paused by spec.paused",
                self.status.conditions.get_update_time("Paused").or(self.metadata.get_spec_write_time()),
            );
        }
        if let Some(pause) = self.status.pause_conditions.first() {
            let since = pause.start_time;
            let build_timed_pause = |duration: TimeDelta| {
                HoldStatus::from_timed_pause(
                    format!("paused for {duration}"),
                    since,
                    since.map(|since| since + duration),
                    context.now,
                )
            };
            let step = self.current_step().and_then(|step| step.pause.as_ref()?.duration.as_ref()?.to_duration());
            let auto_promotion = self
                .spec
                .strategy
                .blue_green
                .as_ref()
                .filter(|strategy| strategy.auto_promotion_enabled != Some(false));
            return match (pause.reason.as_str(), step, auto_promotion) {
                ("CanaryPauseStep", Some(duration), _) => build_timed_pause(duration),
                ("BlueGreenPause", _, Some(strategy)) => {
                    build_timed_pause(TimeDelta::secs(strategy.auto_promotion_seconds))
                }
                ("CanaryPauseStep" | "BlueGreenPause", ..) => {
                    HoldStatus::from_gate("waiting for a person to promote it", since)
                }
                (reason, ..) => HoldStatus::from_gate(&format!("waiting for a person: {reason}"), since),
            };
        }
        let (canary, blue_green) = (&self.status.canary, &self.status.blue_green);
        let runs = [
            &canary.current_step_analysis_run_status,
            &blue_green.pre_promotion_analysis_run_status,
            &blue_green.post_promotion_analysis_run_status,
        ];
        let run = runs
            .into_iter()
            .flatten()
            .find(|run| !is_terminal_phase(&run.status))
            .map(|run| ANALYSIS_RUN.to_object_ref(run.name.clone()));
        let experiment = (!canary.current_experiment.is_empty())
            .then(|| EXPERIMENT.to_object_ref(canary.current_experiment.clone()));
        let Some(id) = run.or(experiment) else { return HoldStatus::default() };
        let (activity, since) =
            match (context.get_other_object::<AnalysisRun>(&id), context.get_other_object::<Experiment>(&id)) {
                (Some(run), _) => (run.get_activity(context), run.metadata.creation_timestamp),
                (_, Some(experiment)) => (experiment.get_activity(context), experiment.metadata.creation_timestamp),
                // RBAC may deny access to the object, so rely on the Rollout's status.
                _ => (AnalysisActivity::Unbounded("it cannot be seen".into()), None),
            };
        let build_hold = |unbounded_wait| Hold {
            for_analysis: id.kind == ANALYSIS_RUN,
            unbounded_wait,
            ..HoldKind::Timed.to_hold(format!("waiting for {id}"), since)
        };
        match activity {
            AnalysisActivity::Unbounded(wait_reason) => {
                HoldStatus { hold: Some(build_hold(Some(wait_reason))), ..HoldStatus::default() }
            }
            AnalysisActivity::Running(until) if until > context.now => {
                HoldStatus { hold: Some(build_hold(None)), until: Some(until), ..HoldStatus::default() }
            }
            AnalysisActivity::Running(until) => HoldStatus {
                blocking_cause: Some(Reason::Analysis.to_cause(format!("{id} should have moved on by now"))),
                ended_at: Some(until),
                ..HoldStatus::default()
            },
            AnalysisActivity::CannotRun(cause) => {
                HoldStatus { blocking_cause: Some(cause), ended_at: since, ..HoldStatus::default() }
            }
            AnalysisActivity::Idle(ended_at) => HoldStatus { ended_at: ended_at.or(since), ..HoldStatus::default() },
        }
    }
}
