//! The list of releases as a table.

use super::{
    table::{Table, cell, cell_or_dash, styled_cell},
    text::{BOLD, DIM, IN_PROGRESS, SUCCESS, get_severity_style},
};
use crate::{
    model::{Images, ReleaseResult, Severity, TimeDelta},
    query::releases::ReleaseEntry,
};

pub fn build_release_table(releases: &[ReleaseEntry]) -> Table {
    let row = |ReleaseEntry { key, release, .. }: &ReleaseEntry| {
        let style = match release.result {
            ReleaseResult::Good => SUCCESS,
            ReleaseResult::Failed => get_severity_style(Severity::Warning),
            _ => IN_PROGRESS,
        };
        let recovery =
            release.recovery_duration().map_or("not recovered".into(), |time| format!("recovered in {time}"));
        let failure = release.failure.as_ref().map(|failure| format!("{}; {recovery}", failure.reason));
        [
            styled_cell(DIM, release.started_at.format("%F %T")),
            styled_cell(BOLD, key),
            cell_or_dash(Some(&release.revision).filter(|revision| !revision.is_empty())),
            cell(release.images.format_with_annotations(&release.annotations)),
            cell_or_dash(release.manager.as_ref()),
            styled_cell(style, release.result),
            cell_or_dash(release.duration()),
            cell(failure.unwrap_or_default()),
        ]
    };
    Table::new(
        &["Started (UTC)", "Workload", "Revision", "Image", "By", "Result", "Took", "Why"],
        releases.iter().map(row),
    )
}

/// One value in each cell, and times in seconds.
pub fn build_release_spreadsheet(releases: &[ReleaseEntry]) -> Table {
    let row = |ReleaseEntry { key, release, .. }: &ReleaseEntry| {
        let seconds = |time: Option<TimeDelta>| time.map(|time| time.as_seconds().to_string()).unwrap_or_default();
        let cells = [
            release.started_at.to_string(),
            key.namespace.to_string(),
            key.workload.kind.to_string(),
            key.workload.name.to_string(),
            release.revision.to_string(),
            release.images.to_string(),
            Images::default().format_with_annotations(&release.annotations),
            release.manager.as_deref().unwrap_or_default().into(),
            release.result.to_string(),
            seconds(release.duration()),
            seconds(release.recovery_duration()),
            release.failure.as_ref().map(|failure| failure.reason.clone()).unwrap_or_default(),
        ];
        cells.map(cell)
    };
    let header = [
        "started_at",
        "namespace",
        "kind",
        "workload",
        "revision",
        "images",
        "annotations",
        "manager",
        "result",
        "duration_seconds",
        "recovery_seconds",
        "reason",
    ];
    Table::new(&header, releases.iter().map(row))
}
