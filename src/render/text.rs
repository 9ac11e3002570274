//! Renders responses for a terminal. Colour codes are always written; the output stream strips them if needed.

use super::{
    fold::{TimelineLine, describe_entry, fold_section, format_section_title, should_show_section},
    table::{Table, cell, cell_or_dash, styled_cell},
};
use crate::{
    model::{
        Attempt, Blame, CompactString, Finding, FindingEvent, PodFault, RecordPayload, Severity, Time, TimeDelta,
        Trigger,
        text::{format_count, to_printable},
    },
    query::{
        FindingList, QueryResponse, Timeline, TimelineEntry, TimelineSection, Verdict, WorkloadList, WorkloadRow,
        rank_incident,
    },
};
use anstyle::{AnsiColor, Style};
use std::fmt::{Display, Write};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
const PLAIN: Style = Style::new();
pub const SUCCESS: Style = AnsiColor::Green.on_default();
pub const IN_PROGRESS: Style = AnsiColor::Cyan.on_default();
const MAX_RESOLVED_SHOWN: usize = 5;

/// Responses, each with its cluster name if several clusters were queried.
pub type ClusterResponses<'a, T> = [(Option<&'a str>, &'a QueryResponse<T>)];

pub fn prefix_with_cluster(cluster: Option<&str>, name: impl Display) -> String {
    cluster.map_or_else(|| name.to_string(), |cluster| format!("{cluster}: {name}"))
}

/// Applies `style` and replaces unprintable characters, so that text from the cluster is safe for a terminal.
pub fn apply_style(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", to_printable(&text.to_string()))
}

pub fn get_severity_style(severity: Severity) -> Style {
    match severity {
        Severity::Critical => AnsiColor::Red.on_default().bold(),
        Severity::Warning => AnsiColor::Yellow.on_default().bold(),
        Severity::Info => AnsiColor::Blue.on_default().bold(),
    }
}

fn get_verdict_style(row: &WorkloadRow) -> Style {
    match (row.severity, row.verdict) {
        (Some(severity), _) => get_severity_style(severity),
        (None, Verdict::Ok) => SUCCESS,
        (None, Verdict::Unhealthy | Verdict::Unknown) => AnsiColor::Yellow.on_default(),
        (None, _) => IN_PROGRESS,
    }
}

/// `for 3m20s`, or the start and end times if the finding has ended.
pub fn format_finding_duration(finding: &Finding, now: Time) -> String {
    let span = match finding.ended_at() {
        Some(ended) => format!(
            "from {} to {}",
            finding.since.format(if now - finding.since < TimeDelta::hours(12) { "%T" } else { "%F %T" }),
            ended.format("%T")
        ),
        None => format!("for {}", now - finding.since),
    };
    let suffixes = [
        (finding.preexisting, " (preexisting)"),
        (finding.is_muted(now), " (muted)"),
        (finding.part_of.is_some(), " (part of a mass failure)"),
    ];
    suffixes.iter().filter(|(applies, _)| *applies).fold(span, |span, (_, suffix)| span + suffix)
}

fn write_field(output: &mut String, name: &str, value: &str) {
    for (index, line) in value.lines().enumerate() {
        let _ = writeln!(
            output,
            "  {} {}",
            apply_style(DIM, format_args!("{:7}", if index == 0 { name } else { "" })),
            to_printable(line)
        );
    }
}

