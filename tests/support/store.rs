//! Stores, pipelines and seeded random generators, for tests that use the library directly.

use super::*;
use rollout_audit::{
    engine::Engine,
    kubernetes::workloads::builtin::DEPLOYMENT,
    model::{Kind, Record, RecordPayload, Time, TimeDelta, stable_hash},
    pipeline::Pipeline,
    projection::StateProjection,
    source::Watch,
    store::{Log, Retention},
};
use serde_json::Value;
use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

pub fn get_env_number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// The same `case` and `TEST_SEED` give the same random sequence.
pub fn create_seeded_rng(case: u64) -> fastrand::Rng {
    fastrand::Rng::with_seed(stable_hash(&[&get_env_number("TEST_SEED", 1).to_string(), &case.to_string()]) as u64)
}

pub fn read_recording_events(recording: &str) -> Vec<Value> {
    read_recording_text(recording).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn parse_object_kind(object: &Value) -> Option<Kind> {
    Kind::from_api_type(object["apiVersion"].as_str()?, object["kind"].as_str()?).filter(|kind| *kind != Kind::JOB)
}

pub fn parse_event_time(event: &Value) -> Time {
    event["time"].as_str().unwrap().parse().unwrap()
}

pub fn create_memory_pipeline() -> Pipeline {
    Pipeline::new(
        Engine::new(Arc::default(), Watch::for_namespaces(&[]), StateProjection::default(), None),
        Log::in_memory(),
        "test".into(),
    )
}

/// Opens the store in `dir` as the daemon does, and asserts that it is not damaged.
pub fn open_disk_pipeline(dir: &Path, retention: Retention) -> Pipeline {
    let opened = Log::open(dir, retention).unwrap();
    assert_eq!(opened.damage_warnings, [""; 0]);
    rollout_audit::kubernetes::redaction::RedactionPolicy::new(opened.digest_key, &[]).activate();
    Pipeline::new(
        Engine::new(Arc::default(), Watch::for_namespaces(&[]), opened.projection, opened.last_heartbeat),
        opened.log,
        "test".into(),
    )
}

pub fn read_stored_records(dir: &Path) -> Vec<Record> {
    Log::open_read_only(dir).unwrap().log.records_after(0).collect()
}

/// Relative to `dir`, and sorted.
pub fn list_files(dir: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(dir).sort_by_file_name().into_iter().flatten();
    entries
        .filter(|entry| entry.file_type().is_file())
        .map(|file| file.path().strip_prefix(dir).unwrap().into())
        .collect()
}

/// Builds record `number` of a synthetic history. Its message compresses poorly.
pub fn build_event_record(number: u64, time: Time) -> Record {
    let object = DEPLOYMENT.to_object_ref(format!("app-{}", number % 20));
    let message = (0..6).map(|part| format!("{:x} ", stable_hash(&[&format!("{number}/{part}")]))).collect();
    let key = Some(object.to_workload_key("shop"));
    Record {
        seq: number,
        time,
        key,
        attempt: None,
        inferred: false,
        payload: RecordPayload::Event { object, reason: "Noted".into(), message },
    }
}

pub const RECORDS_PER_DAY: u64 = 300;

/// Writes three chunks, a tail and a checkpoint to `dir`, and returns the records.
pub fn write_history(dir: &Path) -> Vec<Record> {
    let (log, start, mut projection) = (
        Log::open(dir, Retention::default()).unwrap().log,
        Time::now() - TimeDelta::hours(100),
        StateProjection::default(),
    );
    for number in 1..RECORDS_PER_DAY * 4 {
        let record = build_event_record(number, start + TimeDelta::hours(25 * (number / RECORDS_PER_DAY) as i64));
        projection.apply(&record);
        log.append(&record);
        if number % 50 == 0 {
            log.sync();
        }
    }
    log.close(Some(&projection));
    assert_eq!(list_files(&dir.join("chunks")).len(), 3);
    read_stored_records(dir)
}

/// Appends enough records to the store in `directory` that its present tail becomes a sealed chunk.
pub fn seal_tail(directory: &Path) {
    let log = Log::open(directory, Retention::default()).unwrap().log;
    let payload = RecordPayload::Event {
        object: Kind::POD.to_object_ref("filler"),
        reason: "Filler".into(),
        message: "x".repeat(10_000),
    };
    for _ in 0..200 {
        log.append(&Record { payload: payload.clone(), ..build_event_record(0, Time::now()) });
    }
    log.close(None);
}
