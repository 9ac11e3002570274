//! Causes of pod failures, and when they open a finding.

use crate::{builtin::WEB, kubelet::*, simulated_cluster::*};
use serde_json::json;

const QUOTA_ERROR: &str = "pods \"x\" is forbidden: exceeded quota: compute";

fn release_with_behavior(behavior: PodBehavior) -> SimulatedCluster {
    let mut cluster = SimulatedCluster::with_workload(WEB, json!({}));
    cluster.set_pod_behavior("v2", behavior).release_tag(WEB, "v2").wait(1);
    cluster
}

fn find_new_pod(cluster: &SimulatedCluster) -> String {
    id(cluster.list_objects("Pod").iter().find(|pod| get_image(pod).ends_with("v2")).unwrap())
}

#[track_caller]
fn assert_failing(cluster: &mut SimulatedCluster, (summary, due): (&str, i64), detail: &str) {
    let findings = cluster.wait(500).assert_findings(&[(&format!("revision-failing {summary}"), due)]);
    assert_mentions(&findings[0]["cause"]["detail"], detail);
    assert!(findings[0]["resolved_at"].is_null());
}

#[test]
fn each_cause_comes_with_its_detail() {
    let unschedulable = |message| PodBehavior::Unscheduled("Unschedulable", message);
    for (behavior, cause, due, detail) in [
        (IMAGE_NOT_FOUND, "image-pull", 60, "shop/app:v2 cannot be pulled: not found"),
        (PodBehavior::Waits("InvalidImageName", ""), "image-pull", 60, "the name is invalid"),
        (CRASHES, "crash-loop", 60, "container app exits with code 3"),
        (PodBehavior::Crashes(0, "Completed", 0), "crash-loop", 60, "exits with code 0"),
        (PodBehavior::Crashes(0, "StartError", 128), "crash-loop", 60, "cannot start its command"),
        (PodBehavior::Crashes(0, "OOMKilled", 137), "oom-killed", 60, "memory limit"),
        (PodBehavior::InitCrashes, "crash-loop", 60, "init container helper exits with code 7"),
        (PodBehavior::SidecarCrashes, "crash-loop", 60, "container helper exits with code 7"),
        (
            PodBehavior::Waits("CreateContainerConfigError", "couldn't find key URL in Secret shop/db"),
            "config-error",
            60,
            "key URL",
        ),
        (unschedulable("0/3 nodes are available: 3 Insufficient cpu."), "unschedulable", 300, "Insufficient cpu"),
        (unschedulable("pod has unbound immediate PersistentVolumeClaims."), "volume", 300, "unbound"),
    ] {
        assert_failing(&mut release_with_behavior(behavior), (&format!("web {cause}"), due), detail);
    }
}

#[test]
fn a_volume_that_cannot_be_mounted() {
    let mut cluster = release_with_behavior(PodBehavior::Waits("ContainerCreating", ""));
    cluster.emit_warning(
        &find_new_pod(&cluster),
        "FailedMount",
        "MountVolume.SetUp failed: configmap settings not found",
    );
    assert_failing(&mut cluster, ("web volume", 300), "configmap settings");
}

#[test]
fn a_mount_that_failed_once_is_not_blamed_for_a_slow_pull() {
    let mut cluster = release_with_behavior(PodBehavior::Waits("ContainerCreating", ""));
    let pod = find_new_pod(&cluster);
    cluster.emit_warning(&pod, "FailedMount", "failed to sync configmap cache").wait(2).ignored.insert(pod.clone());
    cluster.set_status(
        &pod,
        json!({"conditions": cluster.build_conditions(&pod, ["PodReadyToStartContainers", "True", "", ""])}),
    );
    cluster.wait(400).ignored.clear();
    cluster.set_pod_behavior("v2", PodBehavior::ReadyAfter(2)).assert_no_findings();
}

#[test]
fn a_quota_rejects_the_pods() {
    for (id, summary) in [(WEB, "web pod-refused"), ("StatefulSet/db", "db pod-refused")] {
        let mut cluster = SimulatedCluster::with_workload(id, json!({}));
        cluster.pod_create_error = Some(QUOTA_ERROR);
        cluster.release_tag(id, "v2").wait(2).emit_warning(
            "StatefulSet/db",
            "FailedCreate",
            &format!("create Pod failed error: {QUOTA_ERROR}"),
        );
        assert_failing(&mut cluster, (summary, 60), "exceeded quota: compute");
    }
}

#[test]
fn a_crash_loop_that_is_ready_between_crashes_opens_once() {
    for run_seconds in [5, 20, 100] {
        let mut cluster = SimulatedCluster::with_workload(WEB, json!({}));
        let pod = cluster.release_tag(WEB, "v2").wait(30).list_objects("Pod").remove(0);
        let findings = cluster
            .set_pod_behavior(name(&pod), PodBehavior::Crashes(run_seconds, "Error", 1))
            .wait(HOUR)
            .list_findings();
        assert_eq!(crate::support::summarize_findings(&findings), ["revision-failing web crash-loop"]);
        assert!(findings[0]["resolved_at"].is_null());
    }
}

#[test]
fn a_transient_fault_opens_no_finding() {
    let no_node = PodBehavior::Unscheduled("Unschedulable", "Insufficient cpu");
    let gated = PodBehavior::Unscheduled("SchedulingGated", "");
    for (behavior, duration) in
        [(CRASHES, 45), (PodBehavior::InitCrashes, 45), (IMAGE_NOT_FOUND, 45), (no_node, 280), (gated, 550)]
    {
        release_with_behavior(behavior)
            .wait(duration)
            .set_pod_behavior("v2", PodBehavior::ReadyAfter(30))
            .assert_no_findings();
    }
}

#[test]
fn a_finding_resolves_a_minute_after_the_fix() {
    let findings = release_with_behavior(CRASHES)
        .wait(199)
        .release_tag(WEB, "v3")
        .wait(300)
        .assert_findings(&[("revision-failing web crash-loop", 60)]);
    assert!(
        (195..=210).contains(&(parse_seconds(&findings[0]["resolved_at"]) - parse_seconds(&findings[0]["opened_at"])))
    );
}
