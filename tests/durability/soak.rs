//! Simulates months of rollouts and noisy workloads: memory must stay constant, and disk usage under its limit.

use crate::{support::store::*, support::*};
use rollout_audit::{
    kubernetes::{decoding::DecodedObject, workloads::builtin::DEPLOYMENT},
    model::{Kind, Outcome, Record, RecordPayload, RecordType, Time, TimeDelta, WorkloadKey, stable_hash},
    pipeline::Pipeline,
    projection::StateProjection,
    source::{Observation, Watch, WatchStatus},
    store::{Log, Retention, Selection},
};
use serde_json::{Value, json};
use std::{path::Path, process::Command};

const DAY: TimeDelta = TimeDelta::hours(24);
/// The bytes that the store keeps free below its size limit.
const HEADROOM: u64 = 16 << 20;

/// A cluster of one-pod Deployments whose events are fed directly into a `Pipeline`.
struct Simulation {
    pipeline: Pipeline,
    now: Time,
    dir: tempfile::TempDir,
}

/// One revision of a Deployment.
#[derive(Clone, Copy)]
struct DeploymentRevision {
    app: u64,
    revision: u64,
    created_at: Time,
}

impl DeploymentRevision {
    fn key(&self) -> WorkloadKey {
        DEPLOYMENT.to_object_ref(format!("app-{}", self.app)).to_workload_key(&format!("team-{}", self.app / 10))
    }

    fn replica_set_name(&self) -> String {
        format!("app-{}-{:x}", self.app, self.revision)
    }

    fn build_labels(&self) -> Value {
        json!({"app": self.key().workload.name, "pod-template-hash": format!("{:x}", self.revision)})
    }

    fn metadata(&self, name: &str, owner: Option<(&str, &str)>) -> Value {
        let owner = owner.map(|(kind, name)| json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true}));
        json!({
            "name": name, "namespace": self.key().namespace, "uid": name, "generation": self.revision, "creationTimestamp": self.created_at,
            "labels": self.build_labels(), "annotations": {"deployment.kubernetes.io/revision": self.revision.to_string()},
            "ownerReferences": owner.as_slice(),
        })
    }

    fn build_spec(&self) -> Value {
        let (app, image) =
            (json!({"app": self.key().workload.name}), format!("app:{:x}", stable_hash(&[&self.replica_set_name()])));
        let template = json!({"metadata": {"labels": app}, "spec": {"containers": [{"name": "app", "image": image}]}});
        json!({"replicas": 1, "selector": {"matchLabels": app}, "template": template})
    }

    fn build_deployment(&self, is_complete: bool) -> (Kind, Value) {
        let reason = if is_complete { "NewReplicaSetAvailable" } else { "ReplicaSetUpdated" };
        let status = json!({
            "observedGeneration": self.revision, "replicas": if is_complete { 1 } else { 2 }, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
            "conditions": [{"type": "Progressing", "status": "True", "reason": reason, "lastUpdateTime": self.created_at}],
        });
        let mut metadata = self.metadata(&self.key().workload.name, None);
        metadata["labels"] = json!({});
        (DEPLOYMENT, json!({"metadata": metadata, "spec": self.build_spec(), "status": status}))
    }

    fn build_replica_set(&self) -> (Kind, Value) {
        let metadata = self.metadata(&self.replica_set_name(), Some(("Deployment", &self.key().workload.name)));
        (Kind::REPLICA_SET, json!({"metadata": metadata, "spec": self.build_spec()}))
    }

    fn build_pod(&self) -> (Kind, Value) {
        let metadata =
            self.metadata(&format!("{}-pod", self.replica_set_name()), Some(("ReplicaSet", &self.replica_set_name())));
        let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": self.created_at}]});
        (Kind::POD, json!({"metadata": metadata, "status": status}))
    }

    fn build_warning_event(&self, kind: &str, name: &str, message: &str) -> (Kind, Value) {
        let (namespace, api_version) = (self.key().namespace, if kind == "Pod" { "v1" } else { "apps/v1" });
        let event = json!({
            "metadata": {"name": message, "namespace": namespace}, "type": "Warning", "reason": "FailedMount", "message": message, "lastTimestamp": self.created_at,
            "involvedObject": {"apiVersion": api_version, "kind": kind, "name": name, "namespace": namespace},
        });
        (Kind::EVENT, event)
    }
}

