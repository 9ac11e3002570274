//! The verdicts of workloads that have no finding.

use crate::{builtin::*, kubelet::*, simulated_cluster::*, support::summarize_findings};
use serde_json::json;

#[test]
fn pods_that_fail_long_after_a_rollout_are_unhealthy() {
    for id in [WEB, DB] {
        let (mut cluster, name) =
            (SimulatedCluster::with_workload(id, json!({"replicas": 1})), id.split_once('/').unwrap().1);
        assert_eq!(cluster.get_verdict(name), "OK: no open findings");
        cluster.set_pod_behavior(name, CRASHES).wait(HOUR).assert_no_findings();
        let verdict = cluster.get_verdict(name);
        assert!(
            verdict.starts_with("UNHEALTHY: ") && verdict.contains("1 pod failing for 1h15m (crash-loop: "),
            "{verdict}"
        );
        assert_eq!(
            cluster.set_pod_behavior(name, PodBehavior::ReadyAfter(2)).evict_pod(name).wait(900).get_verdict(name),
            "OK: no open findings"
        );
    }
}

#[test]
fn a_slow_rollout_shows_its_fault_and_the_previous_startup_time() {
    let mut cluster = SimulatedCluster::default().start_watching();
    cluster.set_pod_behavior("v1", PodBehavior::ReadyAfter(4)).deploy(WEB, json!({})).wait(HOUR);
    let verdict =
        cluster.set_pod_behavior("v2", PodBehavior::Unready).release_tag(WEB, "v2").wait(177).get_verdict("web");
    assert!(verdict.starts_with("ROLLING: revision 2, for 3m; 1 pod unready for 3m ("), "{verdict}");
    assert!(verdict.ends_with("); the last release's pods took 4s"), "{verdict}");
}

#[test]
fn a_warning_after_many_others_has_its_record() {
    let mut cluster = SimulatedCluster::with_workload(WEB, json!({}));
    cluster.set_pod_behavior("v2", PodBehavior::Unready).release_tag(WEB, "v2");
    for letter in ('a'..='z').chain('A'..='Z') {
        cluster.wait(2).emit_warning(WEB, "Noise", &format!("about {letter}"));
    }
    assert_eq!(cluster.wait(2).list_records("web").iter().filter(|record| record["reason"] == "Noise").count(), 52);
}

#[test]
fn without_access_to_namespaces_a_deletion_of_all_pods_opens_no_finding_while_they_stop() {
    let mut cluster = SimulatedCluster::with_workload("Deployment/web", json!({}));
    cluster.release_tag("Deployment/web", "v2").wait(100);
    cluster.ignored.extend(cluster.list_objects("ReplicaSet").iter().map(id));
    let deletion_end = format_timestamp(cluster.now + 120);
    cluster
        .list_objects("Pod")
        .iter()
        .for_each(|pod| _ = cluster.write(&id(pod), json!({"metadata": {"deletionTimestamp": deletion_end}})));
    assert_eq!(summarize_findings(&cluster.wait(170).list_findings()), [""; 0]);
    // The namespace would be gone by now, so this is an outage after all.
    assert!(cluster.wait(60).list_findings().iter().any(|finding| finding["kind"] == "not-serving"));
}
