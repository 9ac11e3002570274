//! History is portable across stores and releases: export, import, and a fixture of each store format.

use crate::{support::store::*, support::*};
use rollout_audit::{
    model::{
        AttemptProgress, GapReason, Kind, ObjectState, Record, RecordPayload, SETTLE_DELAY, TimeDelta,
        UnobservedResource, WorkloadKey, WorkloadState,
    },
    pipeline::replay,
    projection::StateProjection,
    source::InputFile,
    store::{Log, Retention, Selection},
};
use serde_json::Value;
use std::{collections::BTreeSet, fs, path::Path};

pub const UNLIMITED_RETENTION: Retention = Retention { max_age: TimeDelta(i64::MAX), max_bytes: 1 << 30 };

/// Parses serde's unknown-variant error, which lists every variant.
fn list_record_types() -> BTreeSet<String> {
    let error = serde_json::from_str::<RecordPayload>(r#"{"type": ""}"#).unwrap_err().to_string();
    error.split('`').skip(3).step_by(2).map(String::from).collect()
}

pub fn unpack_fixture(format: u32) -> tempfile::TempDir {
    let (dir, path) =
        (tempfile::tempdir().unwrap(), get_repository_root().join(format!("tests/stores/{format}/store.tar.zst")));
    tar::Archive::new(zstd::Decoder::new(fs::File::open(path).unwrap()).unwrap()).unpack(dir.path()).unwrap();
    dir
}

pub fn export_store(dir: &Path) -> String {
    let output = run(build_audit_command().args(["export", "--data-dir"]).arg(dir));
    assert_eq!(output.stderr, "");
    output.assert_success()
}

pub fn import_store(text: impl Into<Vec<u8>>, dir: &Path) -> CommandOutput {
    run_with_input(build_audit_command().args(["import", "-", "--data-dir"]).arg(dir), text)
}

/// Whether `new` contains all of `old`. A later release may add fields.
fn is_json_subset(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), _) => old.iter().all(|(key, member)| is_json_subset(member, &new[key])),
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_json_subset(old, new))
        }
        _ => old == new,
    }
}

#[test]
fn a_store_of_each_format_opens_with_all_records() {
    for format in [1, 2] {
        let expected =
            fs::File::open(get_repository_root().join(format!("tests/stores/{format}/records.jsonl.zst"))).unwrap();
        let (dir, expected) = (unpack_fixture(format), String::from_utf8(zstd::decode_all(expected).unwrap()).unwrap());
        let before = read_stored_records(dir.path());
        assert_eq!(before.len(), expected.lines().count());
        for (line, record) in expected.lines().zip(&before) {
            assert!(
                is_json_subset(&serde_json::from_str(line).unwrap(), &serde_json::to_value(record).unwrap()),
                "{line}"
            );
        }
        let pipeline = open_disk_pipeline(dir.path(), UNLIMITED_RETENTION);
        assert!(pipeline.lock_engine().projection().open_findings().next().is_some());
        pipeline.log.close(None);
        let after = read_stored_records(dir.path());
        assert_eq!((&after[..before.len()], after.len() > before.len()), (&before[..], format == 1));
    }
}