impl Simulation {
    fn new(retention: Retention) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let simulation = Self {
            pipeline: open_disk_pipeline(dir.path(), retention),
            now: "2027-01-01T00:00:00Z".parse().unwrap(),
            dir,
        };
        Watch::for_namespaces(&[])
            .into_iter()
            .for_each(|watch| simulation.handle(Observation::Watch(watch, WatchStatus::Listed)));
        simulation
    }

    fn handle(&self, observation: Observation) {
        self.pipeline.run_engine(|engine| engine.handle_observation(self.now, observation));
        if self.pipeline.log.needs_backpressure() {
            self.pipeline.log.sync();
        }
    }

    fn send_objects(
        &self,
        observe: fn(DecodedObject) -> Observation,
        objects: impl IntoIterator<Item = (Kind, Value)>,
    ) {
        for (kind, object) in objects {
            self.handle(observe(DecodedObject::from_json(kind, &object.to_string()).unwrap()));
        }
    }

    fn advance_clock(&mut self, duration: TimeDelta) {
        self.now = self.now + duration;
        self.pipeline.advance(self.now);
        self.handle(Observation::Tick);
        self.pipeline.log.record_heartbeat(self.now);
    }

    fn create_app(&self, app: u64) -> DeploymentRevision {
        let release = DeploymentRevision { app, revision: 1, created_at: self.now };
        self.send_objects(
            Observation::Applied,
            [release.build_deployment(true), release.build_replica_set(), release.build_pod()],
        );
        release
    }

    fn delete_app(&self, release: DeploymentRevision) {
        self.send_objects(
            Observation::Deleted,
            [release.build_deployment(true), release.build_replica_set(), release.build_pod()],
        );
    }

    fn roll_out(&mut self, old: DeploymentRevision) -> DeploymentRevision {
        let new = DeploymentRevision { revision: old.revision + 1, created_at: self.now, ..old };
        let early_warning = new.build_warning_event("Pod", &format!("{}-pod", new.replica_set_name()), "not yet");
        self.send_objects(
            Observation::Applied,
            [new.build_deployment(false), new.build_replica_set(), early_warning, new.build_pod()],
        );
        self.advance_clock(TimeDelta::secs(2));
        self.send_objects(Observation::Deleted, [old.build_pod(), old.build_replica_set()]);
        self.send_objects(Observation::Applied, [new.build_deployment(true)]);
        new
    }

    /// Advances the clock until all temporary state has expired, then returns the engine's collection sizes.
    fn measure_idle_sizes(&mut self) -> [(&'static str, usize); 6] {
        (0..3).for_each(|_| self.advance_clock(TimeDelta::hours(1)));
        self.pipeline.lock_engine().get_index_sizes()
    }
}

fn get_directory_size(dir: &Path) -> u64 {
    list_files(dir).iter().filter_map(|file| dir.join(file).metadata().ok()).map(|metadata| metadata.len()).sum()
}

fn read_resident_kib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

/// Reruns the calling test in a subprocess, so that other tests do not affect its memory usage.
fn run_in_subprocess(test: impl FnOnce()) {
    if std::env::var_os("IN_OWN_PROCESS").is_some() {
        return test();
    }
    let (mut command, thread) = (Command::new(std::env::current_exe().unwrap()), std::thread::current());
    command.args([thread.name().unwrap(), "--exact", "--include-ignored", "--nocapture"]);
    let output = run(command.env("IN_OWN_PROCESS", "1").env("MALLOC_ARENA_MAX", "1")).assert_success();
    assert!(output.contains("1 passed"), "{output}");
    output.lines().filter(|line| line.contains("day ")).for_each(|line| println!("{line}"));
}

