//! Pods decoded from protobuf equal the same pods decoded from JSON.

use crate::support::{cluster::Cluster, daemon::Daemon, objects::*, *};
use reqwest::Method;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// Builds a pod with every field that the decoder reads.
fn build_full_pod() -> Value {
    let timing = json!({"initialDelaySeconds": 3, "timeoutSeconds": 4, "periodSeconds": 5, "failureThreshold": 6});
    let probe = |handler: &str, value: Value| {
        let mut probe = timing.clone();
        probe[handler] = value;
        probe
    };
    let quantities = json!({"cpu": "250m", "memory": "64Mi", "ephemeral-storage": "1Gi"});
    let app = json!({
        "name": "app", "image": "app:v1", "env": [{"name": "A", "value": SECRET}], "resources": {"limits": quantities, "requests": quantities},
        "ports": [{"name": "http", "containerPort": 80}, {"containerPort": 81}],
        "readinessProbe": probe("httpGet", json!({"path": "/é\"?a", "port": "http"})),
        "livenessProbe": probe("tcpSocket", json!({"port": 81})), "startupProbe": probe("grpc", json!({"port": 82})),
    });
    let sidecar =
        json!({"name": "side", "image": "side", "livenessProbe": probe("exec", json!({"command": [SECRET]}))});
    let terminated = json!({"terminated": {"exitCode": -1, "reason": "Error", "startedAt": "2026-01-01T00:00:00Z", "finishedAt": format_now()}});
    let status = |name: &str, state: Value| json!({"name": name, "image": name, "imageID": "", "ready": name == "side", "restartCount": 300, "state": state, "lastState": terminated});
    let waiting = json!({"waiting": {"reason": "CreateContainerConfigError", "message": "configmap \"a\" not found"}});
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "name": "full", "labels": {"app": "full", "empty": ""}, "annotations": {"rollout-audit/a": "b\n"}, "finalizers": ["a.example/b", "a.example/c"],
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "set", "uid": "1", "controller": true}],
        },
        "spec": {"nodeName": "node", "containers": [app, sidecar], "initContainers": [{"name": "init", "image": "init"}], "readinessGates": [{"conditionType": "a.example/gate"}]},
        "status": {
            "phase": "Running", "reason": "Why", "message": "because",
            "conditions": [{"type": "Ready", "status": "False", "reason": "Not", "message": "yet", "lastTransitionTime": format_now()}, {"type": "Bare", "status": "True"}],
            "containerStatuses": [status("app", waiting), status("side", json!({"running": {"startedAt": format_now()}}))],
            "initContainerStatuses": [status("init", terminated.clone())],
        },
    })
}

/// Returns the last version of each pod in `recording`, keyed by name.
fn parse_pods(recording: &str) -> BTreeMap<String, Value> {
    let objects = recording.lines().filter_map(|line| Some(serde_json::from_str::<Value>(line).ok()?["object"].take()));
    objects.filter(|object| object["kind"] == "Pod").map(|pod| (pod["metadata"]["name"].to_string(), pod)).collect()
}

#[test]
fn listed_and_watched_pods_equal_their_json() {
    let (cluster, directory) = (&Cluster::shared(), tempfile::tempdir().unwrap());
    cluster.create_namespace("encoded");
    let create_pod = |name: &str| {
        let mut pod = build_full_pod();
        (pod["metadata"]["name"], pod["metadata"]["namespace"]) = (name.into(), "encoded".into());
        cluster.create(&pod)
    };
    // Enough pods for more than two list pages.
    (0..210).for_each(|index| drop(create_pod(&format!("listed-{index}"))));
    let file = directory.path().join("recording");
    let mut record = cluster.build_audit_command("admin");
    let _recorder = Process::start(record.args(["record", "-n", "encoded"]).arg(&file), &directory.path().join("log"));
    let read_recorded_pods = || parse_pods(&std::fs::read_to_string(&file).unwrap_or_default());
    wait_until("the list", || read_recorded_pods().len() == 210);
    cluster.delete(&create_pod("watched"));
    wait_until("the watch", || {
        read_recorded_pods().get("\"watched\"").is_some_and(|pod| pod["metadata"]["deletionTimestamp"].is_string())
    });
    let items = cluster.send_request(Method::GET, "/api/v1/namespaces/encoded/pods", None)["items"].take();
    let lines = items.as_array().unwrap().iter().cloned().map(|mut pod| {
        (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
        json!({"time": format_now(), "type": "ADDED", "object": pod}).to_string() + "\n"
    });
    let json_pods = parse_pods(
        &run_with_input(build_audit_command().args(["record", "--from", "-"]), lines.collect::<String>())
            .assert_success(),
    );
    wait_until("the last write", || read_recorded_pods().len() == json_pods.len());
    read_recorded_pods().iter().for_each(|(name, pod)| assert_eq!(pod, &json_pods[name]));
    let daemon = Daemon::for_cluster(cluster, "admin", &["-n", "encoded"]).into_started();
    assert_eq!(daemon.get_metric("watch_events_total{resource=\"pods\""), Some(211.0));
}