/// Writes the primary finding in full, and one line for each other finding.
pub fn write_incident(output: &mut String, incident_findings: &[Finding], now: Time) {
    let Some((primary_finding, others)) = incident_findings.split_first() else { return };
    let name = primary_finding.kind.name().to_uppercase();
    let heading = match (primary_finding.ended_at(), primary_finding.severity) {
        (Some(_), _) => apply_style(BOLD, format_args!("Was {name}")),
        (None, Severity::Warning) => apply_style(get_severity_style(primary_finding.severity), name),
        (None, severity) => apply_style(get_severity_style(severity), format_args!("{name} ({severity})")),
    };
    let _ = writeln!(
        output,
        "{heading} {}: {}",
        format_finding_duration(primary_finding, now),
        to_printable(&primary_finding.summary)
    );
    write_field(output, "release", &to_printable(&primary_finding.format_release().unwrap_or_default()));
    write_field(output, "cause", &to_printable(&primary_finding.cause.to_string()));
    if primary_finding.blame != Blame::Unknown {
        write_field(output, "blame", &primary_finding.blame.to_string());
    }
    if primary_finding.ended_at().is_none() {
        write_field(output, "impact", &to_printable(&primary_finding.impact));
    }
    if primary_finding.resolved_at.is_none() {
        write_field(output, "next", primary_finding.get_advice_text());
    }
    for other in others {
        let label = if other.ended_at().is_some() && primary_finding.ended_at().is_none() { "earlier" } else { "also" };
        write_field(
            output,
            label,
            &to_printable(&format!("{} {}: {}", other.kind, format_finding_duration(other, now), other.summary)),
        );
    }
}

pub fn render_findings(response: &QueryResponse<FindingList>) -> String {
    render_cluster_findings(&[(None, response)], &[])
}

/// `unreachable_clusters` are the clusters that did not respond.
pub fn render_cluster_findings(
    responses: &ClusterResponses<FindingList>,
    unreachable_clusters: &[CompactString],
) -> String {
    let (mut output, mut incidents) = (String::new(), Vec::new());
    for (cluster, response) in responses {
        let cluster_incidents = response.body.findings.chunk_by(|a, b| a.workload.is_some() && a.key() == b.key());
        incidents.extend(cluster_incidents.map(|incident_findings| (*cluster, incident_findings, response.now)));
    }
    incidents.sort_by_key(|(_, incident_findings, _)| rank_incident(incident_findings));
    for (cluster, incident_findings, now) in incidents {
        let _ = writeln!(
            output,
            "{}",
            apply_style(
                BOLD,
                prefix_with_cluster(
                    cluster,
                    incident_findings[0].key().map_or("Cluster".into(), |key| key.to_string())
                )
            )
        );
        write_incident(&mut output, incident_findings, now);
        output.push('\n');
    }
    let sum = |get_count: fn(&FindingList) -> usize| {
        responses.iter().map(|(_, response)| get_count(&response.body)).sum::<usize>()
    };
    let (open_count, workloads) = (
        sum(|body| body.findings.iter().filter(|finding| finding.resolved_at.is_none()).count()),
        sum(|body| body.workloads),
    );
    let verdict_counts = [
        (sum(|body| body.failed), "left with a failed release"),
        (sum(|body| body.unhealthy), "unhealthy"),
        (sum(|body| body.unknown), "unknown"),
    ]
    .into_iter()
    .filter(|(number, _)| *number > 0);
    let verdict_counts: Vec<_> = verdict_counts
        .map(|(number, label)| format!("{number} {} {label}", if number == 1 { "is" } else { "are" }))
        .collect();
    let stale_clusters: Vec<_> =
        responses.iter().filter_map(|(cluster, response)| response.stale_since.and(*cluster)).collect();
    let caveats = [
        (verdict_counts.join(" and "), ", but ", "; `rollout-audit list` says why"),
        (stale_clusters.join(", "), ". Not seen in full: ", ""),
        (unreachable_clusters.join(", "), ". No answer from: ", ""),
    ];
    let caveats: String = caveats
        .iter()
        .filter(|(items, ..)| !items.is_empty())
        .map(|(items, prefix, suffix)| format!("{prefix}{items}{suffix}"))
        .collect();
    let finding_count_text = match open_count {
        0 => apply_style(if caveats.is_empty() && workloads > 0 { SUCCESS } else { PLAIN }, "No open findings"),
        _ => format_count(open_count, "open finding"),
    };
    let clusters = responses
        .first()
        .and_then(|(cluster, _)| *cluster)
        .map(|_| format!(" of {}", format_count(responses.len(), "cluster")));
    let _ = writeln!(
        output,
        "{finding_count_text} in {}{}{}.",
        format_count(workloads, "workload"),
        clusters.unwrap_or_default(),
        to_printable(&caveats)
    );
    output
}