fn run_soak(workload_count: u64, days: u64) {
    // About half of what the run writes, so that the size limit is reached.
    let size_limit = HEADROOM + (1 << 20) + workload_count * days * 150;
    let (mut cluster, mut rng) =
        (Simulation::new(Retention { max_bytes: size_limit, ..Retention::default() }), create_seeded_rng(0));
    let empty_sizes = cluster.measure_idle_sizes();
    let mut fleet: Vec<_> = (0..workload_count).map(|app| cluster.create_app(app)).collect();
    let (populated_sizes, mut new_apps, mut memory_samples) =
        (cluster.measure_idle_sizes(), workload_count.., Vec::new());
    for day in 1..=days {
        for release in &mut fleet {
            if rng.u8(..20) == 0 {
                cluster.delete_app(*release);
                *release = cluster.create_app(new_apps.next().unwrap());
            } else {
                *release = cluster.roll_out(*release);
            }
            cluster.advance_clock(TimeDelta(DAY.0 / workload_count as i64));
        }
        cluster.pipeline.log.sync();
        memory_samples.push(read_resident_kib());
        let (bytes, (records, _)) =
            (get_directory_size(cluster.dir.path()), cluster.pipeline.log.get_sequence_numbers());
        assert!(bytes <= size_limit, "day {day}: {bytes} bytes");
        if day % 10 == 0 {
            println!(
                "day {day}: {records} records, {} KiB in memory, {} of {} KiB on disk",
                read_resident_kib(),
                bytes >> 10,
                size_limit >> 10
            );
        }
    }
    let peaks: Vec<_> =
        memory_samples.chunks(memory_samples.len().div_ceil(3)).map(|third| *third.iter().max().unwrap()).collect();
    assert!(peaks[2] <= peaks[1] + peaks[1] / 10 + 1024, "memory grows: {memory_samples:?}");
    assert_eq!(cluster.measure_idle_sizes(), populated_sizes);
    let (log, projection) = (cluster.pipeline.log.clone(), cluster.pipeline.lock_engine().projection().clone());
    assert!(
        projection.iter_current().all(|(_, state)| state.attempt.as_ref().unwrap().outcome == Some(Outcome::Succeeded))
    );
    assert_eq!(log.read(&Selection::default().with_types(&[RecordType::Finding]), 1, |_| true).records, []);
    assert!(log.records_after(0).next().unwrap().seq > 1, "the size limit was never reached");

    // Simulate a crash (no checkpoint) after the oldest records were deleted.
    log.close(None);
    let reopened = Log::open_read_only(cluster.dir.path()).unwrap().projection;
    assert_eq!(reopened.iter_current().count(), fleet.len());
    reopened.iter_current().zip(projection.iter_current()).for_each(|(reopened, live)| assert_eq!(reopened, live));
    fleet.into_iter().for_each(|release| cluster.delete_app(release));
    assert_eq!(cluster.measure_idle_sizes(), empty_sizes);
}

#[test]
fn three_months_leak_no_memory_or_disk() {
    // sled frees its buffers late, so memory levels off only after some 50,000 records.
    run_in_subprocess(|| run_soak(90, 90));
}

#[test]
#[ignore = "long"]
fn long_three_months_leak_no_memory_or_disk() {
    run_in_subprocess(|| run_soak(get_env_number("SOAK_WORKLOADS", 2000), get_env_number("SOAK_DAYS", 90)));
}