/// The fixture's chunks have no hashes of names in their index.
#[test]
fn a_workloads_records_are_found_in_old_and_new_chunks() {
    let (old, new) = (unpack_fixture(2), tempfile::tempdir().unwrap());
    let (mut rng, log) = (create_seeded_rng(0), Log::open(new.path(), UNLIMITED_RETENTION).unwrap().log);
    for mut record in read_stored_records(old.path()).into_iter().cycle().take(12_000) {
        record.key.iter_mut().for_each(|key| key.workload.name = format!("w{}", rng.u8(..40)).into());
        log.append(&record);
        if log.needs_backpressure() {
            log.sync();
        }
    }
    log.close(None);
    for dir in [old.path(), new.path()] {
        assert!(list_files(dir).iter().any(|file| file.starts_with("chunks")));
        let (log, all_records) = (Log::open_read_only(dir).unwrap().log, read_stored_records(dir));
        let select_sequences =
            |selection| Vec::from_iter(log.read_batches(selection).flatten().map(|record| record.seq));
        let filter_sequences = |predicate: &dyn Fn(Option<&WorkloadKey>) -> bool| {
            let matching = all_records
                .iter()
                .filter(|record| !record.payload.record_type().is_private() && predicate(record.key.as_ref()));
            Vec::from_iter(matching.map(|record| record.seq))
        };
        for key in std::collections::BTreeSet::from_iter(all_records.iter().flat_map(|record| &record.key))
            .into_iter()
            .take(40)
        {
            let name = &key.workload.name;
            assert_eq!(
                select_sequences(Selection::from_keys([key])),
                filter_sequences(&|record_key| record_key.is_none_or(|record_key| record_key == key)),
                "{key}"
            );
            assert_eq!(
                select_sequences(Selection::from_name(name)),
                filter_sequences(&|record_key| record_key.is_some_and(|record_key| record_key.workload.name == name))
            );
        }
    }
}

#[test]
fn a_checkpoint_of_version_1_gives_what_its_records_give() {
    let dir = unpack_fixture(1);
    let from_records = Log::open_read_only(dir.path()).unwrap().projection;
    fs::copy(get_repository_root().join("tests/stores/1/checkpoint"), dir.path().join("checkpoint")).unwrap();
    // Simulate retention, after which only the checkpoint has the state.
    fs::remove_dir_all(dir.path().join("chunks")).unwrap();
    let migrated = Log::open_read_only(dir.path()).unwrap().projection;
    assert_eq!(migrated.workloads.len(), from_records.workloads.len());
    for ((_, migrated), (_, expected)) in migrated.iter_current().zip(from_records.iter_current()) {
        // Version 1 also stored requests in `recorded`.
        let attempt_progress = AttemptProgress {
            recorded_events: expected.attempt_progress.recorded_events.clone(),
            ..migrated.attempt_progress.clone()
        };
        // These fields were added after version 1.
        let attempt_progress = AttemptProgress {
            first_fault_at: expected.attempt_progress.first_fault_at,
            recorded_analyses: expected.attempt_progress.recorded_analyses.clone(),
            slowest_startup: expected.attempt_progress.slowest_startup,
            ..attempt_progress
        };
        let object = ObjectState {
            since: expected.object.since,
            startup_duration: expected.object.startup_duration,
            rolled_out: expected.object.rolled_out.clone(),
            ..migrated.object.clone()
        };
        assert_eq!(
            WorkloadState { attempt_progress, object, releases: expected.releases.clone(), ..migrated.clone() },
            *expected
        );
    }
    assert!(migrated.open_findings().eq(from_records.open_findings()));
    assert_eq!(migrated.cluster.controllers, from_records.cluster.controllers);
}

