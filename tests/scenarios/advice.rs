//! The blame and the advice for each kind of failure.

use crate::{
    builtin::{DB, WEB, build_recreate_spec},
    kubelet::*,
    simulated_cluster::*,
    support::summarize_findings,
};
use serde_json::{Value, json};

const MISSING_CONFIG_KEY: PodBehavior =
    PodBehavior::Waits("CreateContainerConfigError", "couldn't find key URL in ConfigMap shop/web");
const INSUFFICIENT_CPU: PodBehavior =
    PodBehavior::Unscheduled("Unschedulable", "0/3 nodes are available: 3 Insufficient cpu.");

fn create_default_cluster() -> SimulatedCluster {
    SimulatedCluster::with_workload(WEB, json!({}))
}

/// Asserts the primary finding's `blame` and next step. Only the blames `release` and `unknown` may advise an undo.
#[track_caller]
fn assert_advice(cluster: &mut SimulatedCluster, blame: &str, fragment: &str) -> Value {
    let finding = cluster
        .wait(400)
        .list_findings()
        .into_iter()
        .find(|finding| finding["resolved_at"].is_null())
        .expect("an open finding");
    assert_eq!(finding["blame"], blame, "{finding}");
    assert_mentions(&finding["next_step"], fragment);
    assert!(matches!(blame, "release" | "unknown") || !as_text(&finding["next_step"]).contains("undo"), "{finding}");
    finding
}

fn build_container_patch(fields: Value) -> Value {
    json!({"template": {"spec": {"containers": [merge_patch(json!({"name": "app", "image": "shop/app:v2"}), fields)]}}})
}

fn find_pod_with_tag(cluster: &SimulatedCluster, tag: &str) -> String {
    id(cluster.list_objects("Pod").iter().find(|pod| is_live(pod) && get_image(pod).ends_with(tag)).unwrap())
}

#[test]
fn a_release_is_blamed_only_for_what_its_change_can_explain() {
    for (behavior, fields, blame, fragment) in [
        (MISSING_CONFIG_KEY, json!({}), "environment", "restore the ConfigMap"),
        (MISSING_CONFIG_KEY, json!({"envFrom": [{"configMapRef": {"name": "web"}}]}), "release", "--to-revision=1"),
        (INSUFFICIENT_CPU, json!({}), "environment", "add a node"),
        (INSUFFICIENT_CPU, json!({"resources": {"requests": {"cpu": "64"}}}), "release", "--to-revision=1"),
        (PodBehavior::Waits("ErrImagePull", "429 Too Many Requests"), json!({}), "environment", "check the registry"),
        (CRASHES, json!({}), "release", "revision 1 (shop/app:v1)"),
    ] {
        assert_advice(
            create_default_cluster().set_pod_behavior("v2", behavior).apply(WEB, build_container_patch(fields)),
            blame,
            fragment,
        );
    }
}

#[test]
fn the_request_that_does_not_fit_is_named() {
    let requests = build_container_patch(json!({"resources": {"requests": {"cpu": "64", "memory": "1Gi"}}}));
    assert_mentions(
        &assert_advice(
            create_default_cluster().set_pod_behavior("v2", INSUFFICIENT_CPU).apply(WEB, requests),
            "release",
            "undo",
        )["cause"],
        "it requests cpu 64 (",
    );
}

