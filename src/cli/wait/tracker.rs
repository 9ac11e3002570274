//! Tracks one workload's release until it ends. The success of the previous release never counts.

use super::{
    results::{WaitResult, WaitStatus},
    soak::Soak,
};
use crate::{
    cli::args::{Goal, Wait},
    detect::{FailsWait, get_detector},
    engine::Engine,
    kubernetes::{
        related::pod::Pod,
        workloads::{Assessment, PodGroup, Report, Stage},
    },
    model::{
        Attempt, Blame, CompactString, Finding, FindingKind, HoldKind, HoldState, Outcome, SETTLE_DELAY, Template,
        Time, TimeDelta, WorkloadKey, WorkloadState,
    },
    query::WorkloadRow,
};

pub struct RolloutTracker {
    started_at: Time,
    /// The desired pod template, once it has been observed.
    pub template: Option<Template>,
    /// Set once the rollout has completed.
    soak: Option<Soak>,
    expects_zero_replicas: bool,
    pub status: WaitStatus,
}

/// The state of a workload at time `now`.
struct WorkloadView<'a> {
    row: WorkloadRow,
    state: &'a WorkloadState,
    report: &'a Report<'a>,
    assessment: &'a Assessment<'a>,
    /// The number of pods that have the current template, according to the workload's status.
    updated_count: u32,
    now: Time,
}

type WaitVerdict = (WaitResult, String);

