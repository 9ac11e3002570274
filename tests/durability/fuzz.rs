//! No input makes the decoders, the engine, the readers or the views panic. Inputs are mutated recordings.

use crate::{support::list_scenario_recordings, support::store::*};
use fastrand::Rng;
use rollout_audit::{
    engine::Engine,
    export::{Counters, metrics::Scrape},
    kubernetes::{decoding::DecodedObject, redaction::RedactionPolicy},
    model::{Labels, Time, TimeDelta},
    pipeline::{Pipeline, replay},
    query::{DiffRequest, FindingsRequest, ReleasesRequest, ReportRequest, Snapshot, TimelineRequest},
    render::{markdown, text},
    source::{InputFile, Observation, Watch, WatchStatus},
    store::Log,
};
use serde_json::{Value, json};
use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
    time::Instant,
};

static RECORDINGS: LazyLock<Vec<Vec<Value>>> =
    LazyLock::new(|| list_scenario_recordings().iter().map(|name| read_recording_events(name)).collect());

const MAX_EVENTS: usize = 150;
/// A mutated time can be centuries ahead; the replay stops long before.
const MAX_REPLAY_DURATION: TimeDelta = TimeDelta::hours(26);

#[rustfmt::skip]
const EDGE_CASE_STRINGS: &[&str] = &[
    "", " ", "-", "0", "-1", "0%", "100%", "-5%", "4294967295%", "4294967296", "18446744073709551616", "1e999", "NaN",
    "0s", "-1s", "1ns", "9999999999999h", "2562047h", "1.5m", "0001-01-01T00:00:00Z", "9999-12-30T00:00:00Z",
    "1970-01-01T00:00:00Z", "é", "a\tb\nc", "\u{1b}[31m", "\0", "a/b/c", "://@?", "https://é:é@é/é?é", "\"", "{", "{}",
    "-primary", "@", ":", "True", "False", "Degraded", "Paused", "Failed", "Progressing", "Succeeded", "Running",
];
const EDGE_CASE_NUMBERS: &[i64] = &[0, 1, -1, 2, 100, 101, i32::MAX as i64, i32::MIN as i64, u32::MAX as i64, i64::MAX];
const EDGE_CASE_BYTES: &[&[u8]] = &[
    b"\n",
    b"\"",
    b"{",
    b"[",
    b"\\u",
    b"\xff",
    b"\xef\xbb\xbf",
    b"\n---\n",
    b"&a ",
    b"*a",
    b"!!binary ",
    b"<<: ",
    b"\t",
];

fn choose_item<'a, T>(rng: &mut Rng, items: &'a [T]) -> &'a T {
    &items[rng.usize(..items.len())]
}

fn collect_pointers(value: &Value, pointer: String, all_pointers: &mut Vec<String>) {
    match value {
        // Skip `fieldsV1`: it is most of an object, and little of it is read.
        Value::Object(members) if !pointer.ends_with("fieldsV1") => members.iter().for_each(|(key, member)| {
            collect_pointers(member, format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1")), all_pointers)
        }),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(index, item)| collect_pointers(item, format!("{pointer}/{index}"), all_pointers)),
        _ => {}
    }
    all_pointers.push(pointer);
}

fn choose_pointer(rng: &mut Rng, value: &Value) -> String {
    let mut all_pointers = Vec::new();
    collect_pointers(value, String::new(), &mut all_pointers);
    let numbers: Vec<_> =
        all_pointers.iter().filter(|pointer| value.pointer(pointer).is_some_and(Value::is_number)).collect();
    if rng.u8(..4) == 0 && !numbers.is_empty() {
        (*choose_item(rng, &numbers)).clone()
    } else {
        choose_item(rng, &all_pointers).clone()
    }
}

