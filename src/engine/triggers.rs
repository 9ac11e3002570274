//! Determines what triggered an attempt.

use super::{
    attempts::{bind_template, update_attempt},
    changes,
    journal::RecordWriter,
    scope::WorkloadScope,
    tracker::WorkloadTracker,
};
use crate::{
    kubernetes::workloads::{Assessment, Report},
    model::{ObjectState, SETTLE_DELAY, Time, Trigger, TriggerExplanation},
};

pub fn explain_unobserved_change() -> TriggerExplanation {
    TriggerExplanation::new(Trigger::Unobserved, "a change that was not seen")
}

fn explain_rollback(revision: &str) -> TriggerExplanation {
    let explanation = TriggerExplanation::new(Trigger::Rollback, format!("rollback to revision {revision}"));
    TriggerExplanation { rollback_to: Some(revision.into()), ..explanation }
}

/// Describes the difference from the previous attempt, if any. Also records changed inputs.
pub fn explain_trigger(
    scope: &WorkloadScope,
    writer: &mut RecordWriter,
    report: &Report,
) -> Option<TriggerExplanation> {
    let ObjectState { private_state, pending_change, is_restart_pending, .. } = &writer.state().object;
    let trigger = if *is_restart_pending { Trigger::Restart } else { Trigger::Change };
    let is_template_unchanged =
        private_state.attempted_digest.is_some() && private_state.attempted_digest == private_state.latest_digest;
    let headline =
        if private_state.attempted_digest == private_state.latest_digest { None } else { pending_change.clone() };
    let matching_revision = writer
        .state()
        .earlier_attempts
        .iter()
        .rfind(|attempt| attempt.template.is_some() && attempt.template == private_state.latest_digest);
    let matching_revision = matching_revision.map(|attempt| attempt.revision.clone());
    let inputs: Vec<_> = changes::record_input_changes(scope, writer, report).iter().map(ToString::to_string).collect();
    Some(match (headline, matching_revision) {
        (Some(_), Some(revision)) => explain_rollback(&revision),
        (Some((_, headline)), None) => TriggerExplanation::new(trigger, headline),
        _ if !inputs.is_empty() => TriggerExplanation::new(Trigger::Change, inputs.join(", ")),
        _ if !is_template_unchanged => explain_unobserved_change(),
        _ => return None,
    })
}

/// Updates the trigger from events that other watches have since delivered. Returns when to re-evaluate.
pub fn resolve_trigger(
    scope: &WorkloadScope,
    tracker: &WorkloadTracker,
    writer: &mut RecordWriter,
    report: &Report,
    assessment: &Assessment,
) -> Option<Time> {
    let attempt = writer.state().attempt.as_ref()?;
    match (attempt.trigger, &assessment.reused_revision) {
        (Trigger::Change | Trigger::Unobserved, Some(revision))
            if attempt.is_open() && assessment.desired_groups().any(|group| group.revision == attempt.revision) =>
        {
            update_attempt(writer, |attempt| attempt.set_explanation(explain_rollback(revision)));
        }
        (Trigger::Pending, _) => {
            let gap = scope.watches.get_freshness(Some(scope.key)).last_gap;
            let due = attempt.started_at.max(gap.ended_at) + SETTLE_DELAY;
            let is_final = scope.now >= due && (report.inputs.is_some() || !attempt.is_open());
            // A change and its reversal can both fall into a long gap.
            let began_in_gap = gap.ended_at >= attempt.started_at && gap.grace_until > gap.ended_at + SETTLE_DELAY;
            let fallback = if began_in_gap {
                explain_unobserved_change()
            } else {
                TriggerExplanation::new(Trigger::NothingChanged, "nothing changed")
            };
            let Some(explanation) = explain_trigger(scope, writer, report).or(is_final.then_some(fallback)) else {
                return (due > scope.now).then_some(due);
            };
            let release_identity = writer.state().object.get_release_identity();
            update_attempt(writer, |attempt| {
                attempt.set_explanation(explanation);
                (attempt.images, attempt.annotations) = release_identity;
            });
            writer
                .update_private_state(|private_state| bind_template(private_state, report, tracker.has_read_template));
        }
        _ => {}
    }
    None
}
