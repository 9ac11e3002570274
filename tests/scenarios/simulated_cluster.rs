//! A cluster in memory: objects, a clock, and the watch stream of their changes. Objects are named `Kind/name`.

use crate::{
    kubelet::PodBehavior,
    support::{build_audit_command, run_with_input, summarize_findings},
};
use rollout_audit::model::{Time, TimeDelta};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

const EPOCH: Time = Time(1_800_000_000_000);
/// How many seconds before a scenario the program starts.
const STARTUP_LEAD_SECONDS: i64 = 10;
/// How many seconds one kind's watch may lag behind the others.
const WATCH_LAG_SECONDS: i64 = 3;
const LAGGING_KINDS: [&[&str]; 3] = [
    &["Pod"],
    &["Deployment", "Service"],
    &["Rollout", "Canary", "StatefulSet", "DaemonSet", "InstanceSet", "ReplicaSet"],
];
const COLD_START_COUNT: usize = 6;
pub const HOUR: i64 = 3600;
pub const DAY: i64 = 24 * HOUR;

#[derive(Default)]
pub struct SimulatedCluster {
    /// In seconds.
    pub now: i64,
    /// The IDs of objects that their controller does not reconcile.
    pub ignored: BTreeSet<String>,
    /// `(pattern, behavior, start time)` for pods whose name or image contains the pattern. The last match applies.
    pub pod_behaviors: Vec<(String, PodBehavior, i64)>,
    /// If set, pod creation fails with this message.
    pub pod_create_error: Option<&'static str>,
    objects: BTreeMap<String, Value>,
    timers: BTreeSet<i64>,
    log: Vec<WatchEvent>,

    watched_since: i64,
}

#[derive(Clone)]
struct WatchEvent {
    time: i64,
    event: &'static str,
    id: String,
    object: String,
}

pub fn format_timestamp(seconds: i64) -> String {
    (EPOCH + TimeDelta::secs(seconds)).format("%FT%TZ")
}

pub fn parse_seconds(timestamp: &Value) -> i64 {
    (as_text(timestamp).parse::<Time>().unwrap() - EPOCH).0 / 1000
}

pub fn as_text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn as_number(value: &Value) -> i64 {
    value.as_i64().unwrap_or_default()
}

pub fn as_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn name(object: &Value) -> &str {
    as_text(&object["metadata"]["name"])
}

pub fn id(object: &Value) -> String {
    format!("{}/{}", as_text(&object["kind"]), name(object))
}

pub fn find_condition<'a>(object: &'a Value, name: &str) -> &'a Value {
    as_items(&object["status"]["conditions"]).iter().find(|candidate| candidate["type"] == name).unwrap_or(&Value::Null)
}

/// A JSON merge patch.
pub fn merge_patch(mut base: Value, patch: Value) -> Value {
    let Value::Object(members) = patch else { return patch };
    let mut result = if let Value::Object(fields) = base.take() { fields } else { Default::default() };
    for (key, value) in members {
        let previous = result.remove(&key).unwrap_or_default();
        if !value.is_null() {
            result.insert(key, merge_patch(previous, value));
        }
    }
    result.into()
}

pub fn build_template(app: &str, tag: &str) -> Value {
    json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [{"name": "app", "image": format!("shop/app:{tag}")}]}})
}

fn get_api_version(kind: &str) -> &'static str {
    match kind {
        "Rollout" | "AnalysisRun" | "Experiment" => "argoproj.io/v1alpha1",
        "Canary" => "flagger.app/v1beta1",
        "InstanceSet" => "workloads.kubeblocks.io/v1",
        "Pod" | "Service" | "Event" => "v1",
        "Job" => "batch/v1",
        _ => "apps/v1",
    }
}

pub fn build_reference(id: &str) -> Value {
    let (kind, name) = id.split_once('/').unwrap();
    json!({"apiVersion": get_api_version(kind), "kind": kind, "name": name})
}

