//! Replays every recording with restarts at random times, and checks that the findings do not change.

use crate::{support::store::*, support::*};
use rollout_audit::{
    kubernetes::decoding::DecodedObject,
    model::{Finding, FindingKind, Kind, Time, TimeDelta, stable_hash},
    pipeline::Pipeline,
    projection::StateProjection,
    query::{FindingsRequest, Snapshot},
    source::{Observation, Watch, WatchStatus},
    store::{Log, Retention},
};
use serde_json::Value;
use std::{collections::BTreeMap, path::Path};

const RESTART_COUNT: usize = 3;

struct RecordedEvent {
    time: Time,
    deleted: bool,
    /// The object's identity and JSON; `None` for a line that only advances the clock.
    object: Option<((Kind, String), String)>,
}

struct Recording {
    events: Vec<RecordedEvent>,
    /// The number of events in the initial lists.
    initial_list_length: usize,
}

impl Recording {
    fn load(name: &str) -> Self {
        let lines = read_recording_events(name);
        let is_listed = |pair: &&[Value]| {
            pair[1]["type"] == "ADDED" && parse_event_time(&pair[1]) - parse_event_time(&pair[0]) < TimeDelta::secs(1)
        };
        let event = |line: &Value| {
            let (object, metadata) = (&line["object"], &line["object"]["metadata"]);
            let identity =
                parse_object_kind(object).map(|kind| (kind, format!("{}{}", metadata["namespace"], metadata["name"])));
            let object = identity.filter(|_| line["type"] != "BOOKMARK").map(|identity| (identity, object.to_string()));
            RecordedEvent { time: parse_event_time(line), deleted: line["type"] == "DELETED", object }
        };
        Self {
            initial_list_length: 1 + lines.windows(2).take_while(is_listed).count(),
            events: lines.iter().map(event).collect(),
        }
    }

    fn get_time_range(&self) -> (Time, Time) {
        (self.events[self.initial_list_length - 1].time, self.events.last().unwrap().time)
    }

    /// Lists the objects that exist at `from`, then watches until `to`.
    fn watch(&self, pipeline: &Pipeline, from: Time, to: Time) {
        let (past, future) = self.events.split_at(self.events.iter().take_while(|event| event.time <= from).count());
        let latest: BTreeMap<_, _> = past.iter().filter_map(|event| Some((&event.object.as_ref()?.0, event))).collect();
        let handle = |time, observation| {
            pipeline.advance(time);
            pipeline.run_engine(|engine| engine.handle_observation(time, observation));
        };
        let send_watch_status = |event: WatchStatus| {
            Watch::for_namespaces(&[])
                .into_iter()
                .for_each(|watch| handle(from, Observation::Watch(watch, event.clone())))
        };
        send_watch_status(WatchStatus::Listing);
        latest.values().filter(|event| !event.deleted).for_each(|event| handle(from, event.to_observation()));
        send_watch_status(WatchStatus::Listed);
        future.iter().take_while(|event| event.time <= to).for_each(|event| handle(event.time, event.to_observation()));
        handle(to, Observation::Tick);
        pipeline.log.record_heartbeat(to);
    }
}

impl RecordedEvent {
    fn to_observation(&self) -> Observation {
        let observe = if self.deleted { Observation::Deleted } else { Observation::Applied };
        self.object
            .as_ref()
            .map_or(Observation::Tick, |((kind, _), json)| observe(DecodedObject::from_json(*kind, json).unwrap()))
    }
}

fn list_findings(pipeline: &Pipeline) -> Vec<Finding> {
    Snapshot::from_pipeline(pipeline)
        .list_findings(&FindingsRequest { all: true, ..Default::default() })
        .unwrap()
        .body
        .findings
}

fn summarize_typed_findings(findings: &[Finding]) -> Vec<String> {
    summarize_findings(serde_json::to_value(findings).unwrap().as_array().unwrap())
}

fn assert_stored_projection(dir: &Path, projection: &StateProjection) {
    assert_eq!(
        Log::open_read_only(dir).unwrap().projection,
        *projection,
        "the projection loaded from the checkpoint differs"
    );
    let _ = std::fs::remove_file(dir.join("checkpoint"));
    assert_eq!(
        Log::open_read_only(dir).unwrap().projection,
        *projection,
        "the projection rebuilt without a checkpoint differs"
    );
}

fn collect_findings_with_restarts(recording: &Recording, stop_times: &[Time], downtime: TimeDelta) -> Vec<String> {
    let (dir, (mut from, end), mut actual) = (tempfile::tempdir().unwrap(), recording.get_time_range(), Vec::new());
    for stop in stop_times.iter().chain([&end]) {
        if *stop < from {
            continue;
        }
        let pipeline = open_disk_pipeline(dir.path(), Retention::default());
        recording.watch(&pipeline, from, *stop);
        actual = summarize_typed_findings(&list_findings(&pipeline));
        let projection = pipeline.lock_engine().projection().clone();
        // Simulate a crash at odd stop times, except the last, by closing without a checkpoint.
        pipeline.log.close((stop.0 % 2 == 0 || *stop == end).then_some(&projection));
        if *stop == end {
            assert_stored_projection(dir.path(), &projection);
        }
        from = *stop + downtime;
    }
    actual
}

