//! The latest incident of a timeline: its trigger, its impact, and the times to detect it and to recover.

use super::table::{Table, cell, cell_or_dash, escape_markdown as escape};
use crate::{
    model::{
        Finding, Record, RecordPayload, Release, ReleaseFailure, Replicas, SETTLE_DELAY, Severity, Time, TimeDelta,
    },
    query::{QueryResponse, Timeline, releases::ReleaseEntry},
};
use std::fmt::Write;

/// Failed releases and findings that overlap in time.
struct Incident<'a> {
    since: Time,
    /// `None` while the incident is ongoing.
    until: Option<Time>,
    releases: Vec<(&'a Release, &'a ReleaseFailure)>,
    findings: Vec<&'a Finding>,
}

impl<'a> Incident<'a> {
    fn find_latest(response: &'a QueryResponse<Timeline>, releases: &'a [ReleaseEntry]) -> Option<Self> {
        let failed = releases.iter().filter_map(|entry| Some((&entry.release, entry.release.failure.as_deref()?)));
        let from_releases =
            failed.filter(|(_, failure)| failure.detected_at <= response.now).map(|(release, failure)| Self {
                since: failure.since,
                until: failure.recovered_at.filter(|time| *time <= response.now),
                releases: vec![(release, failure)],
                findings: Vec::new(),
            });
        let from_findings =
            response.body.findings.iter().filter(|finding| finding.severity > Severity::Info).map(|finding| Self {
                since: finding.since,
                until: finding.ended_at(),
                releases: Vec::new(),
                findings: vec![finding],
            });
        let mut parts: Vec<_> = from_releases.chain(from_findings).collect();
        parts.sort_by_key(|part| part.since);
        parts.into_iter().reduce(|mut merged, part| {
            if merged.until.is_some_and(|until| until + SETTLE_DELAY < part.since) {
                return part;
            }
            merged.until = merged.until.zip(part.until).map(|(a, b)| a.max(b));
            merged.releases.extend(part.releases);
            merged.findings.extend(part.findings);
            merged
        })
    }

    fn get_detection_time(&self) -> Time {
        let from_findings = self.findings.iter().map(|finding| finding.opened_at);
        from_findings.chain(self.releases.iter().map(|(_, failure)| failure.detected_at)).min().unwrap_or(self.since)
    }

    /// A finding about a failure stays open for a while after a good release serves again.
    fn get_recovery_time(&self, now: Time) -> Option<Time> {
        let impact_end_times =
            self.findings.iter().filter(|finding| finding.users_affected).map(|finding| finding.ended_at());
        let from_releases = self.releases.iter().map(|(_, failure)| failure.recovered_at.filter(|time| *time <= now));
        if self.releases.is_empty() {
            self.until
        } else {
            from_releases.chain(impact_end_times).collect::<Option<Vec<_>>>()?.into_iter().max()
        }
    }
}

fn iter_records(timeline: &Timeline) -> impl Iterator<Item = &Record> {
    timeline.sections.iter().flat_map(|section| &section.records).map(|entry| &entry.record)
}

fn render_trigger(latest_incident: &Incident, timeline: &Timeline) -> String {
    let Some((release, _)) = latest_incident.releases.first() else {
        let cause =
            latest_incident.findings.first().map(|finding| format!("{} (blame: {})", finding.cause, finding.blame));
        return format!("No release was to blame. The cause was {}.\n", escape(cause.unwrap_or_default()));
    };
    let manager_clause = release.manager.as_ref().map(|manager| format!(" by {manager}")).unwrap_or_default();
    let mut output = escape(format_args!(
        "Revision {} was shipped{manager_clause} at {} UTC.",
        release.format_name(),
        release.started_at.format("%F %T")
    ));
    let change = iter_records(timeline).find_map(|record| match &record.payload {
        RecordPayload::Change(change) if record.time == release.started_at => Some(change),
        _ => None,
    });
    output += "\n\n";
    match change {
        Some(change) => {
            output.extend(change.fields.iter().map(|field| format!("- {}\n", escape(field))));
            output.extend(
                (change.omitted_field_count > 0).then(|| format!("- and {} more\n", change.omitted_field_count)),
            );
        }
        None => output += &format!("- {}\n", escape(&release.change)),
    }
    output
}