/// Returns a replacement for `value`, usually of the same JSON type so that the decoder accepts it.
fn mutate_value(rng: &mut Rng, value: &Value, donor: Option<&Value>) -> Value {
    match (rng.u8(..10), value, donor) {
        (0, ..) => choose_item(rng, &[json!(null), json!([]), json!({}), json!(0.5), json!(true), json!("1")]).clone(),
        (1..4, _, Some(donor)) => donor.clone(),
        (4, Value::String(text), _) => format!("{text}{}", "é😀 ".repeat(rng.usize(..400))).into(),
        (5, Value::String(text), _) => text.chars().take(rng.usize(..=text.len())).collect::<String>().into(),
        (_, Value::String(_), _) => (*choose_item(rng, EDGE_CASE_STRINGS)).into(),
        (_, Value::Bool(flag), _) => (!flag).into(),
        (_, Value::Array(items), _) => items.iter().rev().cycle().take(rng.usize(..12)).cloned().collect(),
        (_, Value::Object(members), _) => {
            Value::Object(members.clone().into_iter().filter(|_| rng.u8(..3) > 0).collect())
        }
        _ => (*choose_item(rng, EDGE_CASE_NUMBERS)).into(),
    }
}

/// Each mutation applies to consecutive versions of an object, as a real invalid value would.
fn generate_mutated_events(rng: &mut Rng, root_pointer: &str) -> Vec<Value> {
    let recording = choose_item(rng, &RECORDINGS);
    let split_index = rng.usize(..=recording.len().saturating_sub(MAX_EVENTS));
    let mut events = get_latest_versions(&recording[..split_index]);
    events.extend(recording[split_index..].iter().take(MAX_EVENTS).cloned());
    for _ in 0..rng.usize(1..16) {
        let (start, other) = (rng.usize(..events.len()), choose_item(rng, &events).clone());
        let Some(subtree) = events[start].pointer(root_pointer) else { continue };
        let pointer = format!("{root_pointer}{}", choose_pointer(rng, subtree));
        let value = mutate_value(rng, events[start].pointer(&pointer).unwrap(), other.pointer(&pointer));
        let (kind, run_length) = (events[start]["object"]["kind"].clone(), *choose_item(rng, &[1, 5, MAX_EVENTS]));
        let same_kind = events[start..].iter_mut().filter(|event| event["object"]["kind"] == kind).take(run_length);
        same_kind.filter_map(|event| event.pointer_mut(&pointer)).for_each(|slot| *slot = value.clone());
    }
    events
}

fn get_latest_versions(events: &[Value]) -> Vec<Value> {
    let identity = |event: &Value| format!("{}{}", event["object"]["kind"], event["object"]["metadata"]["name"]);
    let latest: BTreeMap<_, _> = events.iter().map(|event| (identity(event), event)).collect();
    latest.into_values().filter(|event| event["type"] != "DELETED").cloned().collect()
}

fn corrupt_bytes(rng: &mut Rng, text: String) -> Vec<u8> {
    let mut bytes = text.into_bytes();
    if rng.u8(..8) == 0 {
        bytes = zstd::encode_all(&bytes[..], 1).unwrap();
    }
    for _ in 0..*choose_item(rng, &[0, 0, 1, 4]) {
        let offset = rng.usize(..=bytes.len());
        let end = bytes.len().min(offset + rng.usize(..40));
        match rng.u8(..8) {
            0 => bytes.truncate(offset),
            1 => drop(bytes.splice(offset..offset, choose_item(rng, EDGE_CASE_BYTES).repeat(5000))),
            2 => drop(bytes.splice(offset..end, [rng.u8(..)])),
            _ => drop(bytes.splice(offset..end, choose_item(rng, EDGE_CASE_BYTES).iter().copied())),
        }
    }
    bytes
}