fn replay_with_restarts(rounds: u64, downtime: TimeDelta) {
    let mut failures = Vec::new();
    check_each(list_scenario_recordings(), |name| {
        let (recording, uninterrupted) = (Recording::load(&name), create_memory_pipeline());
        let (start, end) = recording.get_time_range();
        recording.watch(&uninterrupted, start, end);
        let all_findings = list_findings(&uninterrupted);
        let expected = summarize_typed_findings(&all_findings);
        assert_eq!(expected.is_empty(), name.starts_with("quiet"), "{name}: {expected:?}");
        for round in 0..rounds {
            let mut rng = create_seeded_rng(round ^ stable_hash(&[&name]) as u64);
            // Half of the stop times equal an event's timestamp, to test restarts during a burst of events.
            let mut random_time = || match rng.bool() {
                true => Time(rng.i64(start.0..end.0)),
                false => recording.events[rng.usize(recording.initial_list_length..recording.events.len())]
                    .time
                    .min(end - TimeDelta(1)),
            };
            let mut stop_times = [(); RESTART_COUNT].map(|()| random_time());
            stop_times.sort();
            let actual = collect_findings_with_restarts(&recording, &stop_times, downtime);
            // The duration of a status mismatch is not stored, so even an instant restart resets its timer.
            let is_required_after_restart = |finding: &&Finding| {
                (downtime == TimeDelta(0) && finding.kind != FindingKind::StatusMismatch)
                    || is_observable_despite_downtime(finding, &stop_times, downtime, end)
            };
            let required = summarize_typed_findings(
                &all_findings.iter().filter(is_required_after_restart).cloned().collect::<Vec<_>>(),
            );
            let same_causes = downtime > TimeDelta(0) || actual.iter().all(|summary| expected.contains(summary));
            let is_consistent = is_subset(&actual, &expected) && is_subset(&required, &actual) && same_causes;
            if !is_consistent {
                failures.push(format!(
                    "{name}, stopped at {:?}: {actual:?}, not {expected:?}",
                    stop_times.map(|stop| stop.to_string())
                ));
            }
        }
    });
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Whether no downtime overlaps the onset of `finding`, or it lasts for 3 minutes of uptime after the last overlap.
fn is_observable_despite_downtime(finding: &Finding, stop_times: &[Time], downtime: TimeDelta, end: Time) -> bool {
    let (mut due, grace) = (finding.opened_at, TimeDelta::mins(3));
    for stop in stop_times.iter().filter(|stop| **stop + downtime + grace > finding.since) {
        if *stop <= due {
            due = due.max(*stop + downtime + grace);
        }
    }
    // These kinds depend on changes that cannot be recovered after downtime.
    let needs_history = matches!(
        finding.kind,
        FindingKind::Flapping | FindingKind::Churn | FindingKind::UnexplainedRollout | FindingKind::RolloutStorm
    );
    due <= finding.ended_at().unwrap_or(end) && (!needs_history || stop_times[0] > finding.opened_at)
}

/// Compares only kind and workload: the evidence for a cause may appear and disappear during downtime.
fn is_subset(actual: &[String], expected: &[String]) -> bool {
    let count = |summaries: &[String], reference: &str| {
        summaries.iter().filter(|summary| summary.split(' ').take(2).eq(reference.split(' ').take(2))).count()
    };
    actual.iter().all(|summary| count(actual, summary) <= count(expected, summary))
}

#[test]
fn restarts_change_no_finding() {
    replay_with_restarts(1, TimeDelta(0));
}

#[test]
fn a_minute_of_downtime_adds_no_finding_and_loses_only_brief_ones() {
    replay_with_restarts(1, TimeDelta::mins(1));
}

#[test]
#[ignore = "long"]
fn long_restarts_change_no_finding() {
    replay_with_restarts(15, TimeDelta(0));
}

#[test]
#[ignore = "long"]
fn long_a_minute_of_downtime_adds_no_finding_and_loses_only_brief_ones() {
    replay_with_restarts(15, TimeDelta::mins(1));
}

#[test]
fn a_release_that_was_refused_during_downtime_is_not_unexplained_later() {
    let stop = ["2027-01-04T13:44:58.041Z".parse().unwrap()];
    let actual = collect_findings_with_restarts(&Recording::load("argo-invalid-spec"), &stop, TimeDelta::mins(1));
    assert_eq!(actual, ["rollout-failed web invalid-spec"]);
}