#[test]
fn a_restart_is_no_release() {
    let restart = json!({"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "now"}}}});
    assert_advice(
        SimulatedCluster::with_workload(WEB, build_recreate_spec())
            .set_pod_behavior("app", CRASHES)
            .apply(WEB, restart),
        "environment",
        "what changed around it",
    );
}

#[test]
fn a_release_that_crashed_after_it_rolled_out_is_not_returned_to() {
    let mut cluster = create_default_cluster();
    cluster
        .release_tag(WEB, "v2")
        .wait(100)
        .set_pod_behavior("v2", CRASHES)
        .wait(30)
        .set_pod_behavior("v3", IMAGE_NOT_FOUND)
        .release_tag(WEB, "v3");
    let advice = Value::from(cluster.wait(400).list_findings()).to_string();
    assert!(advice.contains("--to-revision=1") && !advice.contains("--to-revision=2"), "{advice}");
}

#[test]
fn with_no_revision_left_the_image_is_given() {
    let mut cluster = SimulatedCluster::with_workload(WEB, build_recreate_spec());
    let old = id(&cluster.list_objects("ReplicaSet")[0]);
    cluster.set_pod_behavior("v2", CRASHES).release_tag(WEB, "v2").wait(10).delete(&old);
    let finding = assert_advice(&mut cluster, "release", "(shop/app:v1) again: no revision is left");
    assert!(as_items(&finding["steps"]).iter().all(|step| step["changes"] == false));
}

#[test]
fn a_pod_that_would_come_back_on_its_old_revision_is_not_just_deleted() {
    for (strategy, fragment) in [
        (json!({"type": "RollingUpdate"}), "&& kubectl patch statefulset/db"),
        (json!({"type": "RollingUpdate", "rollingUpdate": {"partition": 1}}), "lower the partition to 0"),
    ] {
        let mut cluster = SimulatedCluster::with_workload(DB, json!({"updateStrategy": strategy}));
        assert_advice(
            cluster.set_pod_behavior("db-0", PodBehavior::Unready).wait(10).release_tag(DB, "v2"),
            "old-release",
            fragment,
        );
    }
}

#[test]
fn a_finalizer_that_holds_a_finished_pod_is_named() {
    let mut cluster = SimulatedCluster::with_workload(DB, json!({}));
    cluster
        .write("Pod/db-2", json!({"metadata": {"finalizers": ["example.com/backup"]}}))
        .ignored
        .insert("Pod/db-2".into());
    cluster.release_tag(DB, "v2").wait(2).set_status("Pod/db-2", json!({"phase": "Succeeded"}));
    assert_mentions(&assert_advice(&mut cluster, "environment", "finalizer")["cause"], "example.com/backup");
}

#[test]
fn a_probe_is_blamed_only_if_it_had_the_time_to_kill() {
    let probe = json!({"startupProbe": {"httpGet": {"path": "/up?token=S3", "port": 80}, "periodSeconds": 5, "failureThreshold": 4}});
    for (run_seconds, detail) in
        [(20, "killed by its startup probe (GET /up on port 80): HTTP 503"), (2, "exits with code 0")]
    {
        let mut cluster = create_default_cluster();
        let pod = find_pod_with_tag(
            cluster
                .set_pod_behavior("v2", PodBehavior::Crashes(run_seconds, "Completed", 0))
                .apply(WEB, build_container_patch(probe.clone()))
                .wait(1),
            "v2",
        );
        let pods: Vec<_> = cluster
            .wait(5)
            .list_objects("Pod")
            .iter()
            .filter(|pod| get_image(pod).ends_with("v2"))
            .map(id)
            .chain([pod])
            .collect();
        for pod in pods {
            cluster.emit_warning(&pod, "Unhealthy", "Startup probe failed: HTTP probe failed with statuscode: 503");
        }
        assert_mentions(&assert_advice(&mut cluster, "release", "--to-revision=1")["cause"], detail);
    }
}

#[test]
fn pods_that_a_node_terminates_open_no_finding() {
    for (reason, message, interval) in [
        ("Terminated", "Pod was terminated in response to imminent node shutdown.", 30),
        ("Evicted", "The node was low on resource: memory.", 0),
    ] {
        let mut cluster = create_default_cluster();
        cluster.release_tag(WEB, "v2").wait(100);
        for pod in cluster.list_objects("Pod").iter().map(id) {
            cluster.ignored.insert(pod.clone());
            cluster.set_status(&pod, json!({"phase": "Failed", "reason": reason, "message": message})).wait(interval);
        }
        cluster.assert_no_findings();
    }
}

#[test]
fn a_service_that_publishes_unready_pods_sends_users_to_them() {
    for (cluster_ip, finding_count) in [("10.0.0.1", 1), ("None", 2)] {
        let mut cluster = SimulatedCluster::with_workload(WEB, build_recreate_spec());
        cluster.write("Service/web", json!({"spec": {"publishNotReadyAddresses": true, "clusterIP": cluster_ip}}));
        let findings =
            cluster.set_pod_behavior("v2", PodBehavior::Unready).release_tag(WEB, "v2").wait(900).list_findings();
        assert_eq!(
            (findings.len(), &findings[0]["users_affected"]),
            (finding_count, &json!(true)),
            "{:?}",
            summarize_findings(&findings)
        );
    }
}

#[test]
fn a_port_that_is_only_no_longer_declared_is_no_mismatch() {
    let ports = |numbers: &[i64]| json!({"ports": numbers.iter().map(|number| json!({"containerPort": number})).collect::<Vec<_>>()});
    for (new_ports, expected) in [(&[9000][..], &[][..]), (&[81, 9000], &["service-mismatch web config-error"])] {
        let mut cluster = SimulatedCluster::with_workload(
            WEB,
            build_container_patch(merge_patch(ports(&[80, 9000]), json!({"image": "shop/app:v1"}))),
        );
        cluster
            .write("Service/web", json!({"spec": {"ports": [{"port": 80}]}}))
            .apply(WEB, build_container_patch(ports(new_ports)));
        assert_eq!(summarize_findings(&cluster.wait(400).list_findings()), expected);
    }
}

#[test]
fn credentials_in_an_image_name_are_dropped() {
    let mut cluster = create_default_cluster();
    cluster.set_pod_behavior(
        "v2",
        PodBehavior::Waits("InvalidImageName", "couldn't parse image name \"ci:S3@shop/app:v2\""),
    );
    let finding = assert_advice(
        cluster.apply(WEB, build_container_patch(json!({"image": "ci:S3@shop/app:v2"}))),
        "release",
        "undo",
    );
    assert!(!json!([finding, cluster.list_attempts("web")]).to_string().contains("S3"));
}