/// A reason that fits a table column. The `findings` command shows the details.
fn format_reason(row: &WorkloadRow) -> String {
    match (&row.cause, &row.summary) {
        (Some(cause), _) => cause.reason.to_string(),
        (None, summary) => summary.clone().unwrap_or_default(),
    }
}

pub fn render_workloads(response: &QueryResponse<WorkloadList>) -> String {
    render_cluster_workloads(&[(None, response)])
}

pub fn render_cluster_workloads(responses: &ClusterResponses<WorkloadList>) -> String {
    let cells = |&(_, row, now): &(_, &WorkloadRow, Time)| {
        let extra_findings = if row.findings > 1 { format!(" +{}", row.findings - 1) } else { String::new() };
        let suffixes: String = [
            (row.users_affected, " (users affected)"),
            (row.preexisting, " (preexisting)"),
            (row.muted, " (muted)"),
            (row.mute_ignored, " (mute ignored)"),
        ]
        .iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, suffix)| *suffix)
        .collect();

        [
            cell(&row.namespace),
            cell(format_args!("{}/{}", row.kind.name.to_lowercase(), row.name)),
            cell_or_dash(row.phase.as_ref()),
            styled_cell(get_verdict_style(row), format_args!("{}{extra_findings}{suffixes}", row.verdict.name())),
            cell_or_dash(row.since.map(|since| (now - since).max(TimeDelta::secs(1)))),
            cell(row.format_serving_and_desired(|revision, _, _| revision.into())),
            cell_or_dash((!row.serving_summary.is_empty()).then(|| format!("{}/{}", row.serving, row.desired))),
            cell(row.format_serving_and_desired(|_, images, annotations| images.format_with_annotations(annotations))),
            cell(row.step.as_deref().unwrap_or_default()),
            cell(format_reason(row)),
        ]
    };
    let header = ["Namespace", "Name", "Phase", "Verdict", "For", "Revision", "Serving", "Image", "Step", "Why"];
    let mut rows: Vec<_> = responses
        .iter()
        .flat_map(|(cluster, response)| response.body.workloads.iter().map(|row| (*cluster, row, response.now)))
        .collect();
    rows.sort_by(|a, b| a.1.rank().cmp(&b.1.rank()));
    let table = Table::new(&header, rows.iter().map(cells))
        .with_first_column("Cluster", rows.iter().map(|(cluster, ..)| *cluster));
    let mut output = if table.is_empty() { "No workloads.\n".into() } else { table.to_text() };
    for (cluster, response, finding) in responses.iter().flat_map(|(cluster, response)| {
        response.body.cluster_findings.iter().map(move |finding| (*cluster, response, finding))
    }) {
        let _ = writeln!(
            output,
            "\n{} {}: {}",
            apply_style(
                get_severity_style(finding.severity),
                prefix_with_cluster(cluster, finding.kind.name().to_uppercase())
            ),
            format_finding_duration(finding, response.now),
            to_printable(&finding.summary)
        );
    }
    output
}

