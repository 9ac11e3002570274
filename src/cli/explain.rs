//! `explain`: prints the runbook of a finding kind.

use super::print;
use crate::{
    config::DetectorOverrides,
    detect::{DETECTORS, get_detector},
    render::text::{BOLD, DIM, apply_style},
};
use anyhow::Result;

pub fn run(kind: Option<&str>) -> Result<()> {
    let Some(kind) = kind else {
        let format_line = |detector: &&crate::detect::Detector| {
            format!(
                "{}  {}  {}\n",
                apply_style(BOLD, format_args!("{:20}", detector.kind.name())),
                apply_style(DIM, format_args!("{:8}", detector.severity.to_string())),
                detector.runbook.headline
            )
        };
        return print(&DETECTORS.iter().map(format_line).collect::<String>());
    };
    // `kind` may also be an alert name, or a finding kind in upper case.
    let alert_kind = DETECTORS.iter().find(|detector| detector.kind.alert_name() == kind).map(|detector| detector.kind);
    let detector = get_detector(
        alert_kind
            .map_or_else(|| DetectorOverrides::parse_kind(&kind.to_lowercase()), Ok)
            .map_err(anyhow::Error::msg)?,
    );
    let mut output =
        format!("{} ({}): {}.\n", apply_style(BOLD, detector.kind), detector.severity, detector.runbook.headline);
    for (heading, text) in detector.build_runbook_sections() {
        output += &format!(
            "\n{}\n{}\n",
            apply_style(BOLD, heading),
            textwrap::fill(&text, textwrap::Options::new(100).initial_indent("  ").subsequent_indent("  "))
        );
    }
    output += &format!(
        "\n{}\n",
        apply_style(
            BOLD,
            format_args!(
                "Settings, under findings.{0} in the config file or as annotations rollout-audit/{0}.NAME",
                detector.kind
            )
        )
    );
    let common_settings = [
        ("enabled", "true".to_owned(), "Whether it is checked"),
        ("severity", detector.severity.to_string(), "info, warning or critical"),
    ];
    for (name, default, help) in detector
        .thresholds
        .iter()
        .map(|threshold| (threshold.name, threshold.default.to_string(), threshold.help))
        .chain(common_settings)
    {
        output += &format!("  {name:12} {default:9} {help}\n");
    }
    print(&output)
}
