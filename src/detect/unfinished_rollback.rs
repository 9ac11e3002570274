//! Keeps one finding open after its condition has ended, until the remaining steps of its rollback are done.
//!
//! The first step of a rollback often ends the symptom: an abort removes the failing pods, and an undo brings back a
//! few good ones. If the finding cleared then, the later steps would disappear with it.

use super::{DetectorView, FindingDescription, Onset, OpenCondition, Signal, rollout_failed};
use crate::{
    kubernetes::workloads::{Action, Stage},
    model::{Blame, Finding, FindingKind, TimeDelta},
};

/// `signals` are those that the detectors gave in this evaluation.
pub fn extend_finding<'a>(
    view: &'a DetectorView<'a>,
    signals: &[(FindingKind, Signal)],
) -> Option<(FindingKind, Signal<'a>)> {
    let candidates = || view.state.findings.iter().filter(|finding| finding.blame == Blame::Release);
    let has_signal = |finding: &Finding| {
        signals.iter().any(|(kind, signal)| (*kind, &signal.subject) == (finding.kind, &finding.subject))
    };
    // These two kinds stay open until the spec is reverted, and have the same steps.
    let is_failed =
        signals.iter().any(|(kind, _)| matches!(kind, FindingKind::RolloutFailed | FindingKind::FailedPromotion));
    if is_failed || candidates().any(has_signal) {
        return None;
    }
    let finding = candidates().min_by_key(|finding| (finding.cleared_at.is_some(), finding.severity))?;
    let remaining_work = describe_remaining_work(view, finding)?;
    let event = if finding.kind == FindingKind::NotServing { "caused an outage" } else { "failed" };
    let describe = move || FindingDescription {
        summary: format!("revision {} {event}, and {remaining_work}", finding.revision.as_deref().unwrap_or_default()),
        cause: finding.cause.clone(),
        impact: view.assess_impact(),
        advice: Blame::Release.to_advice(view.build_rollback_steps()),
    };
    let signal = Signal::new(Onset::At(finding.since), TimeDelta(0), describe).with_subject(finding.subject.clone());
    Some((finding.kind, Signal { open_condition: OpenCondition::KeepOpenOnly, ..signal }))
}

/// `None` if the rollback is complete, or if none has begun.
fn describe_remaining_work(view: &DetectorView, finding: &Finding) -> Option<&'static str> {
    let last_good_release = view.get_baseline().filter(|baseline| baseline.is_observed_serving)?.release;
    let good_groups = view.assessment.groups.iter().filter(|group| group.hash == last_good_release.hash);
    let good_serving_count: u32 = good_groups.map(|group| view.count_serving(group)).sum();
    if view.is_desired_release(&last_good_release) {
        let is_delayed = view.is_rolling() && view.build_step(Action::FinishRollback(&last_good_release)).is_some();
        return is_delayed.then_some("its rollback has not finished");
    }
    let attempt = view.state.attempt.as_ref().filter(|attempt| Some(attempt.id) == finding.attempt)?;
    let has_stopped = view.report.stage == Stage::RolledBack || !view.is_rolling();
    let expiry = attempt.ended_at.unwrap_or(view.context.now).max(finding.opened_at)
        + view.overrides.get_duration(&rollout_failed::FORGET);
    let is_withdrawn = has_stopped && good_serving_count > 0 && good_serving_count == view.replicas.serving;
    (is_withdrawn && !view.assessment.is_reverted && view.context.now < expiry)
        .then_some("was taken out of service but not out of the spec")
}
