//! Releases and earlier states, from stores that are old, large or damaged.

use crate::{archive::*, support::store::*, support::*};
use rollout_audit::{
    model::{Record, Time, TimeDelta},
    pipeline::replay,
    projection::StateProjection,
    query::{ReportRequest, Snapshot, WorkloadsRequest},
    source::InputFile,
    store::{Log, Retention},
};
use serde_json::{Value, json};
use std::{fs, path::Path};

fn list_releases(dir: &Path) -> Vec<Value> {
    run(build_audit_command().args(["releases", "-o", "json", "--data-dir"]).arg(dir)).parse_json_array()
}

#[test]
fn a_store_of_format_1_gives_the_releases_of_its_past() {
    let (old, copy) = (unpack_fixture(1), tempfile::tempdir().unwrap());
    // Both fixtures were made from the same recordings.
    let summarize_release = |release: &Value| {
        json!(["workload", "started_at", "revision", "images", "result"].map(|field| &release[field]))
    };
    let (read_only, current_releases) = (list_releases(old.path()), list_releases(unpack_fixture(2).path()));
    assert!(current_releases.iter().filter(|release| release["result"] == "failed").count() >= 3);
    assert_eq!(
        Vec::from_iter(read_only.iter().map(summarize_release)),
        Vec::from_iter(current_releases.iter().map(summarize_release))
    );

    import_store(export_store(old.path()), copy.path()).assert_success();
    assert_eq!(list_releases(copy.path()), read_only);

    // The second iteration simulates a migration that was interrupted before its last step.
    for _ in 0..2 {
        fs::write(old.path().join("format"), "rollout-audit store format 1\n").unwrap();
        open_disk_pipeline(old.path(), UNLIMITED_RETENTION).log.close(None);
        assert_eq!(fs::read_to_string(old.path().join("format")).unwrap(), "rollout-audit store format 2\n");
        assert_eq!(list_releases(old.path()), read_only);
    }
}

/// Writes nine releases per day, each day in its own namespace. Returns a time in each day's second failed release.
pub fn write_days(dir: &Path, days: i64, retention: Retention) -> Vec<Time> {
    let (InputFile::Recording(lines), pipeline) =
        (InputFile::open(get_recording_path("deployment-nine-releases").as_ref()).unwrap(), create_memory_pipeline())
    else {
        panic!("no recording")
    };
    replay(&pipeline, lines, None).unwrap();
    let template_lines: Vec<_> =
        pipeline.log.records_after(0).map(|record| serde_json::to_string(&record).unwrap()).collect();
    let (log, mut projection, first_timestamp) = (
        Log::open(dir, retention).unwrap().log,
        StateProjection::default(),
        "2027-01-04T18:49:00Z".parse::<Time>().unwrap(),
    );
    let timestamps: Vec<_> = (0..days).map(|day| first_timestamp + TimeDelta::hours(48 * day)).collect();
    for (day, timestamp) in timestamps.iter().enumerate() {
        for line in &template_lines {
            let line = line.replace("2027-01-04", &timestamp.format("%F")).replace("weekly", &format!("day-{day}"));
            let record: Record = serde_json::from_str(&line).unwrap();
            projection.apply(&record);
            log.append(&record);
            log.checkpoint_if_due(&projection);
        }
        log.sync();
    }
    log.close(Some(&projection));
    timestamps
}

pub fn open_snapshot(dir: &Path) -> Snapshot {
    let opened = Log::open_read_only(dir).unwrap();
    Snapshot::new(opened.projection, opened.log, opened.last_heartbeat.unwrap(), String::new())
}

#[test]
fn the_index_and_the_saved_states_change_no_response() {
    let dir = tempfile::tempdir().unwrap();
    let timestamps = write_days(dir.path(), 80, UNLIMITED_RETENTION);
    let run_queries = || {
        let snapshot = open_snapshot(dir.path());
        let list = |at: &Time| {
            snapshot
                .list_workloads(&WorkloadsRequest { at: Some(at.to_string()), ..Default::default() })
                .unwrap()
                .body
                .workloads
        };
        let report = |since: Time| {
            snapshot
                .build_report(&ReportRequest { since: Some(since.to_string()), ..Default::default() })
                .unwrap()
                .body
                .total
        };
        json!([
            report(Time(0)),
            report(timestamps[20]),
            list(&timestamps[0]),
            list(&timestamps[41]),
            list(&timestamps[79])
        ])
    };
    let baseline = run_queries();
    assert_eq!(
        json!([baseline[0]["releases"], baseline[0]["failed"], baseline[1]["releases"]]),
        json!([720, 240, 59 * 9 + 4])
    );
    assert_eq!(json!([baseline[3][0]["namespace"], baseline[3][0]["verdict"]]), json!(["day-41", "rolling"]));

    for directory in ["releases", "states"].map(|name| dir.path().join(name)) {
        assert!(list_files(&directory).len() >= 2);
        list_files(&directory).iter().step_by(2).for_each(|file| fs::write(directory.join(file), "damaged").unwrap());
        assert_eq!(run_queries(), baseline);
        fs::remove_dir_all(directory).unwrap();
        assert_eq!(run_queries(), baseline);
    }
}

#[test]
fn a_time_before_retention_is_rejected_and_a_later_one_includes_older_workloads() {
    let dir = tempfile::tempdir().unwrap();
    let timestamps =
        write_days(dir.path(), 30, Retention { max_age: TimeDelta::hours(20 * 24), ..Retention::default() });
    let snapshot = open_snapshot(dir.path());
    let list = |at: Time| {
        snapshot
            .list_workloads(&WorkloadsRequest { at: Some(at.to_string()), ..Default::default() })
            .map(|response| response.body.workloads.len())
    };
    assert!(list(timestamps[2]).unwrap_err().to_string().contains("the history begins at"));
    assert_eq!(list(timestamps[25]).unwrap(), 26);
    assert!(list_files(&dir.path().join("states")).len() < 20);
}
