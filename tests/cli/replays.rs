//! Runs the engine on transformed recordings: as dumps, with skewed watches, and with relists.

use crate::{recordings::read_expectations, support::*};
use proptest::{prelude::*, test_runner::RngSeed};
use rollout_audit::{
    engine::Engine,
    kubernetes::decoding::DecodedObject,
    model::{Kind, Time, TimeDelta, WorkloadKey},
    pipeline::{Pipeline, replay},
    projection::StateProjection,
    query::{FindingsRequest, Snapshot},
    source::{Observation, Watch, WatchStatus},
    store::Log,
};
use serde_json::Value;
use std::{collections::BTreeMap, sync::LazyLock};

#[derive(Clone)]
struct ObjectWrite {
    time: Time,
    kind: Kind,
    uid: String,
    deleted: bool,
    /// Only the fields that the decoder reads, which speeds up the replays.
    json: String,
}

struct RecordedStream {
    name: String,
    writes: Vec<ObjectWrite>,
    /// The number of writes in the initial lists.
    initial_list_length: usize,
    end: Time,
}

static STREAMS: LazyLock<Vec<RecordedStream>> =
    LazyLock::new(|| list_scenario_recordings().into_iter().map(RecordedStream::read).collect());

impl ObjectWrite {
    fn to_observation(&self) -> Observation {
        let object = DecodedObject::from_json(self.kind, &self.json).unwrap();
        if self.deleted { Observation::Deleted(object) } else { Observation::Applied(object) }
    }
}

fn build_watch_statuses(event: WatchStatus, time: Time) -> impl Iterator<Item = (Time, Observation)> {
    Watch::for_namespaces(&[]).into_iter().map(move |watch| (time, Observation::Watch(watch, event.clone())))
}

/// The latest version of each object that still exists after `writes`.
fn get_live_objects(writes: &[ObjectWrite]) -> impl Iterator<Item = &ObjectWrite> {
    writes
        .iter()
        .map(|write| (&write.uid, write))
        .collect::<BTreeMap<_, _>>()
        .into_values()
        .filter(|write| !write.deleted)
}

fn replay_findings(engine: Engine, observations: impl Iterator<Item = (Time, Observation)>) -> Vec<String> {
    let pipeline = Pipeline::new(engine, Log::in_memory(), String::new());
    replay(&pipeline, observations.map(Ok::<_, ()>), None).unwrap();
    let findings = Snapshot::from_pipeline(&pipeline)
        .list_findings(&FindingsRequest { all: true, ..Default::default() })
        .unwrap()
        .body
        .findings;
    summarize_findings(serde_json::to_value(findings).unwrap().as_array().unwrap())
}

impl RecordedStream {
    fn read(name: String) -> Self {
        let redacted =
            run(build_audit_command().args(["record", "--from", &get_recording_path(&name)])).assert_success();
        let lines: Vec<Value> = redacted.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let write = |line: &Value| {
            let (object, kind) = (&line["object"], Kind::from_name(line["object"]["kind"].as_str()?)?);
            Some(ObjectWrite {
                time: parse_time(&line["time"]),
                kind,
                uid: object["metadata"]["uid"].to_string(),
                deleted: line["type"] == "DELETED",
                json: object.to_string(),
            })
        };
        let initial_list_length = lines.iter().take_while(|line| line["type"] != "FEED").filter_map(write).count();
        Self {
            name,
            writes: lines.iter().filter_map(write).collect(),
            initial_list_length,
            end: parse_time(&lines.last().unwrap()["time"]),
        }
    }

    fn check_after(&self, write_count: usize, at: Time) -> Vec<String> {
        let objects = get_live_objects(&self.writes[..write_count]).map(|write| (at, write.to_observation()));
        replay_findings(
            Engine::for_snapshot(Default::default(), Watch::for_namespaces(&[])),
            objects.chain(build_watch_statuses(WatchStatus::Listed, at)),
        )
    }

