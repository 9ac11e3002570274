//! Many workloads that fail for the same cause send a single notification.

use crate::{
    kubelet::*,
    simulated_cluster::*,
    support::{build_audit_command, run_with_input, summarize_findings},
};
use serde_json::{Value, json};

const REGISTRY_OUTAGE: PodBehavior = PodBehavior::Waits("ErrImagePull", "failed to pull: 503 Service Unavailable");
const INSUFFICIENT_CPU: PodBehavior =
    PodBehavior::Unscheduled("Unschedulable", "0/3 nodes are available: 3 Insufficient cpu.");

/// Releases `count` workloads, `interval` seconds apart, whose new pods follow `behavior`.
fn create_failing_workloads(count: usize, interval: i64, behavior: PodBehavior, spec: Value) -> SimulatedCluster {
    let (mut cluster, ids) =
        (SimulatedCluster::default(), Vec::from_iter((0..count).map(|number| format!("Deployment/app{number}"))));
    ids.iter().for_each(|id| _ = cluster.deploy(id, spec.clone()));
    let mut cluster = cluster.start_watching_after_idle();
    cluster.set_pod_behavior("v2", behavior);
    ids.iter().enumerate().for_each(|(number, id)| _ = cluster.release_tag(id, &format!("v2.{number}")).wait(interval));
    cluster
}

fn list_notifying_findings(cluster: &SimulatedCluster) -> Vec<String> {
    summarize_findings(&Vec::from_iter(
        cluster.list_findings().into_iter().filter(|finding| finding["part_of"].is_null()),
    ))
}

#[test]
fn an_outage_is_one_finding_until_it_is_fixed() {
    for (behavior, summary, subject) in [
        (REGISTRY_OUTAGE, "mass-failure - image-pull", "registry docker.io"),
        (INSUFFICIENT_CPU, "mass-failure - unschedulable", "capacity"),
    ] {
        let mut cluster = create_failing_workloads(6, 5, behavior, json!({}));
        assert_eq!(list_notifying_findings(cluster.wait(900)), [summary]);
        assert_eq!(
            [&cluster.list_findings()[0]["subject"], &cluster.list_findings()[0]["severity"]],
            [subject, "warning"]
        );
        cluster.set_pod_behavior("v2", PodBehavior::ReadyAfter(100)).wait(900);
        assert!(
            list_notifying_findings(&cluster) == [summary]
                && cluster.list_findings().iter().all(|finding| finding["resolved_at"].is_string())
        );
    }
}

#[test]
fn it_turns_critical_with_one_of_its_workloads() {
    let mut cluster = create_failing_workloads(5, 1, REGISTRY_OUTAGE, json!({}));
    cluster.wait(200).set_pod_behavior("app0", REGISTRY_OUTAGE).wait(200);
    assert_eq!(list_notifying_findings(&cluster), ["mass-failure - image-pull"]);
    let mass_failure = cluster.list_findings().into_iter().find(|finding| finding["kind"] == "mass-failure").unwrap();
    assert_eq!((as_text(&mass_failure["severity"]), &mass_failure["users_affected"]), ("critical", &json!(true)));
}

#[test]
fn few_slow_or_unrelated_failures_each_notify() {
    for (count, interval, behavior) in
        [(4, 1, REGISTRY_OUTAGE), (6, 100, REGISTRY_OUTAGE), (6, 1, CRASHES), (6, 1, IMAGE_NOT_FOUND)]
    {
        let summaries = list_notifying_findings(
            create_failing_workloads(count, interval, behavior, json!({"progressDeadlineSeconds": 3600})).wait(300),
        );
        assert!(
            summaries.len() == count && summaries.iter().all(|summary| summary.starts_with("revision-failing")),
            "{summaries:?}"
        );
    }
}

#[test]
fn a_workload_that_is_left_over_notifies_by_itself() {
    let mut cluster = create_failing_workloads(6, 1, REGISTRY_OUTAGE, json!({"progressDeadlineSeconds": 3600}));
    cluster
        .wait(200)
        .set_pod_behavior("v2", PodBehavior::ReadyAfter(2))
        .set_pod_behavior("v2.5", REGISTRY_OUTAGE)
        .wait(200);
    assert_eq!(list_notifying_findings(&cluster), ["mass-failure - image-pull", "revision-failing app5 image-pull"]);
}

#[test]
fn an_outage_in_a_further_namespace_notifies_once_by_itself() {
    let mut cluster = create_failing_workloads(9, 1, REGISTRY_OUTAGE, json!({"progressDeadlineSeconds": 3600}));
    cluster.wait(200).set_pod_behavior("app0", REGISTRY_OUTAGE).wait(100);
    // app7 and app8 are in the namespace `payments`; app1 shares a namespace with the outage that already notified.
    cluster
        .set_pod_behavior("app7", REGISTRY_OUTAGE)
        .wait(20)
        .set_pod_behavior("app8", REGISTRY_OUTAGE)
        .set_pod_behavior("app1", REGISTRY_OUTAGE)
        .wait(200);
    let move_to_payments = |line: &str| match line.contains("app7") || line.contains("app8") {
        true => line.replace(r#""namespace":"shop""#, r#""namespace":"payments""#) + "\n",
        false => format!("{line}\n"),
    };
    let stream = String::from_iter(cluster.build_stream(-1, &[]).lines().map(move_to_payments));
    let findings = run_with_input(build_audit_command().args(["findings", "-o", "json", "--from", "-"]), stream)
        .parse_json_array();
    assert_eq!(findings.iter().filter(|finding| finding["kind"] == "not-serving").count(), 4);
    let critical =
        findings.into_iter().filter(|finding| finding["part_of"].is_null() && finding["severity"] == "critical");
    assert_eq!(
        summarize_findings(&Vec::from_iter(critical)),
        ["mass-failure - image-pull", "not-serving app7 image-pull"]
    );
}
