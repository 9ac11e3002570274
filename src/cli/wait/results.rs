//! Renders each workload's final `WaitStatus` as text, Markdown or JUnit XML. The JSON output serializes it directly.

use crate::{
    cli::EXIT_FAILURE,
    model::{CompactString, Finding, Images, Labels, Severity, Time, TimeDelta, WorkloadKey, text::to_printable},
    render::{
        table::{Table, cell, cell_or_dash, escape_markdown, styled_cell},
        text::{BOLD, IN_PROGRESS, SUCCESS, apply_style, get_severity_style, write_incident},
    },
};
use quick_xml::{Writer, events::BytesText};
use serde::Serialize;
use std::io;

/// Ordered from best to worst.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum WaitResult {
    Passed,
    /// As a final result, it means that another workload ended the wait.
    #[default]
    Waiting,
    TimedOut,
    Superseded,
    Failed,
}

impl WaitResult {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Passed => 0,
            Self::Failed => EXIT_FAILURE,
            Self::Waiting | Self::TimedOut => 3,
            Self::Superseded => 4,
        }
    }
}

#[derive(Clone, Default, Serialize)]
pub struct WaitStatus {
    /// The workload's display name, or the requested name or selector if no workload matches.
    pub name: String,
    #[serde(flatten)]
    pub key: Option<WorkloadKey>,
    pub result: WaitResult,
    pub revision: Option<CompactString>,
    pub images: Images,
    pub annotations: Labels,
    pub message: String,
    /// The time spent waiting for this workload.
    pub seconds: TimeDelta,
    pub findings: Vec<Finding>,
    #[serde(skip)]
    pub evaluated_at: Time,
}

impl WaitStatus {
    fn render_incident(&self) -> String {
        let mut output = String::new();
        write_incident(&mut output, &self.findings, self.evaluated_at);
        output
    }

    fn render_plain_incident(&self) -> String {
        anstream::adapter::strip_str(&self.render_incident()).to_string()
    }
}

fn build_table(statuses: &[WaitStatus]) -> Table {
    let build_row = |status: &WaitStatus| {
        let style = match status.result {
            WaitResult::Passed => SUCCESS,
            WaitResult::Waiting => IN_PROGRESS,
            _ => get_severity_style(Severity::Critical),
        };
        [
            styled_cell(BOLD, &status.name),
            styled_cell(style, status.result),
            cell_or_dash(status.revision.as_ref()),
            cell(status.images.format_with_annotations(&status.annotations)),
            cell(&status.message),
        ]
    };
    Table::new(&["Workload", "Result", "Revision", "Image", "Detail"], statuses.iter().map(build_row))
}

fn filter_with_findings(statuses: &[WaitStatus]) -> impl Iterator<Item = &WaitStatus> {
    statuses.iter().filter(|status| !status.findings.is_empty())
}

pub fn render_text(statuses: &[WaitStatus]) -> String {
    let incidents = filter_with_findings(statuses)
        .map(|status| format!("{}:\n{}", apply_style(BOLD, &status.name), status.render_incident()));
    match statuses {
        [status] if status.findings.is_empty() => {
            let release_identity = status.images.format_with_annotations(&status.annotations);
            let release_identity =
                if release_identity.is_empty() { release_identity } else { format!(" ({release_identity})") };
            format!(
                "{}{}\n",
                apply_style(BOLD, &status.name),
                to_printable(&format!("{release_identity}: {}", status.message))
            )
        }
        [_] => incidents.collect(),
        _ => incidents.fold(build_table(statuses).to_text(), |output, section| output + "\n" + &section),
    }
}

pub fn render_markdown(statuses: &[WaitStatus], result: WaitResult) -> String {
    let section = |status: &WaitStatus| {
        let lines: String = status.render_plain_incident().lines().map(|line| format!("    {line}\n")).collect();
        format!("\n### {}\n\n{lines}", escape_markdown(&status.name))
    };
    let header = format!("## Rollout: {result}\n\n{}", build_table(statuses).to_markdown());
    filter_with_findings(statuses).map(section).fold(header, |output, section| output + &section)
}

pub fn render_junit(statuses: &[WaitStatus], writer: impl io::Write) -> io::Result<()> {
    let count_results = |predicate: fn(WaitResult) -> bool| {
        statuses.iter().filter(|status| predicate(status.result)).count().to_string()
    };
    let (tests, failures, skipped) = (
        count_results(|_| true),
        count_results(|result| result > WaitResult::Waiting),
        count_results(|result| result == WaitResult::Waiting),
    );
    let time = statuses.iter().map(|status| status.seconds).max().unwrap_or_default().as_seconds().to_string();
    let write_test_case = |xml: &mut Writer<_>, status: &WaitStatus| {
        let (message, time) = (to_printable(&status.message), status.seconds.as_seconds().to_string());
        let attributes = [("classname", "rollout-audit"), ("name", &to_printable(&status.name)), ("time", &time)];
        let written = xml.create_element("testcase").with_attributes(attributes).write_inner_content(|xml| {
            match status.result {
                WaitResult::Passed => xml.create_element("system-out").write_text_content(BytesText::new(&message)),
                WaitResult::Waiting => {
                    xml.create_element("skipped").with_attribute(("message", &*message)).write_empty()
                }
                result => xml
                    .create_element("failure")
                    .with_attributes([("type", &*result.to_string()), ("message", &message)])
                    .write_text_content(BytesText::new(&status.render_plain_incident())),
            }
            .map(drop)
        });
        written.map(drop)
    };
    let suite_attributes = [
        ("name", "rollout-audit wait"),
        ("tests", &tests),
        ("failures", &failures),
        ("skipped", &skipped),
        ("errors", "0"),
        ("time", &time),
    ];
    let mut xml = Writer::new_with_indent(writer, ' ', 2);
    xml.create_element("testsuites").write_inner_content(|xml| {
        let write_test_cases =
            |xml: &mut Writer<_>| statuses.iter().try_for_each(|status| write_test_case(xml, status));
        xml.create_element("testsuite")
            .with_attributes(suite_attributes)
            .write_inner_content(write_test_cases)
            .map(drop)
    })?;
    xml.get_mut().write_all(b"\n")
}
