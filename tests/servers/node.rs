//! The real kube-controller-manager and one simulated node, because a real kubelet needs root and a container runtime.

use crate::support::{cluster::Cluster, objects::format_now, *};
use reqwest::Method;
use serde_json::{Value, json};

pub fn start_controllers(cluster: &Cluster) -> Process {
    cluster.send_request(Method::POST, "/api/v1/nodes", Some(&json!({"metadata": {"name": "node"}})));
    cluster.send_request(Method::PATCH, "/api/v1/nodes/node", Some(&json!({"spec": {"taints": null}})));
    let mut manager = build_tool_command("kube-controller-manager");
    manager.args([
        "--leader-elect=false",
        "--secure-port=0",
        "--controllers=deployment,replicaset,statefulset,daemonset",
        "--kubeconfig",
    ]);
    Process::start(manager.arg(cluster.write_token_kubeconfig("admin")), &cluster.dir.path().join("controllers.log"))
}

/// Schedules, starts and stops pods. A pod crashes if its image contains `crash` or its ConfigMap has `mode: bad` at
/// start.
pub fn run_pods(cluster: &Cluster) {
    for pod in cluster.send_request(Method::GET, "/api/v1/pods", None)["items"].as_array().unwrap() {
        let (metadata, image) = (&pod["metadata"], pod["spec"]["containers"][0]["image"].as_str().unwrap());
        let namespace = format!("/api/v1/namespaces/{}", metadata["namespace"].as_str().unwrap());
        let path = format!("{namespace}/pods/{}", metadata["name"].as_str().unwrap());
        // Ignore errors: a controller may have replaced the pod since the list request.
        let call = |method, path: String, body: Value| drop(cluster.try_request(method, &path, Some(&body), "kubelet"));
        if metadata["deletionTimestamp"].is_string() {
            call(Method::DELETE, path, json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}));
        } else if pod["spec"]["nodeName"].is_null() {
            call(
                Method::POST,
                path + "/binding",
                json!({"metadata": {"name": metadata["name"]}, "target": {"name": "node"}}),
            );
        } else if pod["status"]["phase"] == "Pending" {
            let config = cluster.send_request(Method::GET, &format!("{namespace}/configmaps/web"), None);
            let is_healthy = !image.contains("crash") && config["data"]["mode"] != "bad";
            let mut container = json!({"name": "app", "image": image, "imageID": "", "ready": is_healthy, "restartCount": 0, "state": {"running": {"startedAt": format_now()}}});
            if !is_healthy {
                container["state"] = json!({"waiting": {"reason": "CrashLoopBackOff"}});
                container["lastState"] =
                    json!({"terminated": {"exitCode": 1, "startedAt": format_now(), "finishedAt": format_now()}});
            }
            let ready = json!({"type": "Ready", "status": if is_healthy { "True" } else { "False" }, "lastTransitionTime": format_now()});
            let status = json!({"phase": "Running", "conditions": [ready], "containerStatuses": [container]});
            call(Method::PATCH, path + "/status", json!({"metadata": {"uid": metadata["uid"]}, "status": status}));
        }
    }
}
