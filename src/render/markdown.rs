//! A timeline as Markdown: the first draft of a postmortem.

use super::{
    fold::{TimelineLine, describe_entry, fold_section, format_section_title, should_show_section},
    postmortem,
    table::{Table, cell, escape_markdown as escape},
    text::{
        build_headline, build_period_table, describe_attempt, describe_verdict, format_finding_duration,
        prefix_with_cluster,
    },
};
use crate::{
    model::text::to_printable,
    query::{QueryResponse, Timeline, releases::ReleaseEntry},
};
use std::fmt::Write;

/// `releases` are the workload's, oldest first.
pub fn render_timeline(
    cluster: Option<&str>,
    response: &QueryResponse<Timeline>,
    releases: &[ReleaseEntry],
    show_all: bool,
) -> String {
    let (Timeline { workload, findings, sections, .. }, mut output) = (&response.body, String::new());
    let Some(workload) = workload else { return build_period_table(&[(cluster, response)]).to_markdown() };
    let primary_key = workload.key();
    let _ = writeln!(
        output,
        "# {}\n\n## Summary\n\nAs of {} UTC: {}.",
        escape(prefix_with_cluster(cluster, &primary_key)),
        response.now.format("%F %T"),
        escape(build_headline(workload).join(", "))
    );
    if findings.iter().all(|finding| finding.resolved_at.is_some()) {
        let (verdict_name, sentence) = describe_verdict(workload, response.now);
        let _ = writeln!(output, "\n**{verdict_name}**: {}.", escape(sentence));
    }
    response.warnings.iter().for_each(|warning| _ = writeln!(output, "\nNote: {}.", escape(warning)));
    output += &postmortem::render_incident(response, releases);
    if !findings.is_empty() {
        output += "\n## Findings\n";
    }
    for finding in findings {
        let _ = writeln!(
            output,
            "\n**{}** ({}) {}: {}\n",
            finding.kind,
            finding.severity,
            format_finding_duration(finding, response.now),
            escape(&finding.summary)
        );
        finding
            .format_release()
            .into_iter()
            .for_each(|release| _ = writeln!(output, "- Revision: {}", escape(release)));
        let _ = writeln!(
            output,
            "- Cause: {}\n- Blame: {}\n- Impact: {}",
            escape(&finding.cause),
            finding.blame,
            escape(&finding.impact)
        );
        if finding.resolved_at.is_none() {
            let _ = writeln!(output, "- Next step:\n");
            output.extend(finding.get_advice_text().lines().map(|line| format!("      {}\n", to_printable(line))));
        }
    }
    output += "\n## Timeline\n";
    for section in sections.iter().filter(|section| show_all || should_show_section(section, Some(&primary_key))) {
        let _ = writeln!(output, "\n### {}", escape(format_section_title(section, Some(&primary_key))));
        if let Some(attempt) = &section.attempt {
            let attempt_details = escape(describe_attempt(attempt, "Started").join("; "));
            let _ = writeln!(output, "\n{attempt_details}; trace `{}`.", attempt.id);
        }
        let rows = fold_section(section, show_all).into_iter().map(|line| match line {
            TimelineLine::Skipped(number) => {
                [cell("…"), cell(""), cell(format_args!("{number} more; --all shows them"))]
            }
            TimelineLine::Record { entry, repeats } => {
                let (summary, suffixes) = describe_entry(entry, repeats);
                [
                    cell(entry.record.time.format("%F %T%.3f")),
                    cell(entry.record.payload.record_type().name()),
                    cell(summary + &suffixes),
                ]
            }
        });
        let table = Table::new(&["Time (UTC)", "Record", "What happened"], rows);
        if !table.is_empty() {
            let _ = write!(output, "\n{}", table.to_markdown());
        }
    }
    output
}