/// Replays `observations`, lets the timers expire, and renders every view. Returns the number of records.
fn evaluate_and_render(pipeline: &Pipeline, observations: Vec<(Time, Observation)>) -> u64 {
    let end = observations.first().map_or(Time(0), |(start, _)| *start + MAX_REPLAY_DURATION);
    let observations = observations.into_iter().chain([(end, Observation::Tick)]);
    replay(pipeline, observations.map(Ok::<_, ()>), Some(end)).unwrap();
    let snapshot = Snapshot::from_pipeline(pipeline);
    text::render_workloads(&snapshot.list_workloads(&Default::default()).unwrap());
    text::render_findings(&snapshot.list_findings(&FindingsRequest { all: true, ..Default::default() }).unwrap());
    for name in snapshot.projection.workloads.keys().map(|key| Some(key.workload.name.to_string())).chain([None]) {
        let Ok(response) =
            snapshot.get_timeline(&TimelineRequest { name: name.clone(), all: true, ..Default::default() })
        else {
            continue;
        };
        text::render_timeline(&response, false);
        let releases = snapshot.list_releases(&ReleasesRequest { name: name.clone(), ..Default::default() }).unwrap();
        markdown::render_timeline(None, &response, &releases.body.releases, false);
        snapshot.build_report(&ReportRequest { name: name.clone(), ..Default::default() }).unwrap().body.to_text();
        snapshot
            .diff_revisions(&DiffRequest { name, ..Default::default() })
            .map(|diff| diff.body.to_text())
            .unwrap_or_default();
    }
    Scrape::capture(pipeline, &Counters::default(), &Labels::default()).into_segments().for_each(drop);
    let (record_count, _) = pipeline.log.get_sequence_numbers();
    assert_eq!(pipeline.log.records_after(0).count() as u64, record_count, "a record cannot be read back");
    record_count
}

fn fuzz_decoders(rng: &mut Rng) -> u64 {
    let (events, watches, mut observations) =
        (generate_mutated_events(rng, "/object"), Watch::for_namespaces(&[]), Vec::new());
    let initial_list_length = rng.usize(..events.len().min(30));
    for (index, event) in events.iter().enumerate() {
        let time = parse_event_time(event);
        if index == initial_list_length {
            observations
                .extend(watches.iter().map(|watch| (time, Observation::Watch(watch.clone(), WatchStatus::Listed))));
        }
        if rng.u8(..100) == 0 {
            let stale = WatchStatus::Stale { since: time, reason: "fuzz".into(), status: None };
            let fault =
                choose_item(rng, &[WatchStatus::Listing, WatchStatus::Absent, WatchStatus::Forbidden, stale]).clone();
            let watch = choose_item(rng, &watches);
            observations
                .extend([fault, WatchStatus::Listed].map(|event| (time, Observation::Watch(watch.clone(), event))));
        }
        let decoded = parse_object_kind(&event["object"])
            .map(|kind| DecodedObject::from_json(kind, &event["object"].to_string()));
        let observe = if event["type"] == "DELETED" { Observation::Deleted } else { Observation::Applied };
        observations.extend(decoded.and_then(Result::ok).map(|object| (time, observe(object))));
    }
    evaluate_and_render(&create_memory_pipeline(), observations)
}

fn read_corrupted_input(rng: &mut Rng, text: String) -> u64 {
    match InputFile::read(std::io::Cursor::new(corrupt_bytes(rng, text)), "fuzz") {
        Ok(InputFile::Recording(recording)) => {
            evaluate_and_render(&create_memory_pipeline(), recording.map_while(Result::ok).collect())
        }
        Ok(InputFile::Dump(dump)) => {
            let mut observations = Vec::new();
            let Ok(contents) = dump
                .read(&rollout_audit::kubernetes::redaction::RedactionPolicy::with_random_key(&[]), |observation| {
                    observations.push(observation)
                })
            else {
                return 0;
            };
            contents.get_warnings();
            let now = contents.latest_creation_time.unwrap_or_default() + TimeDelta::mins(rng.i64(0..60));
            let engine = Engine::for_snapshot(Arc::default(), Watch::for_namespaces(&[]));
            let observations = observations.into_iter().map(|observation| (now, observation)).collect();
            evaluate_and_render(&Pipeline::new(engine, Log::in_memory(), "fuzz".into()), observations)
        }
        Ok(InputFile::History(_)) | Err(_) => 0,
    }
}

