//! Marks the low-information records of a timeline as routine, so that text output can omit them.

use super::TimelineSection;
use crate::model::{
    AttemptEvent, CompactString, FindingEvent, FindingKind, HoldKind, Outcome, PresenceEvent, Reason, Record,
    RecordPayload, SETTLE_DELAY, Time, TimeDelta, Trigger,
};

/// The state needed to distinguish significant records from routine ones.
#[derive(Default)]
struct SignificanceFilter {
    serving: Option<Vec<CompactString>>,
    phase_changed_at: Time,
    findings: Vec<(FindingKind, Reason)>,
}

impl SignificanceFilter {
    fn is_significant(&mut self, record: &Record) -> bool {
        match &record.payload {
            RecordPayload::Replicas(replicas) => {
                let serving: Vec<_> = replicas
                    .revisions
                    .iter()
                    .filter(|count| count.serving > 0)
                    .map(|count| count.revision.clone())
                    .collect();
                self.serving.replace(serving.clone()).is_some_and(|previous| previous != serving)
            }
            RecordPayload::Phase { from, .. } => {
                self.phase_changed_at = record.time;
                from.is_some()
            }
            RecordPayload::Condition { alarming, .. } => *alarming && record.time != self.phase_changed_at,
            RecordPayload::Finding { event, finding } => {
                let finding_identity = (finding.kind, finding.cause.reason);
                let is_new = !self.findings.contains(&finding_identity);
                self.findings.push(finding_identity);
                *event != FindingEvent::Updated || is_new
            }
            RecordPayload::Attempt { event, state, .. } => {
                *event == AttemptEvent::Ended && matches!(state.outcome, Some(Outcome::Failed | Outcome::Aborted))
            }
            RecordPayload::Request { pending, since, .. } => *pending || record.time - *since > SETTLE_DELAY,
            RecordPayload::Hold { hold, ended } => !ended || hold.kind != HoldKind::Timed,
            RecordPayload::Gap { since, until, .. } => until.is_some_and(|until| until - *since >= TimeDelta::secs(1)),
            RecordPayload::Workload { event, .. } => matches!(event, PresenceEvent::Deleted | PresenceEvent::Unwatched),
            RecordPayload::Profile(profile) => profile.muted_until.is_some_and(|until| record.time < until),
            RecordPayload::Link { .. } => !record.inferred,
            RecordPayload::Step { to, .. } => to.is_some(),
            RecordPayload::Weight { from, .. } => from.is_some(),
            RecordPayload::Startup { .. } | RecordPayload::Watching | RecordPayload::Release(_) => false,
            _ => true,
        }
    }
}

pub fn mark_routine(sections: &mut [TimelineSection]) {
    let mut filter = SignificanceFilter::default();
    for section in sections {
        // For a successful initial deployment, the section heading is sufficient.
        let installed_at = section
            .attempt
            .as_ref()
            .filter(|attempt| attempt.trigger == Trigger::Created && attempt.outcome == Some(Outcome::Succeeded))
            .and_then(|attempt| attempt.ended_at);
        let is_part_of_install = |record: &Record| {
            Some(record.time) <= installed_at
                && matches!(
                    record.payload,
                    RecordPayload::Replicas(_)
                        | RecordPayload::Scale(_)
                        | RecordPayload::Link { .. }
                        | RecordPayload::Phase { failed: false, .. }
                )
        };
        section.records.iter_mut().for_each(|entry| {
            entry.routine = !filter.is_significant(&entry.record) || is_part_of_install(&entry.record)
        });
    }
}