/// Run once for each new format, and never again: `NEW_FIXTURE=tests/stores/3 cargo test --test durability fixture`.
#[test]
fn the_recordings_make_a_fixture_with_every_type_of_record() {
    let mut records = Vec::new();
    let names = [
        "argo-analysis-aborts",
        "flagger-upgrade-storm",
        "quiet-argo-canary",
        "deployment-autoscaler-fight",
        "flagger-promotion-outage",
        "argo-stuck-abort-ignored",
    ];
    for name in names {
        let (InputFile::Recording(lines), pipeline) =
            (InputFile::open(get_recording_path(name).as_ref()).unwrap(), create_memory_pipeline())
        else {
            panic!("{name} is no recording")
        };
        replay(&pipeline, lines, None).unwrap();
        records.extend(pipeline.log.records_after(0));
    }
    let last = records.last().unwrap().clone();
    let gap = RecordPayload::Gap {
        since: last.time - SETTLE_DELAY,
        until: Some(last.time),
        reason: GapReason::Downtime,
        detail: "stopped".into(),
    };
    records.push(Record { key: None, attempt: None, payload: gap, ..last.clone() });
    let watch_coverage = RecordPayload::WatchCoverage {
        resource: UnobservedResource { kind: Kind::POD, namespace: None, name: None },
        outage: None,
    };
    records.push(Record { key: None, attempt: None, payload: watch_coverage, ..last.clone() });
    let mut projection = StateProjection::default();
    records.iter().for_each(|record| projection.apply(record));
    let state = RecordPayload::State(Box::new((*projection.workloads[last.key.as_ref().unwrap()]).clone()));
    let rare = [RecordPayload::Omitted { count: 7, since: last.time }, state, RecordPayload::Rekeyed];
    records.extend(rare.map(|payload| Record { inferred: true, payload, ..last.clone() }));
    assert_eq!(
        records.iter().map(|record| record.payload.record_type().name().into()).collect::<BTreeSet<String>>(),
        list_record_types()
    );

    let dir = tempfile::tempdir().unwrap();
    let (sealed, tail) = records.split_at(records.len() - 100);
    // Advancing the clock by more than a day seals the tail into a chunk.
    for (batch, delay) in [(sealed, TimeDelta::hours(48)), (tail, TimeDelta(0))] {
        let log = Log::open(dir.path(), Retention::default()).unwrap().log;
        log.record_heartbeat(last.time);
        batch.iter().for_each(|record| log.append(record));
        log.record_heartbeat(last.time + delay);
        log.close(None);
    }
    let stored_records = read_stored_records(dir.path());
    assert!(stored_records.iter().map(|record| &record.payload).eq(records.iter().map(|record| &record.payload)));
    assert!(!dir.path().join("checkpoint").exists() && list_files(&dir.path().join("chunks")).len() == 1);

    let Some(fixture_directory) =
        std::env::var_os("NEW_FIXTURE").map(|fixture_directory| get_repository_root().join(fixture_directory))
    else {
        return;
    };
    fs::create_dir(&fixture_directory).unwrap();
    let mut archive = tar::Builder::new(Vec::new());
    archive.mode(tar::HeaderMode::Deterministic);
    archive.append_dir_all(".", dir.path()).unwrap();
    let lines: String = stored_records.iter().map(|record| serde_json::to_string(record).unwrap() + "\n").collect();
    for (name, bytes) in [("store.tar.zst", archive.into_inner().unwrap()), ("records.jsonl.zst", lines.into_bytes())] {
        fs::write(fixture_directory.join(name), zstd::encode_all(&bytes[..], 19).unwrap()).unwrap();
    }
}

#[test]
fn export_then_import_keeps_every_record_but_the_private_ones() {
    let (original, copy) = (unpack_fixture(2), tempfile::tempdir().unwrap());
    let exported = export_store(original.path());
    assert!(!exported.contains(r#""type":"memo""#));
    import_store(zstd::encode_all(exported.as_bytes(), 1).unwrap(), copy.path()).assert_success();
    let read_public_records = |dir: &Path| -> Vec<_> {
        read_stored_records(dir)
            .into_iter()
            .filter(|record| !record.payload.record_type().is_private())
            .map(|record| Record { seq: 0, ..record })
            .collect()
    };
    assert_eq!(read_public_records(copy.path()), read_public_records(original.path()));
    let findings = |dir: &Path| {
        run(build_audit_command().args(["findings", "--all", "-o", "json", "--data-dir"]).arg(dir)).parse_json_array()
    };
    assert_eq!(findings(copy.path()), findings(original.path()));
    open_disk_pipeline(copy.path(), Retention::default()).log.close(None);
}

#[test]
fn a_rejected_import_changes_nothing() {
    let (original, empty) = (unpack_fixture(1), tempfile::tempdir().unwrap());
    let exported = export_store(original.path());
    import_store(&*exported, original.path()).assert_usage_error(&["already holds a store"]);
    assert_eq!(export_store(original.path()), exported);
    import_store("no record\nat all\n", empty.path()).assert_usage_error(&["line 1", "is not a record"]);
    assert_eq!(fs::read_dir(empty.path()).unwrap().count(), 0);
}
