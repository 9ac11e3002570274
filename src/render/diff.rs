//! The comparison of two revisions as text.

use super::{
    table::{Table, cell_or_dash, styled_cell},
    text::{BOLD, DIM, apply_style},
};
use crate::{
    model::{
        Cause,
        text::{format_count, to_printable},
    },
    query::diff::{RevisionDiff, RevisionSummary},
};
use std::collections::BTreeSet;

impl RevisionDiff {
    pub fn to_text(&self) -> String {
        let summaries = [&self.from, &self.to];
        let [from, to] = summaries.map(|summary| {
            if summary.revision.is_empty() {
                "the present spec".into()
            } else {
                format!("revision {}", summary.revision)
            }
        });
        let mut output = format!("{}   {}\n\n", apply_style(BOLD, &self.key), to_printable(&format!("{from} → {to}")));
        output += &format!("{}\n", apply_style(BOLD, format_count(self.changes.len(), "change")));
        output.extend(self.changes.iter().map(|change| format!("  {}\n", to_printable(&change.to_string()))));
        let row = |name: &str, value: &dyn Fn(&RevisionSummary) -> Option<String>| {
            let values = summaries.map(value);
            values
                .iter()
                .any(Option::is_some)
                .then(|| [styled_cell(DIM, name)].into_iter().chain(values.map(cell_or_dash)).collect::<Vec<_>>())
        };
        let metrics: BTreeSet<_> =
            summaries.iter().flat_map(|summary| summary.analysis.iter().map(|(name, _)| name)).collect();
        let rows = [
            row("image", &|summary| Some(summary.images.format_with_annotations(&summary.annotations))),
            row("started", &|summary| Some(format!("{} UTC", summary.started_at.format("%F %T")))),
            row("result", &|summary| summary.result.map(|result| result.to_string())),
            row("start-up", &|summary| summary.startup_seconds.map(|time| time.to_string())),
            row("restarts", &|summary| summary.restarts.map(|number| number.to_string())),
            row("OOM kills", &|summary| summary.oom_kills.map(|number| number.to_string())),
            row("fault", &|summary| summary.fault.as_ref().map(Cause::to_string)),
        ];
        let metric_rows = metrics
            .iter()
            .map(|name| row(&format!("metric {name}"), &|summary| summary.analysis.get(name).map(String::from)));

        output + "\n" + &Table::new(&["", &from, &to], rows.into_iter().chain(metric_rows).flatten()).to_text()
    }
}