/// Returns the verdict name and a description, for a workload with no open finding.
pub fn describe_verdict(row: &WorkloadRow, now: Time) -> (String, String) {
    let (revision, since) =
        (row.revision.as_deref().unwrap_or("?"), row.since.map_or(TimeDelta(0), |since| now - since));
    let step = row.step.as_ref().map(|step| format!(", step {step}")).unwrap_or_default();
    let sentence = match row.verdict {
        Verdict::Deleted => format!("gone for {since}"),
        Verdict::OnHold => {
            format!("revision {revision}{step}, for {since}: {}", row.hold.as_deref().unwrap_or_default())
        }
        Verdict::Rolling => format!("revision {revision}{step}, for {since}"),
        Verdict::Ok => String::from("no open findings"),
        Verdict::Unknown => format!("since {} UTC", row.since.unwrap_or(now).format("%F %T")),
        Verdict::Unhealthy => String::from("no rollout is to blame"),
        Verdict::Aborted => format!("revision {revision} was aborted {since} ago; no open findings"),
        verdict => format!("revision {revision} {} {since} ago; no open findings", verdict.name()),
    };
    (
        row.verdict.name().to_uppercase(),
        row.summary.iter().fold(sentence, |sentence, summary| format!("{sentence}; {summary}")),
    )
}

pub fn build_headline(row: &WorkloadRow) -> Vec<String> {
    let phase = row.phase.as_ref().map(|phase| {
        if !row.controller.has_phases { phase.to_string() } else { format!("{} says {phase}", row.controller) }
    });
    let strategy = match row.strategy.as_str() {
        "" => String::new(),
        // The verdict `rolling` means something else.
        "rolling" => "strategy RollingUpdate".into(),
        other => format!("strategy {other}"),
    };
    [strategy, phase.unwrap_or_default(), row.serving_summary.clone()]
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect()
}

pub fn format_record_line(entry: &TimelineEntry, repeats: Option<(usize, Time)>, with_key: bool) -> String {
    let style = match &entry.record.payload {
        RecordPayload::Finding { event: FindingEvent::Opened, finding } => get_severity_style(finding.severity),
        RecordPayload::Finding { event: FindingEvent::Resolved, .. } | RecordPayload::Recovery { .. } => SUCCESS,
        RecordPayload::Change(_) | RecordPayload::Request { pending: true, .. } => BOLD,
        RecordPayload::Phase { failed: true, .. }
        | RecordPayload::Pods(PodFault { count: 1.., .. })
        | RecordPayload::Gap { .. } => AnsiColor::Yellow.on_default(),
        _ => PLAIN,
    };
    let (summary, suffixes) = describe_entry(entry, repeats);
    let key = match &entry.record.key {
        Some(key) if with_key => format!("{key}  "),
        _ => String::new(),
    };
    format!(
        "  {} {}{}{}\n",
        apply_style(
            DIM,
            format_args!("{}  {:10}", entry.record.time.format("%T%.3f"), entry.record.payload.record_type().name())
        ),
        to_printable(&key),
        apply_style(style, summary),
        apply_style(DIM, suffixes)
    )
}

/// The attempt details that follow the revision in a section heading.
/// The first element is the start time, prefixed with `label`.
pub fn describe_attempt(attempt: &Attempt, label: &str) -> Vec<String> {
    let trigger_description = (attempt.trigger != Trigger::Change).then(|| attempt.description.to_string());
    [
        format!("{label} {} UTC", attempt.started_at.format("%F %T")),
        trigger_description.unwrap_or_default(),
        attempt.format_outcome(),
    ]
    .into_iter()
    .filter(|part| !part.is_empty())
    .collect()
}

pub fn render_timeline(response: &QueryResponse<Timeline>, show_all: bool) -> String {
    render_cluster_timeline(None, response, show_all)
}