    /// Replays `writes`, and relists all objects twice before each index in `relist_indexes`.
    fn replay_with_relists(&self, writes: &[ObjectWrite], relist_indexes: &[usize]) -> Vec<String> {
        let observations = writes.iter().enumerate().flat_map(|(index, write)| {
            let mut prefix: Vec<_> = build_watch_statuses(WatchStatus::Listed, write.time)
                .filter(|_| index == self.initial_list_length)
                .collect();
            for _ in relist_indexes
                .iter()
                .filter(|relist| **relist == index && index > self.initial_list_length)
                .flat_map(|_| 0..2)
            {
                let objects =
                    get_live_objects(&writes[..index]).map(|existing| (write.time, existing.to_observation()));
                prefix.extend(
                    build_watch_statuses(WatchStatus::Listing, write.time)
                        .chain(objects)
                        .chain(build_watch_statuses(WatchStatus::Listed, write.time)),
                );
            }
            prefix.into_iter().chain([(write.time, write.to_observation())])
        });
        replay_findings(
            Engine::new(Default::default(), Watch::for_namespaces(&[]), StateProjection::default(), None),
            observations.chain([(self.end, Observation::Tick)]),
        )
    }
}

/// Replays `stream`. `outage` gives a watch's kind, the write index at which it stops (0: never listed), and its
/// status.
fn replay_with_watch_outage(stream: &RecordedStream, outage: Option<(Kind, usize, WatchStatus)>) -> Snapshot {
    let has_stopped = |kind: Kind, index: usize| {
        outage.as_ref().is_some_and(|(candidate, from, _)| *candidate == kind && index >= *from)
    };
    let observations = stream.writes.iter().enumerate().flat_map(|(index, write)| {
        let lists = Kind::iter_watched()
            .filter(|kind| index == stream.initial_list_length && !has_stopped(*kind, 0))
            .map(|kind| (kind, WatchStatus::Listed));
        let outage_status =
            outage.clone().filter(|(_, from, _)| *from == index).map(|(kind, _, status)| (kind, status));
        let statuses = lists
            .chain(outage_status)
            .map(|(kind, status)| Observation::Watch(Watch { kind, namespace: None }, status));
        let candidate = (!has_stopped(write.kind, index)).then(|| write.to_observation());
        statuses.chain(candidate).map(|observation| (write.time, observation)).collect::<Vec<_>>()
    });
    let pipeline = store::create_memory_pipeline();
    replay(&pipeline, observations.chain([(stream.end, Observation::Tick)]).map(Ok::<_, ()>), None).unwrap();
    Snapshot::from_pipeline(&pipeline)
}

#[test]
fn a_lost_watch_affects_only_dependent_workloads() {
    let actual = |snapshot: &Snapshot| -> Vec<_> {
        let findings =
            snapshot.list_findings(&FindingsRequest { all: true, ..Default::default() }).unwrap().body.findings;
        findings.iter().map(|finding| (finding.key(), finding.kind, finding.opened_at)).collect()
    };
    for (case, stream) in
        STREAMS.iter().enumerate().filter(|(_, stream)| stream.initial_list_length < stream.writes.len())
    {
        let (complete, mut rng) = (replay_with_watch_outage(stream, None), store::create_seeded_rng(case as u64));
        for (kind, round) in Kind::iter_watched()
            .flat_map(|kind| (0..store::get_env_number("TEST_ROUNDS", 3)).map(move |round| (kind, round)))
        {
            let index = if round == 0 { 0 } else { rng.usize(stream.initial_list_length.max(1)..stream.writes.len()) };
            let stale = WatchStatus::Stale { since: stream.writes[index].time, reason: "cut".into(), status: None };
            let status = if round % 2 == 0 { WatchStatus::Forbidden } else { stale };
            let context = format!("{}, with {kind} {status:?} from write {index}", stream.name);
            let degraded = replay_with_watch_outage(stream, Some((kind, index, status)));
            let depends_on_watch =
                |key: &WorkloadKey| key.workload.kind.iter_dependencies().any(|candidate| candidate == kind);
            for row in degraded.list_workloads(&Default::default()).unwrap().body.workloads {
                assert!(
                    row.verdict != rollout_audit::query::Verdict::Ok || !depends_on_watch(&row.key()),
                    "{context}: {} is ok",
                    row.key()
                );
            }
            let (expected, actual) = (actual(&complete), actual(&degraded));
            // The parent workload that depends on the watch. If it was never listed, its member is evaluated instead.
            let parent = |key: &WorkloadKey| {
                let relatives =
                    complete.projection.workloads.get(key).into_iter().flat_map(|state| &state.linked_objects);
                relatives.map(|other| other.to_workload_key(&key.namespace)).find(depends_on_watch)
            };
            for (key, finding, _) in &actual {
                let parent = key.as_ref().and_then(parent).filter(|parent| index == 0 && parent.workload.kind == kind);
                let is_expected = expected.iter().any(|(candidate, kind, _)| {
                    (candidate, kind) == (key, finding) || (parent.is_some() && *candidate == parent)
                });
                assert!(is_expected, "{context}: {finding} on {key:?} is false");
            }
            let is_independent = |(key, ..): &&(Option<WorkloadKey>, _, _)| {
                key.as_ref().is_some_and(|key| !depends_on_watch(key) && parent(key).is_none())
            };
            assert_eq!(
                Vec::from_iter(actual.iter().filter(is_independent)),
                Vec::from_iter(expected.iter().filter(is_independent)),
                "{context}"
            );
        }
    }
}

