//! Benchmarks of replay, dump reading and the store.

use crate::{
    fleet::SyntheticWorkload,
    measure::{self, time_command},
    support::*,
};
use rollout_audit::{
    engine::Engine,
    model::{AttemptId, Record, RecordPayload, Time, TimeDelta},
    pipeline::{Pipeline, replay},
    projection::StateProjection,
    source::InputFile,
    store::{Log, Retention},
};
use serde_json::json;
use std::{
    io::Write,
    time::{Duration, Instant},
};

const START: Time = Time(1_800_000_000_000);

/// Builds a recording of `workloads` in steady state, then one rollout of each, with one write every 200 ms.
fn build_recording(workloads: &[SyntheticWorkload]) -> Vec<u8> {
    let initial_events = workloads
        .iter()
        .flat_map(|workload| workload.build_all_steady_objects())
        .map(|object| (START, "ADDED", object));
    let (mut time, mut buffer) = (START + TimeDelta::secs(5), Vec::new());
    let mut write = |(time, kind, object): (Time, &str, serde_json::Value)| {
        writeln!(buffer, r#"{{"time":"{time}","type":"{kind}","object":{object}}}"#).unwrap()
    };
    initial_events.for_each(&mut write);
    for workload in workloads {
        for (kind, object) in
            (SyntheticWorkload { now: time, ..*workload }).build_rollout_writes(4).map(|write| write.into_event())
        {
            time = time + TimeDelta(200);
            write((time, kind, object));
        }
    }
    buffer
}

fn build_workloads(workload_count: usize) -> Vec<SyntheticWorkload> {
    (0..workload_count).map(|index| SyntheticWorkload::with_defaults(index, START - TimeDelta::hours(24))).collect()
}

fn replay_recording(bytes: Vec<u8>, log: Log) -> Pipeline {
    let Ok(InputFile::Recording(recording)) = InputFile::read(std::io::Cursor::new(bytes), "") else {
        panic!("no recording")
    };
    let pipeline = Pipeline::new(
        Engine::new(Default::default(), recording.watches.clone(), StateProjection::default(), None),
        log,
        String::new(),
    );
    replay(&pipeline, recording, None).unwrap();
    pipeline
}

fn compare_with_scan(name: &str, recordings: &[Vec<u8>]) {
    let dir = tempfile::tempdir().unwrap();
    let log = Log::open(dir.path(), Retention::default()).unwrap().log;
    let (mut scan_time, mut replay_time) = (Duration::MAX, Duration::MAX);
    // Alternate the two and keep the minimum of each, so that background load biases neither.
    for _ in 0..15 {
        let (copies, start) = (recordings.to_vec(), Instant::now());
        let mut lines = recordings.iter().flat_map(|bytes| std::str::from_utf8(bytes).unwrap().lines());
        assert!(lines.all(|line| serde_json::from_str::<serde::de::IgnoredAny>(line).is_ok()));
        scan_time = scan_time.min(start.elapsed());
        let start = Instant::now();
        copies.into_iter().for_each(|bytes| drop(replay_recording(bytes, log.clone())));
        log.sync();
        replay_time = replay_time.min(start.elapsed());
    }
    let megabytes = recordings.iter().map(Vec::len).sum::<usize>() as f64 / 1e6;
    println!(
        "replay of {name} ({megabytes:.0} MB): {replay_time:.0?}, {:.2} of the speed of a bare scan ({scan_time:.0?})",
        scan_time.div_duration_f64(replay_time)
    );
}

pub fn benchmark_commands() {
    compare_with_scan(
        "the real recordings",
        &list_scenario_recordings().iter().map(|name| read_recording_text(name).into()).collect::<Vec<_>>(),
    );
    compare_with_scan("200 rollouts", &[build_recording(&build_workloads(200))]);
    let (dir, base) = (tempfile::tempdir().unwrap(), SyntheticWorkload::with_defaults(0, START - TimeDelta::hours(24)));
    let write_file = |name: &str, bytes: Vec<u8>| {
        (
            std::fs::write(dir.path().join(name), &bytes).unwrap(),
            dir.path().join(name).display().to_string(),
            bytes.len() as f64 / 1e6,
        )
    };
    let one_per_namespace = |namespace_count| {
        (0..namespace_count)
            .map(|index| SyntheticWorkload { index, pod_count: 1, workloads_per_namespace: 1, ..base })
            .collect()
    };
    let scenarios = [
        ("20 workloads", build_workloads(20)),
        ("200 workloads", build_workloads(200)),
        ("one workload of 500 pods", vec![SyntheticWorkload { pod_count: 500, ..base }]),
        ("one workload of 5,000 pods", vec![SyntheticWorkload { pod_count: 5000, ..base }]),
        ("500 namespaces", one_per_namespace(500)),
        ("5,000 namespaces", one_per_namespace(5000)),
    ];
    for (name, workloads) in scenarios {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": workloads.iter().flat_map(|workload| workload.build_all_steady_objects()).collect::<Vec<_>>()});
        let yaml =
            (workloads.len() <= 500).then(|| write_file("dump.yaml", serde_saphyr::to_string(&list).unwrap().into()));
        let (recording, dump) =
            (write_file("recording", build_recording(&workloads)), write_file("dump.json", list.to_string().into()));
        let cases = [
            ("findings", Some(&recording)),
            ("record", Some(&recording)),
            ("check", Some(&dump)),
            ("check", yaml.as_ref()),
        ];
        for (subcommand, ((), path, megabytes)) in
            cases.into_iter().filter_map(|(subcommand, file)| Some((subcommand, file?)))
        {
            let time = time_command(3, &[subcommand, "--from", path]);
            println!(
                "{name}: {subcommand} on {} ({megabytes:.1} MB): {time:.2?}, {:.0} MB/s",
                path.rsplit('/').next().unwrap(),
                megabytes / time.as_secs_f64()
            );
        }
    }
}

/// Fills a store with replayed records spread over 89 days, then times queries. A tenth belong to `service-0`.
pub fn benchmark_store(record_count: u64) {
    let (dir, workloads) = (tempfile::tempdir().unwrap(), build_workloads(2000));
    let template_records: Vec<_> = workloads
        .chunks(200)
        .flat_map(|batch| {
            replay_recording(build_recording(batch), Log::in_memory()).log.records_after(0).collect::<Vec<_>>()
        })
        .filter(|record| record.key.is_some())
        .collect();
    let (initial_records, rollout_records): (Vec<_>, Vec<_>) =
        template_records.into_iter().partition(|record| record.time == START);
    let rollouts: Vec<_> = rollout_records.chunk_by(|a, b| a.key == b.key).collect();
    let (log, mut projection, now) =
        (Log::open(dir.path(), Retention::default()).unwrap().log, StateProjection::default(), Time::now());
    let mut append = |record: &Record, time: Time, id: AttemptId, release_started_at: Time| {
        let mut record = Record { time, attempt: record.attempt.map(|_| id), ..record.clone() };
        if let RecordPayload::Attempt { state, .. } = &mut record.payload {
            (state.id, state.started_at, state.ended_at) = (id, time, state.ended_at.map(|_| time));
        }
        match &mut record.payload {
            RecordPayload::Release(release) => {
                (release.started_at, release.rolled_out_at) = (release_started_at, release.rolled_out_at.map(|_| time));
                release.attempts.fill(id);
            }
            RecordPayload::Identity(identity) => identity.release = release_started_at,
            _ => {}
        }
        projection.apply(&record);
        log.append(&record);
        log.checkpoint_if_due(&projection);
        if log.needs_backpressure() {
            log.sync();
        }
    };
    let time_at = |position: u64| {
        now - TimeDelta::hours(89 * 24)
            + TimeDelta((TimeDelta::hours(89 * 24).0 as f64 * position as f64 / record_count as f64) as i64)
    };
    initial_records.iter().for_each(|record| append(record, time_at(0), AttemptId([1; 16]), time_at(0)));
    let (mut rollout_count, mut rng) = (0, fastrand::Rng::with_seed(1));
    while log.get_sequence_numbers().0 < record_count {
        let (rollout, id) = (
            rollouts[if rollout_count % 10 == 0 { 0 } else { rng.usize(..rollouts.len()) }],
            AttemptId(rng.u128(..).to_be_bytes()),
        );
        let release_started_at = time_at(log.get_sequence_numbers().0);
        rollout.iter().for_each(|record| append(record, time_at(log.get_sequence_numbers().0), id, release_started_at));
        rollout_count += 1;
    }
    // Close without a final checkpoint, as after a crash.
    log.close(None);
    let sealed_bytes: u64 = store::list_files(dir.path())
        .iter()
        .filter(|file| !file.starts_with("tail"))
        .map(|file| dir.path().join(file).metadata().unwrap().len())
        .sum();
    let bytes_per_rollout =
        sealed_bytes as f64 / record_count as f64 * rollout_records.len() as f64 / workloads.len() as f64;
    println!(
        "{record_count} records: {:.0} MiB sealed, {bytes_per_rollout:.0} bytes per ten-pod rollout of {} records",
        sealed_bytes as f64 / 1048576.0,
        rollout_records.len() / workloads.len()
    );
    let path = dir.path().to_str().unwrap();
    let queries = [
        &["timeline", "service-7"][..],
        &["timeline", "service-7", "--all"],
        &["timeline", "service-0"],
        &["timeline", "service-0", "--all"],
        &["timeline", "--since", "1h"],
        &["findings", "--all"],
        &["list"],
        &["list", "--at", "1000h"],
        &["list", "--at", "1003h"],
        &["releases", "service-7"],
        &["releases", "service-0"],
        &["report", "--since", "90d"],
    ];
    let time_queries = |source_label: &str, source: [&str; 2]| {
        queries.iter().for_each(|query| {
            println!("{}, {source_label}: {:.1?}", query.join(" "), time_command(3, &[query, &source[..]].concat()))
        })
    };
    time_queries("from disk", ["--data-dir", path]);
    println!("export: {:.1?}", time_command(1, &["export", "--data-dir", path]));
    let mut daemon = measure::daemon(measure::build_command_for_port(find_free_port()), &[]);
    std::fs::rename(path, daemon.data_dir()).unwrap();
    let start = Instant::now();
    daemon.spawn();
    wait_until("a response", || http_get(&format!("{}/api/v1/findings", daemon.url)).is_some());
    println!("start to first answer: {:.0?}", start.elapsed());
    time_queries("through the daemon", ["--server", &daemon.url]);
}