pub fn render_cluster_timeline(cluster: Option<&str>, response: &QueryResponse<Timeline>, show_all: bool) -> String {
    let Timeline { workload: Some(row), findings: timeline_findings, sections, has_earlier, .. } = &response.body
    else {
        return render_period(&[(cluster, response)]);
    };
    let mut output = format!(
        "{}   {}\n\n",
        apply_style(BOLD, prefix_with_cluster(cluster, row.key())),
        to_printable(&build_headline(row).join("   "))
    );
    let open_count = timeline_findings.iter().filter(|finding| finding.resolved_at.is_none()).count();
    if open_count == 0 {
        let (verdict_name, sentence) = describe_verdict(row, response.now);
        let _ = writeln!(
            output,
            "{}: {}",
            apply_style(get_verdict_style(row).bold(), verdict_name),
            to_printable(&sentence)
        );
    }
    write_incident(
        &mut output,
        &timeline_findings[..if open_count > 0 { open_count } else { timeline_findings.len().min(MAX_RESOLVED_SHOWN) }],
        response.now,
    );
    if *has_earlier {
        let _ =
            writeln!(output, "\n{}", apply_style(DIM, "Earlier attempts are left out; --since or --all shows them."));
    }
    let primary_key = row.key();
    for section in sections.iter().filter(|section| show_all || should_show_section(section, Some(&primary_key))) {
        let lines = fold_section(section, show_all);
        let attempt_details = section.attempt.as_ref().map(|attempt| {
            format!(
                "   {}   {}",
                to_printable(&describe_attempt(attempt, "started").join("   ")),
                apply_style(DIM, format_args!("trace {}", attempt.id))
            )
        });
        if attempt_details.is_some() || !lines.is_empty() {
            let _ = writeln!(
                output,
                "\n{}{}",
                apply_style(BOLD, format_section_title(section, Some(&primary_key))),
                attempt_details.unwrap_or_default()
            );
        }
        let mut day = section.attempt.as_ref().map(|attempt| attempt.started_at.format("%F"));
        for line in lines {
            match line {
                TimelineLine::Skipped(number) => {
                    output += &format!("  {}\n", apply_style(DIM, format_args!("… {number} more; --all shows them")))
                }
                TimelineLine::Record { entry, repeats } => {
                    let entry_day = entry.record.time.format("%F");
                    if day.replace(entry_day.clone()).as_ref() != Some(&entry_day) {
                        let _ = writeln!(output, "  {}", apply_style(DIM, entry_day));
                    }
                    output += &format_record_line(entry, repeats, false);
                }
            }
        }
    }
    output
}

pub fn build_period_table(responses: &ClusterResponses<Timeline>) -> Table {
    let is_shown =
        |section: &TimelineSection| section.attempt.is_some() || section.records.iter().any(|entry| !entry.routine);
    let mut sections: Vec<_> = responses
        .iter()
        .flat_map(|(cluster, response)| response.body.sections.iter().map(|section| (*cluster, section)))
        .collect();
    sections.retain(|(_, section)| is_shown(section) && should_show_section(section, None));
    sections.sort_by_key(|(_, section)| section.get_start_time());
    let rows = sections.iter().map(|(_, section)| {
        let opened = section.records.iter().filter_map(|entry| {
            if let RecordPayload::Finding { event: FindingEvent::Opened, finding } = &entry.record.payload {
                Some(finding.kind.name())
            } else {
                None
            }
        });
        let (revision, outcome, description) = match &section.attempt {
            Some(attempt) => (attempt.format_name(), attempt.format_outcome(), attempt.description.to_string()),
            None => (
                String::new(),
                String::new(),
                section.records.first().map(|entry| entry.summary.clone()).unwrap_or_default(),
            ),
        };
        let workload: String = section.key.as_ref().map_or("cluster".into(), ToString::to_string);
        [
            styled_cell(DIM, section.get_start_time().unwrap_or_default().format("%F %T")),
            styled_cell(BOLD, workload),
            cell(revision),
            cell(outcome),
            styled_cell(get_severity_style(Severity::Warning), opened.collect::<Vec<_>>().join(", ")),
            cell(description),
        ]
    });
    Table::new(&["Started (UTC)", "Workload", "Revision", "Outcome", "Findings", "What"], rows)
        .with_first_column("Cluster", sections.iter().map(|(cluster, _)| *cluster))
}

pub fn render_period(responses: &ClusterResponses<Timeline>) -> String {
    let table = build_period_table(responses);
    if table.is_empty() { "Nothing rolled out in this period; --since widens it.\n".into() } else { table.to_text() }
}