impl WorkloadView<'_> {
    fn format_serving(&self) -> String {
        let serving = self.state.object.replicas.serving;
        match self.assessment.size {
            0 => "scaled to zero".into(),
            size => format!("{}/{size} serving", serving.min(size)),
        }
    }

    /// The findings that fail the release. Each detector's `fails_wait` says whether those older than `attempt` count.
    fn find_failing_findings(&self, attempt: Option<&Attempt>) -> Vec<Finding> {
        let predates_attempt =
            |finding: &Finding| self.state.attempt.as_ref().is_some_and(|attempt| finding.since < attempt.started_at);
        let fails_release = |finding: &&Finding| match get_detector(finding.kind).fails_wait {
            FailsWait::Never => false,
            FailsWait::Always => true,
            FailsWait::UnlessPreexisting => attempt.is_some() && !predates_attempt(finding),
            FailsWait::OfDesiredRevision => {
                attempt.is_some() && self.assessment.desired_groups().any(|group| group.revision == finding.subject)
            }
            FailsWait::OfCurrentAttempt => attempt.is_some_and(|attempt| finding.attempt == Some(attempt.id)),
        };
        self.state.findings.iter().filter(fails_release).cloned().collect()
    }

    fn format_outcome(&self, attempt: &Attempt) -> String {
        let ago = (self.now - attempt.ended_at.unwrap_or(self.now)).max(TimeDelta::secs(1));
        let outcome_text = match attempt.outcome {
            Some(Outcome::Succeeded) if attempt.preexisting => "is rolled out".into(),
            Some(outcome) if attempt.preexisting => format!("{outcome} {ago} ago"),
            _ => attempt.format_outcome(),
        };
        attempt.cause.iter().fold(format!("revision {} {outcome_text}", attempt.revision), |message, cause| {
            format!("{message}: {cause}")
        })
    }

    fn format_progress(&self, attempt: &Attempt) -> String {
        let Self { row, assessment, .. } = self;
        let parts = [
            row.phase.as_ref().map(CompactString::to_string),
            row.step.as_ref().map(|step| format!("step {step}")),
            row.hold.as_ref().map(CompactString::to_string),
            Some(format!("{} of {} new pods available", assessment.available, assessment.size)),
            self.state.object.faults.first().map(|fault| fault.cause.reason.to_string()),
        ];
        format!("revision {}: {}", attempt.revision, parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

impl RolloutTracker {
    pub fn new(status: WaitStatus, now: Time, expects_zero_replicas: bool) -> Self {
        Self { started_at: now, template: None, soak: None, expects_zero_replicas, status }
    }

    /// Updates `status`. `Passed` is replaced only by a result worse than `Waiting`.
    pub fn set_verdict(&mut self, (result, message): WaitVerdict, now: Time) {
        if self.status.result != WaitResult::Passed || result > WaitResult::Waiting {
            (self.status.result, self.status.message, self.status.seconds) = (result, message, now - self.started_at);
            self.status.evaluated_at = now;
        }
    }

    pub fn evaluate(&mut self, engine: &mut Engine, key: &WorkloadKey, args: &Wait) {
        let (state, now) = (engine.projection().workloads[key].clone(), engine.now());
        let controller_down = engine
            .projection()
            .cluster
            .cluster_scope
            .get_finding(FindingKind::ControllerDown, key.controller().slug)
            .cloned();
        let row = WorkloadRow::new(key, &state, &engine.projection().cluster, now);
        if engine.is_stale(key) {
            let reason: String = engine
                .projection()
                .cluster
                .find_workload_outage(key)
                .iter()
                .map(|(outage, _)| outage.reason.as_str())
                .collect();
            return self.set_verdict((WaitResult::Waiting, reason), now);
        }
        let updated_count = engine.workload(key).map_or(0, |workload| workload.counts().updated);
        let verdict = engine.inspect_workload(key, |report, assessment| {
            self.compute_verdict(
                &WorkloadView { row, state: &state, report, assessment, updated_count, now },
                controller_down,
                args,
            )
        });
        let verdict = verdict.unwrap_or((WaitResult::Waiting, "the workload is not observed".into()));
        // A soak passes if no failure event arrives, which also holds on a dead connection, so confirm the watches.
        let soak_end =
            self.soak.as_ref().map(|soak| soak.stable_since + args.soak).filter(|_| verdict.0 == WaitResult::Passed);
        if soak_end.is_none_or(|soak_end| engine.confirm_delivery(key, soak_end)) {
            self.set_verdict(verdict, now);
        }
    }

    fn compute_verdict(&mut self, view: &WorkloadView, controller_down: Option<Finding>, args: &Wait) -> WaitVerdict {
        let WorkloadView { state, report, assessment, now, .. } = *view;
        // A polling controller keeps reporting the previous failure until it next reconciles the spec.
        let is_stale = |attempt: &&Attempt| {
            attempt.preexisting
                && report.stage.is_failed()
                && now < self.started_at + assessment.poll_interval + assessment.poll_interval
        };
        let observed =
            report.stage != Stage::Unobserved && assessment.unobserved_request.is_none() && !assessment.change_queued;
        let attempt = state.attempt.as_ref().filter(|attempt| observed && !is_stale(attempt));
        (self.status.images, self.status.annotations) = state.object.get_release_identity();
        self.status.revision = attempt.filter(|_| !assessment.is_reverted).map(|attempt| attempt.revision.clone());
        // This process has just started watching, so the `preexisting` flag is meaningless; clear it.
        let failing_findings = view
            .find_failing_findings(attempt)
            .into_iter()
            .chain(controller_down)
            .map(|finding| Finding { preexisting: false, ..finding });
        let failing_findings: Vec<_> = failing_findings.collect();

        let hold = state.object.hold.as_ref().filter(|_| observed);
        let satisfies_goal = |hold: &&HoldState| {
            let as_designed =
                hold.kind == HoldKind::ByDesign && assessment.available > 0 && report.strategy != "on-delete";
            as_designed || (args.until == Goal::Paused && hold.kind != HoldKind::Timed)
        };
        // Pod events can arrive after the workload's event.
        let has_pods = assessment.available >= assessment.size && state.object.replicas.serving >= assessment.size;
        let is_serving = assessment.size == 0 || state.object.replicas.serving > 0;
        // While the spec is paused, the controller observes a new template without starting a pod of it.
        let is_paused_without_pods = report.paused && (view.updated_count == 0 || assessment.available == 0);
        let is_done = |attempt: &&Attempt| {
            attempt.outcome == Some(Outcome::Succeeded)
                && report.stage == Stage::Done
                && assessment.mismatch.is_none()
                && is_serving
                && (has_pods || now > attempt.ended_at.unwrap_or(now).max(self.started_at) + SETTLE_DELAY)
        };
        let success_message = match attempt {
            _ if is_paused_without_pods => None,
            Some(attempt) if attempt.preexisting && assessment.is_reverted && is_serving => {
                Some("it is the release that already serves".into())
            }
            _ if failing_findings
                .iter()
                .any(|finding| finding.ended_at().is_none() && finding.blame == Blame::Release) =>
            {
                None
            }
            _ => attempt
                .filter(is_done)
                .map(|attempt| view.format_outcome(attempt))
                .or(hold.filter(satisfies_goal).map(|hold| hold.reason.to_string())),
        };
        let has_failed = |attempt: &Attempt| {
            let has_settled = now - attempt.ended_at.unwrap_or(now) > SETTLE_DELAY + SETTLE_DELAY;
            report.stage.is_failed()
                && (attempt.outcome == Some(Outcome::Aborted)
                    || (attempt.outcome == Some(Outcome::Failed) && has_settled))
        };
        match (success_message, attempt) {
            (None, _) if !failing_findings.is_empty() => {
                let message = format!("{}: {}", failing_findings[0].kind, failing_findings[0].cause);
                self.status.findings = failing_findings;
                (WaitResult::Failed, message)
            }
            (success_message, _) if self.soak.is_some() || (success_message.is_some() && args.soak > TimeDelta(0)) => {
                self.soak(view, success_message, args.soak)
            }
            (Some(success_message), _) => (WaitResult::Passed, format!("{success_message}; {}", view.format_serving())),
            (None, Some(attempt)) if has_failed(attempt) => (WaitResult::Failed, view.format_outcome(attempt)),
            (None, Some(attempt)) => (WaitResult::Waiting, view.format_progress(attempt)),
            (None, None) => (WaitResult::Waiting, format!("{} has not observed the change yet", view.row.controller)),
        }
    }

    /// `success_message` is `None` while the workload no longer meets the success condition.
    fn soak(&mut self, view: &WorkloadView, success_message: Option<String>, duration: TimeDelta) -> WaitVerdict {
        let (now, pods) = (view.now, || view.assessment.desired_groups().flat_map(PodGroup::live_pods));
        if view.assessment.size == 0 && !self.expects_zero_replicas {
            return (WaitResult::Failed, "it is scaled to zero, so no pod can show that the release stays up".into());
        }
        let soak = self.soak.get_or_insert_with(|| Soak::start(view.assessment, now));
        if let Err(failure) = soak.observe(view.assessment, &view.state.object.replicas, now) {
            return (WaitResult::Failed, format!("it rolled out, but {failure}"));
        }
        match (success_message, view.state.attempt.as_ref()) {
            (Some(success_message), _) if now - soak.stable_since >= duration && pods().all(Pod::is_ready) => (
                WaitResult::Passed,
                format!("{success_message}, and stayed up for {duration}; {}", view.format_serving()),
            ),
            (None, Some(attempt))
                if view.report.stage.is_failed()
                    && !attempt.is_open()
                    && attempt.outcome != Some(Outcome::Succeeded) =>
            {
                (WaitResult::Failed, view.format_outcome(attempt))
            }
            _ => (
                WaitResult::Waiting,
                format!(
                    "soaking for {duration}: {} of {} pods ready",
                    pods().filter(|pod| pod.is_ready()).count(),
                    pods().count()
                ),
            ),
        }
    }
}