fn fuzz_recording_reader(rng: &mut Rng) -> u64 {
    let text = generate_mutated_events(rng, "").iter().map(|event| format!("{event}\n")).collect();
    read_corrupted_input(rng, text)
}

fn generate_mutated_list(rng: &mut Rng) -> Value {
    let events = generate_mutated_events(rng, "/object");
    let live_objects = get_latest_versions(&events[..rng.usize(1..=events.len())]);
    json!({"apiVersion": "v1", "kind": "List", "items": live_objects.iter().map(|event| &event["object"]).collect::<Vec<_>>()})
}

fn fuzz_json_dump_reader(rng: &mut Rng) -> u64 {
    let list = generate_mutated_list(rng);
    let text = if rng.bool() { format!("{list:#}") } else { list["items"].to_string() };
    read_corrupted_input(rng, text)
}

fn fuzz_yaml_dump_reader(rng: &mut Rng) -> u64 {
    let list = generate_mutated_list(rng);
    let documents = if rng.bool() { std::slice::from_ref(&list) } else { list["items"].as_array().unwrap() };
    let texts: Vec<_> = documents.iter().map(|document| serde_saphyr::to_string(document).unwrap()).collect();
    read_corrupted_input(rng, texts.join("---\n"))
}

fn run_fuzz_target(target: fn(&mut Rng) -> u64, cases: impl Iterator<Item = u64>) {
    RedactionPolicy::new([7; 16], &[]).activate();
    let (mut case_count, mut evaluated_count, mut panicked) = (0, 0, Vec::new());
    for case in cases {
        case_count += 1;
        match std::panic::catch_unwind(|| target(&mut create_seeded_rng(case))) {
            Ok(records) => evaluated_count += u64::from(records > 1),
            Err(_) => panicked.push(case),
        }
    }
    println!(
        "{}: {case_count} cases, {evaluated_count} reached the engine",
        std::thread::current().name().unwrap_or_default()
    );
    assert!(panicked.is_empty(), "these cases panicked: {panicked:?}");
    assert!(evaluated_count > 0, "no input got past the reader");
}

macro_rules! targets {
    ($($target:ident: $quick:ident, $long:ident;)*) => {$(
        #[test]
        fn $quick() {
            run_fuzz_target($target, 0..20);
        }

        #[test]
        #[ignore = "long"]
        fn $long() {
            let (start, seconds) = (Instant::now(), get_env_number("FUZZ_SECONDS", 600));
            run_fuzz_target($target, (0..).take_while(|_| start.elapsed().as_secs() < seconds));
        }
    )*};
}

targets! {
    fuzz_decoders: the_decoders_and_the_engine_never_panic, long_the_decoders_and_the_engine_never_panic;
    fuzz_recording_reader: the_recording_reader_never_panics, long_the_recording_reader_never_panics;
    fuzz_json_dump_reader: the_json_dump_reader_never_panics, long_the_json_dump_reader_never_panics;
    fuzz_yaml_dump_reader: the_yaml_dump_reader_never_panics, long_the_yaml_dump_reader_never_panics;
}

#[test]
fn replica_sets_of_the_largest_size_overflow_nothing() {
    let mut events = read_recording_events("quiet-argo-canary");
    for event in events.iter_mut().filter(|event| event["object"]["kind"] == "ReplicaSet") {
        event["object"]["spec"]["replicas"] = u32::MAX.into();
    }
    let text: String = events.iter().map(|event| format!("{event}\n")).collect();
    let Ok(InputFile::Recording(recording)) = InputFile::read(std::io::Cursor::new(text), "huge") else {
        panic!("not read")
    };
    assert!(evaluate_and_render(&create_memory_pipeline(), recording.map(Result::unwrap).collect()) > 1);
}