pub fn with_owner(owner: &str, object: Value) -> Value {
    merge_patch(
        object,
        json!({"metadata": {"ownerReferences": [merge_patch(build_reference(owner), json!({"controller": true}))]}}),
    )
}

impl SimulatedCluster {
    pub fn get(&self, id: &str) -> &Value {
        self.objects.get(id).unwrap_or(&Value::Null)
    }

    pub fn list_objects(&self, kind: &str) -> Vec<Value> {
        self.objects.values().filter(|object| object["kind"] == kind).cloned().collect()
    }

    pub fn list_children(&self, owner: &str, kind: &str) -> Vec<Value> {
        let (owner_kind, owner_name) = owner.split_once('/').unwrap();
        let is_owned = |object: &&Value| {
            let owner = &object["metadata"]["ownerReferences"][0];
            object["kind"] == kind && owner["name"] == owner_name && owner["kind"] == owner_kind
        };
        self.objects.values().filter(is_owned).cloned().collect()
    }

    fn emit_event(&mut self, event: &'static str, object: &Value) {
        self.log.push(WatchEvent { time: self.now, event, id: id(object), object: object.to_string() });
    }

    /// Creates or patches an object, as the API server would.
    pub fn write(&mut self, id: &str, patch: Value) -> &mut Self {
        let previous = self.get(id).clone();
        let (kind, name) = id.split_once('/').unwrap();
        let base = self.objects.get(id).cloned().unwrap_or_else(|| {
            let metadata = json!({"name": name, "namespace": "shop", "uid": format!("uid-{}", self.event_count()), "creationTimestamp": format_timestamp(self.now)});
            json!({"apiVersion": get_api_version(kind), "kind": kind, "metadata": metadata})
        });
        let mut object = merge_patch(base, patch);
        if object["spec"] != previous["spec"] {
            object["metadata"]["generation"] = (as_number(&previous["metadata"]["generation"]) + 1).into();
        }
        if object != previous {
            self.emit_event(if previous.is_null() { "ADDED" } else { "MODIFIED" }, &object);
            self.objects.insert(id.into(), object);
        }
        self
    }

    pub fn set_status(&mut self, id: &str, status: Value) -> &mut Self {
        self.write(id, json!({"status": status}))
    }

    fn write_as(&mut self, manager_entry: Value, id: &str, spec: Value) -> &mut Self {
        let mut manager_entries = as_items(&self.get(id)["metadata"]["managedFields"]).to_vec();
        manager_entries.retain(|other| other["fieldsV1"] != manager_entry["fieldsV1"]);
        manager_entries.push(manager_entry);
        self.write(id, json!({"metadata": {"managedFields": manager_entries}, "spec": spec}))
    }

    /// Patches `spec` with `kubectl` as the field manager, as `kubectl apply` does.
    pub fn apply(&mut self, id: &str, spec: Value) -> &mut Self {
        let manager_entry = json!({"manager": "kubectl", "time": format_timestamp(self.now), "fieldsV1": {"f:spec": {"f:template": {}}}});
        self.write_as(manager_entry, id, spec)
    }

    pub fn release_tag(&mut self, id: &str, tag: &str) -> &mut Self {
        self.apply(id, json!({"template": {"spec": build_template("", tag)["spec"]}}))
    }

    pub fn scale(&mut self, id: &str, replicas: i64) -> &mut Self {
        self.write(id, json!({"spec": {"replicas": replicas}}))
    }

    pub fn scale_as(&mut self, manager: &str, id: &str, replicas: i64) -> &mut Self {
        let manager_entry =
            json!({"manager": manager, "subresource": "scale", "fieldsV1": {"f:spec": {"f:replicas": {}}}});
        self.write_as(manager_entry, id, json!({"replicas": replicas}))
    }

    pub fn annotate(&mut self, id: &str, key: &str, value: impl Into<Value>) -> &mut Self {
        self.write(id, json!({"metadata": {"annotations": {key: value.into()}}}))
    }

    pub fn set_service(&mut self, name: &str, selector: Value) -> &mut Self {
        self.write(&format!("Service/{name}"), json!({"spec": {"selector": selector}}))
    }