fn render_impact(latest_incident: &Incident, response: &QueryResponse<Timeline>) -> String {
    let until = latest_incident.until.unwrap_or(response.now);
    let counts: Vec<_> = iter_records(&response.body)
        .filter_map(|record| {
            if let RecordPayload::Replicas(replicas) = &record.payload { Some((record.time, replicas)) } else { None }
        })
        .collect();
    let ends = counts.iter().skip(1).map(|(time, _)| *time).chain([until]);
    let spans = counts
        .iter()
        .zip(ends)
        .map(|((from, replicas), to)| (*replicas, to.min(until) - *from.max(&latest_incident.since)));
    let spans: Vec<_> = spans.filter(|(_, duration)| *duration > TimeDelta(0)).collect();
    let total = |predicate: fn(&Replicas) -> bool| {
        spans
            .iter()
            .filter(|(replicas, _)| predicate(replicas))
            .fold(TimeDelta(0), |sum, (_, duration)| sum + *duration)
    };
    let (outage_duration, degraded_duration) = (
        total(|replicas| replicas.serving == 0 && replicas.size > 0),
        total(|replicas| replicas.serving < replicas.size),
    );
    let mut output = String::new();
    if outage_duration > TimeDelta(0) {
        let _ = writeln!(output, "- No pod served for {outage_duration}.");
    }
    if degraded_duration > outage_duration {
        let _ = writeln!(output, "- Fewer pods than wanted served for {degraded_duration} in all.");
    } else if degraded_duration == TimeDelta(0) && !spans.is_empty() {
        output += "- As many pods as wanted served throughout.\n";
    }
    for finding in latest_incident.findings.iter().filter(|finding| finding.users_affected || spans.is_empty()) {
        let _ = writeln!(output, "- {}: {}.", finding.kind, escape(&finding.impact));
    }
    if output.is_empty() { "The pod counts of that time are not on record.\n".into() } else { output }
}

/// Renders the part that follows the first lines of the Summary section.
pub fn render_incident(response: &QueryResponse<Timeline>, releases: &[ReleaseEntry]) -> String {
    let Some(latest_incident) = Incident::find_latest(response, releases) else {
        return "\nNo release failed and no finding opened in this period.\n".into();
    };
    let mut output = format!("\nThe latest incident began at {} UTC.\n\n", latest_incident.since.format("%F %T"));
    for (release, failure) in &latest_incident.releases {
        let _ = writeln!(output, "- Revision {} failed: {}.", escape(release.format_name()), escape(&failure.reason));
    }
    for finding in &latest_incident.findings {
        let _ = writeln!(output, "- {}: {}.", finding.kind, escape(&finding.summary));
    }
    let recovered_at = latest_incident.get_recovery_time(response.now);
    let row = |name: &str, time: Option<Time>| {
        [
            cell(name),
            cell_or_dash(time.map(|time| time.format("%F %T"))),
            time.map_or(cell("not yet"), |time| cell(time - latest_incident.since)),
        ]
    };
    let times = [
        row("First sign", Some(latest_incident.since)),
        row("Detected", Some(latest_incident.get_detection_time())),
        row("Recovered", recovered_at),
    ];
    let times = Table::new(&["", "Time (UTC)", "After the first sign"], times).to_markdown();
    let (trigger_text, impact_text) =
        (render_trigger(&latest_incident, &response.body), render_impact(&latest_incident, response));
    output
        + &format!(
            "\n## Trigger\n\n{trigger_text}\n## Impact\n\n{impact_text}\n## Time to detect and to recover\n\n{times}"
        )
}