#[test]
fn check_finds_nothing_in_a_quiet_recording_at_any_time() {
    for stream in STREAMS.iter().filter(|stream| stream.name.starts_with("quiet-")) {
        for (index, write) in stream.writes.iter().enumerate() {
            // A false positive is most likely just before the next write, when the state has lasted longest.
            let end_time = stream.writes.get(index + 1).map_or(stream.end, |next| next.time);
            assert_eq!(stream.check_after(index + 1, end_time), [""; 0], "{} after {}", stream.name, write.time);
        }
    }
}

#[test]
fn check_finds_in_mid_incident_what_a_snapshot_can_show() {
    // These findings depend on history, which the objects do not contain.
    let needs_history = |name: &str, kind: &Value| {
        ["flapping", "churn", "unexplained-rollout", "rollout-storm"].iter().any(|history_kind| kind == history_kind)
            || ["argo-wobble-defers-deadline", "flagger-deleted-leaves-nothing"].contains(&name)
    };
    for stream in STREAMS.iter() {
        let expected = read_expectations(&stream.name);
        for expectation in expected["must"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|expectation| !needs_history(&stream.name, &expectation["kind"]))
        {
            let at = parse_time(&expectation["by"]).min(stream.end);
            let actual = stream.check_after(stream.writes.partition_point(|write| write.time <= at), at);
            // A rollback deletes the pods that would show the cause.
            let cause = expectation["cause"].as_str().filter(|_| expectation["kind"] != "rollout-failed");
            let summary_prefix =
                [&expectation["kind"], &expectation["workload"]].map(|part| part.as_str().unwrap_or("-")).join(" ")
                    + " "
                    + cause.unwrap_or_default();
            assert!(
                actual.iter().any(|actual| actual.starts_with(&summary_prefix)),
                "{}: no {summary_prefix} among {actual:?}",
                stream.name
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, max_shrink_iters: 20, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn skew_between_the_kinds_streams_changes_no_finding(delays in prop::array::uniform12(prop_oneof![Just(0), Just(2000), 0..=2000i64])) {
        for stream in STREAMS.iter() {
            let mut writes = stream.writes.clone();
            writes[stream.initial_list_length..].iter_mut().for_each(|write| write.time = write.time + TimeDelta(delays[Kind::iter_watched().position(|kind| kind == write.kind).unwrap()]));
            writes.sort_by_key(|write| write.time);
            prop_assert_eq!(stream.replay_with_relists(&writes, &[]), stream.replay_with_relists(&stream.writes, &[]), "{}", stream.name);
        }
    }

    #[test]
    fn listing_everything_again_changes_no_finding(positions in prop::array::uniform4(any::<prop::sample::Index>())) {
        for stream in STREAMS.iter() {
            let relist_indexes = positions.map(|position| position.index(stream.writes.len()));
            prop_assert_eq!(stream.replay_with_relists(&stream.writes, &relist_indexes), stream.replay_with_relists(&stream.writes, &[]), "{}", stream.name);
        }
    }
}
