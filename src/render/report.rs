//! A delivery report as text, Markdown and CSV.

use super::{
    table::{Cell, Table, cell, cell_or_dash, escape_markdown},
    text::{BOLD, apply_style},
};
use crate::{
    model::{TimeDelta, text::format_count},
    query::report::{DeliveryMetrics, DeliveryReport, GroupMetrics},
};

impl DeliveryMetrics {
    /// `37.5% (3 failed of 8)`.
    fn format_failure_rate(&self) -> Option<String> {
        let percent = self.change_failure_rate? * 100.0;
        let decimals = usize::from(percent.fract() != 0.0);
        Some(format!("{percent:.decimals$}% ({} failed of {})", self.failed, self.failed + self.good))
    }

    fn build_summary(&self) -> [(&'static str, String); 4] {
        let results =
            [(self.good, "good"), (self.failed, "failed"), (self.replaced, "replaced"), (self.pending, "pending")];
        let results: Vec<_> = results
            .iter()
            .filter(|(number, _)| *number > 0)
            .map(|(number, label)| format!("{number} {label}"))
            .collect();
        let recovery = self
            .median_recovery_seconds
            .zip(self.mean_recovery_seconds)
            .map(|(median, mean)| format!("median {median}, mean {mean}"));
        let unrecovered =
            (self.unrecovered > 0).then(|| format!("{} not recovered from", format_count(self.unrecovered, "failure")));
        let recovery: Vec<_> = recovery.into_iter().chain(unrecovered).collect();
        [
            ("Releases", format!("{}: {}", self.releases, results.join(", "))),
            ("Change failure rate", self.format_failure_rate().unwrap_or("-".into())),
            ("Time to recover", if recovery.is_empty() { "-".into() } else { recovery.join("; ") }),
            ("Time to roll out", self.median_duration_seconds.map_or("-".into(), |median| format!("median {median}"))),
        ]
    }
}

impl DeliveryReport {
    fn format_heading(&self) -> String {
        format!("Releases from {} to {} UTC", self.since.format("%F %T"), self.until.format("%F %T"))
    }

    fn build_tables(&self) -> impl Iterator<Item = (String, Table)> {
        let row = |GroupMetrics { name, metrics }: &GroupMetrics| -> [Cell; 5] {
            [
                cell(name),
                cell(metrics.releases),
                cell_or_dash(metrics.format_failure_rate()),
                cell_or_dash(metrics.median_recovery_seconds),
                cell_or_dash(metrics.median_duration_seconds),
            ]
        };
        let table = |first_header: &str, group_metrics: &[GroupMetrics]| {
            Table::new(
                &[first_header, "Releases", "Change failure rate", "Median recovery", "Median duration"],
                group_metrics.iter().map(row),
            )
        };
        let groups = self.by.as_ref().map(|by| (format!("By {by}"), table(by, &self.groups)));
        groups
            .into_iter()
            .chain([("Worst workloads".into(), table("Workload", &self.worst))])
            .filter(|(_, table)| !table.is_empty())
    }

    pub fn to_text(&self) -> String {
        let mut output = format!("{}\n\n", apply_style(BOLD, self.format_heading()));
        if self.total.releases == 0 {
            return output + "None.\n";
        }
        output.extend(self.total.build_summary().map(|(name, value)| format!("{name:21}{value}\n")));
        output.extend(
            self.build_tables().map(|(title, table)| format!("\n{}\n{}", apply_style(BOLD, title), table.to_text())),
        );
        output
    }

    pub fn to_markdown(&self) -> String {
        let mut output = format!("## {}\n\n", self.format_heading());
        if self.total.releases == 0 {
            return output + "None.\n";
        }
        output.extend(self.total.build_summary().map(|(name, value)| format!("- **{name}:** {value}\n")));
        output.extend(
            self.build_tables()
                .map(|(title, table)| format!("\n### {}\n\n{}", escape_markdown(title), table.to_markdown())),
        );
        output
    }

    /// The total, the groups and the worst workloads, told apart by the first column.
    pub fn to_csv(&self) -> String {
        let row = |scope: &str, name: &str, metrics: &DeliveryMetrics| {
            let times =
                [metrics.median_recovery_seconds, metrics.mean_recovery_seconds, metrics.median_duration_seconds];
            let numbers =
                [metrics.change_failure_rate].into_iter().chain(times.map(|time| time.map(TimeDelta::as_seconds)));
            let numbers = numbers.map(|number| number.map_or(cell(""), cell));
            [cell(scope), cell(name)].into_iter().chain(metrics.counts().map(cell)).chain(numbers).collect::<Vec<_>>()
        };
        let header = [
            "scope",
            "name",
            "releases",
            "good",
            "failed",
            "replaced",
            "pending",
            "unrecovered",
            "change_failure_rate",
            "median_recovery_seconds",
            "mean_recovery_seconds",
            "median_duration_seconds",
        ];
        let groups = self.groups.iter().map(|group| row("group", &group.name, &group.metrics));
        let worst = self.worst.iter().map(|workload| row("worst", &workload.name, &workload.metrics));
        Table::new(&header, [row("total", "", &self.total)].into_iter().chain(groups).chain(worst)).to_csv()
    }
}
