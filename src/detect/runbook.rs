//! The text behind `explain` and `docs/findings.md`.

use super::{DETECTORS, Detector};
use std::fmt::Write;

pub struct Runbook {
    pub headline: &'static str,
    pub opens_when: &'static str,
    pub impact: &'static str,
    pub remediation: &'static str,
    pub false_positives: &'static str,
}

impl Detector {
    /// Each heading with its text.
    pub fn build_runbook_sections(&self) -> Vec<(&'static str, String)> {
        let Runbook { opens_when, impact, remediation, false_positives, .. } = self.runbook;
        let yields: Vec<_> = self.inhibited_by.iter().map(|kind| format!("`{kind}`")).collect();
        let yields =
            if yields.is_empty() { String::new() } else { format!(" It does not open under {}.", yields.join(" or ")) };
        vec![
            ("Opens when", format!("{opens_when}{yields}")),
            ("Why it matters", impact.into()),
            ("What to do", remediation.into()),
            ("When it is wrong", false_positives.into()),
        ]
    }
}

pub fn render_runbook_page() -> String {
    let mut page = String::from(include_str!("runbook_intro.md"));
    page.push_str("\n| Finding | Severity | Means |\n|---|---|---|\n");
    for Detector { kind, severity, runbook, .. } in DETECTORS {
        let _ = writeln!(page, "| [`{kind}`](#{kind}) | {severity} | {} |", runbook.headline);
    }
    for detector in DETECTORS {
        let _ = writeln!(page, "\n## {}\n\n{}.", detector.kind, detector.runbook.headline);
        for (heading, text) in detector.build_runbook_sections() {
            let _ = writeln!(page, "\n**{heading}.** {text}");
        }
        if !detector.thresholds.is_empty() {
            page.push_str("\n| Setting | Default | Meaning |\n|---|---|---|\n");
        }
        for threshold in detector.thresholds {
            let _ = writeln!(page, "| `{}` | {} | {} |", threshold.name, threshold.default, threshold.help);
        }
    }
    page
}