/// Calls `make_noise` 100 times a second for 4 minutes, and asserts that a quiet workload loses no records.
fn run_with_noisy_workload(make_noise: impl Fn(&Simulation, DeploymentRevision, u64)) -> Vec<Record> {
    let mut cluster = Simulation::new(Retention::default());
    let (quiet, noisy) = (cluster.create_app(0), cluster.create_app(1));
    let idle_sizes = cluster.measure_idle_sizes();
    for round in 0..24_000 {
        make_noise(&cluster, DeploymentRevision { created_at: cluster.now, ..noisy }, round);
        cluster.advance_clock(TimeDelta(10));
    }
    cluster.roll_out(quiet);
    cluster.roll_out(DeploymentRevision { created_at: cluster.now, ..noisy });
    cluster.advance_clock(TimeDelta::mins(2));
    let in_memory = cluster.pipeline.lock_engine().projection().workloads.clone();
    let mut rebuilt = StateProjection::default();
    cluster.pipeline.log.sync();
    cluster.pipeline.log.records_after(0).for_each(|record| rebuilt.apply(&record));
    assert_eq!(rebuilt.workloads, in_memory, "the stored records must rebuild the in-memory projection");
    assert_eq!(cluster.measure_idle_sizes(), idle_sizes);
    cluster.pipeline.log.close(None);
    let (quiet_records, other_records): (Vec<_>, _) =
        read_stored_records(cluster.dir.path()).into_iter().partition(|record| record.key == Some(quiet.key()));
    assert!(
        quiet_records.iter().any(|record| record.format_summary().contains("revision 2 succeeded")),
        "{quiet_records:?}"
    );
    assert!(other_records.len() < 7500, "the noisy workload wrote {} records", other_records.len());
    assert!(other_records.iter().any(|record| matches!(record.payload, RecordPayload::Omitted { .. })));
    other_records
}

#[test]
fn a_hot_loop_takes_only_its_share_of_the_store() {
    let records = run_with_noisy_workload(|cluster, noisy, round| {
        cluster.send_objects(Observation::Applied, [noisy.build_deployment(round % 2 == 1)])
    });
    assert!(
        records.iter().any(|record| record.format_summary().contains("revision 2 succeeded")),
        "its next release is kept"
    );
}

#[test]
fn a_workload_that_is_recreated_in_a_loop_takes_only_its_share_too() {
    run_with_noisy_workload(|cluster, noisy, round| {
        if round % 8 == 0 {
            cluster.delete_app(noisy);
            cluster.create_app(noisy.app);
        }
    });
}

#[test]
fn a_flood_of_events_takes_only_its_share_of_the_store() {
    let records = run_with_noisy_workload(|cluster, noisy, round| {
        // Messages that differ only in digits are deduplicated, so encode `round` as letters.
        let token: String = round.to_string().bytes().map(|digit| char::from(digit - b'0' + b'a')).collect();
        let subjects = [("Deployment", &*noisy.key().workload.name), ("Pod", &token), ("ReplicaSet", &token)]
            .map(|(kind, name)| noisy.build_warning_event(kind, name, &token));
        cluster.send_objects(Observation::Applied, subjects.into_iter().skip(round as usize % 3).take(1));
    });
    assert!(records.len() < 300, "{}", records.len());
}

#[test]
fn very_large_records_stay_under_the_size_limit() {
    let (dir, size_limit) = (tempfile::tempdir().unwrap(), HEADROOM + (1 << 20));
    let log = Log::open(dir.path(), Retention { max_bytes: size_limit, ..Retention::default() }).unwrap().log;
    let payload = RecordPayload::Event {
        object: Kind::POD.to_object_ref("large"),
        reason: "Large".into(),
        message: "x".repeat(40_000),
    };
    for number in 1..=400 {
        log.append(&Record { payload: payload.clone(), ..build_event_record(number, Time::now()) });
        log.sync();
        assert!(get_directory_size(dir.path()) <= size_limit, "after {number} records");
    }
    log.close(None);
    assert_eq!(read_stored_records(dir.path()).last().unwrap().seq, 400);
}

#[test]
fn history_expires_by_age() {
    let mut cluster = Simulation::new(Retention { max_age: TimeDelta::hours(10 * 24), ..Retention::default() });
    let mut release = cluster.create_app(0);
    for _ in 0..30 {
        cluster.advance_clock(DAY);
        release = cluster.roll_out(release);
        cluster.pipeline.log.sync();
    }
    cluster.pipeline.log.close(None);
    let retained_duration = cluster.now - read_stored_records(cluster.dir.path())[0].time;
    assert!((TimeDelta::hours(9 * 24)..TimeDelta::hours(14 * 24)).contains(&retained_duration), "{retained_duration}");
    let reopened = Log::open_read_only(cluster.dir.path()).unwrap().projection;
    assert_eq!(
        reopened,
        *cluster.pipeline.lock_engine().projection(),
        "state from expired records must survive a crash"
    );
}