    /// The object's conditions, with one of them set as of now.
    pub fn build_conditions(&self, id: &str, [name, status, reason, message]: [&str; 4]) -> Value {
        let (object, now) = (self.get(id), json!(format_timestamp(self.now)));
        let previous = find_condition(object, name);
        let since = if previous["status"] == status { &previous["lastTransitionTime"] } else { &now };
        let entry = json!({"type": name, "status": status, "reason": reason, "message": message, "lastUpdateTime": now, "lastTransitionTime": since});
        as_items(&object["status"]["conditions"])
            .iter()
            .filter(|entry| entry["type"] != name)
            .cloned()
            .chain([entry])
            .collect()
    }

    pub fn emit_warning(&mut self, object_id: &str, reason: &str, message: &str) -> &mut Self {
        let event = json!({"involvedObject": build_reference(object_id), "type": "Warning", "reason": reason, "message": message, "firstTimestamp": format_timestamp(self.now), "lastTimestamp": format_timestamp(self.now)});
        self.write(&format!("Event/event-{}", self.event_count()), event)
    }

    /// Removes an object, and then all that it owns.
    pub fn delete(&mut self, deleted_id: &str) -> &mut Self {
        let object = self.objects.remove(deleted_id).unwrap();
        self.emit_event("DELETED", &object);
        for child in ["Deployment", "ReplicaSet", "Service"].map(|kind| self.list_children(deleted_id, kind)).concat() {
            self.delete(&id(&child));
        }
        self.list_children(deleted_id, "Pod").iter().for_each(|pod| self.terminate_pod(pod));
        self
    }

    pub fn event_count(&self) -> usize {
        self.log.len()
    }

    /// Whether `time` has been reached. If not, schedules the controllers to run at `time`.
    pub fn check_timer(&mut self, time: i64) -> bool {
        self.timers.insert(time);
        time <= self.now
    }

    pub fn wait(&mut self, seconds: i64) -> &mut Self {
        let end = self.now + seconds;
        loop {
            let previous_event_count = self.event_count();
            self.run_controllers();
            if self.event_count() == previous_event_count && self.now == end {
                return self;
            } else if self.event_count() == previous_event_count {
                self.now = self.timers.range(self.now + 1..end).next().copied().unwrap_or(end);
            }
        }
    }

    /// Marks second 0 of the scenario, just after the program has started.
    pub fn start_watching(mut self) -> Self {
        self.wait(2 * STARTUP_LEAD_SECONDS);
        self.watched_since = self.now;
        self
    }

    /// Like `start_watching`, but an hour later, so that no earlier rollout is blamed.
    pub fn start_watching_after_idle(mut self) -> Self {
        self.wait(HOUR);
        self.start_watching()
    }

