//! Shortens a timeline section: omits routine records and folds repeats into one line.

use crate::{
    model::{Attempt, Outcome, RecordPayload, Time, TimeDelta, Trigger, WorkloadKey, text},
    query::{TimelineEntry, TimelineSection},
};
use std::collections::HashMap;

const MIN_REPEATS_TO_FOLD: usize = 3;
/// A longer section keeps this many lines at each end, and its findings.
const EDGE_LINES: usize = 18;

pub enum TimelineLine<'a> {
    Record { entry: &'a TimelineEntry, repeats: Option<(usize, Time)> },
    Skipped(usize),
}

/// Records with the same key are repeats, unless a step, change or request record lies between them.
fn get_repeat_key(entry: &TimelineEntry) -> Option<String> {
    match &entry.record.payload {
        RecordPayload::Phase { from, to, .. } => Some(format!("{from:?} {to}")),
        RecordPayload::Pods(fault) => Some(format!("{} {} {}", fault.revision, fault.cause.reason, fault.count > 0)),
        RecordPayload::Replicas(replicas) => {
            Some(replicas.revisions.iter().map(|count| format!("{} {} ", count.revision, count.serving > 0)).collect())
        }
        RecordPayload::Condition { .. }
        | RecordPayload::Scale(_)
        | RecordPayload::Event { .. }
        | RecordPayload::Controller { .. } => Some(entry.summary.clone()),
        _ => None,
    }
}

pub fn fold_section(section: &TimelineSection, show_all: bool) -> Vec<TimelineLine<'_>> {
    if show_all {
        return section.records.iter().map(|entry| TimelineLine::Record { entry, repeats: None }).collect();
    }
    let significant: Vec<_> = section.records.iter().filter(|entry| !entry.routine).collect();
    let mut lines = Vec::new();
    for run in significant.split_inclusive(|entry| {
        matches!(
            entry.record.payload,
            RecordPayload::Step { .. } | RecordPayload::Change(_) | RecordPayload::Request { .. }
        )
    }) {
        let (repeat_keys, mut repeats): (Vec<_>, HashMap<_, (usize, Time, bool)>) =
            (run.iter().map(|entry| get_repeat_key(entry)).collect(), HashMap::new());
        for (entry, repeat_key) in
            run.iter().zip(&repeat_keys).filter_map(|(entry, repeat_key)| Some((entry, repeat_key.as_ref()?)))
        {
            let (count, last, _) = repeats.entry(repeat_key).or_default();
            (*count, *last) = (*count + 1, entry.record.time);
        }
        for (entry, repeat_key) in run.iter().zip(&repeat_keys) {
            match repeat_key
                .as_ref()
                .and_then(|repeat_key| repeats.get_mut(repeat_key))
                .filter(|(count, ..)| *count >= MIN_REPEATS_TO_FOLD)
            {
                Some((.., true)) => {}
                Some((count, last, is_shown)) => {
                    *is_shown = true;
                    lines.push(TimelineLine::Record { entry, repeats: Some((*count, *last)) });
                }
                None => lines.push(TimelineLine::Record { entry, repeats: None }),
            }
        }
    }
    elide_middle(lines)
}

fn elide_middle(lines: Vec<TimelineLine>) -> Vec<TimelineLine> {
    let (total, mut kept_lines) = (lines.len(), Vec::new());
    for (index, line) in lines.into_iter().enumerate() {
        let is_finding = matches!(&line, TimelineLine::Record { entry, .. } if matches!(entry.record.payload, RecordPayload::Finding { .. }));
        match kept_lines.last_mut() {
            _ if total <= 2 * EDGE_LINES + 8 || index < EDGE_LINES || index + EDGE_LINES >= total || is_finding => {
                kept_lines.push(line)
            }
            Some(TimelineLine::Skipped(count)) => *count += 1,
            _ => kept_lines.push(TimelineLine::Skipped(1)),
        }
    }
    kept_lines
}

/// Hides the section of a Deployment that was adopted within a minute of its creation.
pub fn should_show_section(section: &TimelineSection, primary_key: Option<&WorkloadKey>) -> bool {
    let is_adopted = |attempt: &Attempt| {
        attempt.trigger == Trigger::Created
            && section.records.iter().all(|entry| entry.record.time - attempt.started_at < TimeDelta::mins(1))
    };
    section.key.as_ref() == primary_key
        || (primary_key.is_none()
            && section.attempt.as_ref().is_some_and(|attempt| attempt.outcome != Some(Outcome::Superseded)))
        || !section.attempt.as_ref().is_some_and(is_adopted)
}

/// `Revision 2`, followed by the object's name if its key is not `primary_key`.
pub fn format_section_title(section: &TimelineSection, primary_key: Option<&WorkloadKey>) -> String {
    match (&section.attempt, section.key.as_ref().filter(|key| Some(*key) != primary_key)) {
        (Some(attempt), Some(key)) => format!("Revision {} of {}", attempt.format_name(), key.workload),
        (Some(attempt), None) => format!("Revision {}", attempt.format_name()),
        (None, _) => "Earlier".into(),
    }
}

/// Returns the summary, and a suffix with the repeat count and whether the record was inferred.
pub fn describe_entry(entry: &TimelineEntry, repeats: Option<(usize, Time)>) -> (String, String) {
    let repeated = repeats.map(|(count, last)| {
        format!(
            "  ×{count} until {}",
            last.format(if last - entry.record.time < TimeDelta::hours(12) { "%T" } else { "%F %T" })
        )
    });
    let inferred = if entry.record.inferred && entry.record.attempt.is_some() { "  (inferred)" } else { "" };
    (text::to_printable(&entry.summary).into_owned(), format!("{}{inferred}", repeated.unwrap_or_default()))
}