    /// The watch stream that a program started at `start` receives, with `lagging_kinds` delayed.
    pub fn build_stream(&self, start: i64, lagging_kinds: &[&str]) -> String {
        let (past, future) = self.log.split_at(self.log.partition_point(|line| line.time <= start));
        let latest: BTreeMap<_, _> = past.iter().map(|line| (&line.id, line)).collect();
        let listed =
            latest.into_values().filter(|line| line.event != "DELETED").map(|line| (start, "ADDED", &*line.object));
        let lag = |line: &WatchEvent| {
            if lagging_kinds.iter().any(|kind| line.id.starts_with(kind)) { WATCH_LAG_SECONDS } else { 0 }
        };
        let watched = future.iter().map(|line| (line.time + lag(line), line.event, &*line.object));
        let bookmark = |time| [(time, "BOOKMARK", r#"{"apiVersion":"v1","kind":"Pod","metadata":{}}"#)];
        let mut lines: Vec<_> =
            listed.chain(bookmark(start)).chain(watched).chain(bookmark(self.now + WATCH_LAG_SECONDS)).collect();
        lines.sort_by_key(|(time, ..)| *time);
        let to_json_line = |(time, event, object)| {
            format!("{{\"time\":\"{}\",\"type\":\"{event}\",\"object\":{object}}}\n", format_timestamp(time))
        };
        lines.into_iter().map(to_json_line).collect()
    }

    fn run_query(&self, arguments: &[&str], start: i64, lagging_kinds: &[&str]) -> Vec<Value> {
        run_with_input(
            build_audit_command().args(arguments).args(["--all", "--from", "-", "-o", "json"]),
            self.build_stream(start, lagging_kinds),
        )
        .parse_json_array()
    }

    pub fn list_findings(&self) -> Vec<Value> {
        self.run_query(&["findings"], self.watched_since - STARTUP_LEAD_SECONDS, &[])
    }

    /// The line of `timeline` that gives the verdict.
    pub fn get_verdict(&self, name: &str) -> String {
        let stream = self.build_stream(-1, &[]);
        run_with_input(build_audit_command().args(["timeline", name, "--from", "-"]), stream)
            .assert_success()
            .lines()
            .nth(2)
            .unwrap()
            .into()
    }

    pub fn list_records(&self, name: &str) -> Vec<Value> {
        self.run_query(&["timeline", name], self.watched_since - STARTUP_LEAD_SECONDS, &[])
    }

    /// The last record of each attempt that began in the scenario.
    pub fn list_attempts(&self, name: &str) -> Vec<Value> {
        let mut records = self.list_records(name);
        records.retain(|record| record["type"] == "attempt" && record["trigger"] != "first-sight");
        records.chunk_by(|a, b| a["id"] == b["id"]).map(|group| group[group.len() - 1].clone()).collect()
    }

    /// Asserts that exactly the `expected` findings open, as (`kind workload cause`, due second). Returns them in
    /// order.
    /// The same findings must open when the workloads are watched from creation, with each of `LAGGING_KINDS` delayed.
    #[track_caller]
    pub fn assert_findings(&self, expected: &[(&str, i64)]) -> Vec<Value> {
        let mut findings = self.list_findings();
        let summary = |finding: &Value| summarize_findings(std::slice::from_ref(finding)).remove(0);
        findings.sort_by_key(|finding| expected.iter().position(|(candidate, _)| *candidate == summary(finding)));
        let opened = findings.iter().map(|finding| {
            let (summary, at) = (summary(finding), parse_seconds(&finding["opened_at"]) - self.watched_since);
            let on_time =
                expected.iter().find(|(candidate, due)| *candidate == summary && (due - 1..=due + 15).contains(&at));
            (summary, on_time.map_or(at, |(_, due)| *due))
        });
        let expected: Vec<_> = expected.iter().map(|(summary, due)| (summary.to_string(), *due)).collect();
        let summaries: Vec<_> = findings.iter().map(|finding| as_text(&finding["summary"])).collect();
        assert_eq!(opened.collect::<Vec<_>>(), expected, "{summaries:?}");
        for lagging_kinds in LAGGING_KINDS {
            assert_eq!(
                summarize_findings(&self.run_query(&["findings"], -1, lagging_kinds)),
                summarize_findings(&findings),
                "from creation, with {lagging_kinds:?} late"
            );
        }
        findings
    }

    /// Asserts that no finding opens up to 15 minutes from now, also if the program starts later in the scenario.
    #[track_caller]
    pub fn assert_no_findings(&mut self) {
        self.wait(900).assert_findings(&[]);
        let mut starts: Vec<_> =
            self.log.iter().map(|line| line.time).filter(|time| *time >= self.watched_since).collect();
        starts.dedup();
        for start in starts.iter().step_by(starts.len() / COLD_START_COUNT + 1) {
            let summaries = summarize_findings(&self.run_query(&["findings"], *start, &[]));
            assert!(summaries.is_empty(), "{summaries:?} after a start at second {}", start - self.watched_since);
        }
    }
}

#[track_caller]
pub fn assert_mentions(value: &Value, fragment: &str) {
    assert!(value.to_string().contains(fragment), "no {fragment:?} in {value}");
}
