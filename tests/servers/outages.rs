//! Every kind of API server outage produces a gap record and a metric, and no finding.

use crate::{
    relay::Relay,
    support::store::*,
    support::{cluster::Cluster, daemon::Daemon, objects::*, *},
};
use rollout_audit::model::{Record, RecordPayload};
use serde_json::Value;
use std::time::Duration;

fn read_gap_records(daemon: &Daemon, reason: &str) -> Vec<Value> {
    let is_gap =
        |record: &Record| matches!(record.payload, RecordPayload::Gap { reason: own, .. } if own.to_string() == reason);
    read_stored_records(&daemon.data_dir())
        .into_iter()
        .filter(is_gap)
        .map(|record| serde_json::to_value(record).unwrap())
        .collect()
}

fn wait_until_stale(daemon: &Daemon) {
    wait_until("blind_seconds to exceed 0", || daemon.get_metric("blind_seconds") > Some(0.0));
    assert!(daemon.run_query(&["findings"]).stderr.contains("watch outage since"));
}

fn wait_for_gap_end(daemon: &Daemon, reason: &str) {
    let is_counted = || daemon.get_metric(&format!("gaps_total{{reason=\"{reason}\"}}")) >= Some(1.0);
    wait_until("the gap to end", || is_counted() && daemon.get_metric("blind_seconds") == Some(0.0));
    wait_until("the gap's record", || {
        read_gap_records(daemon, reason).last().is_some_and(|gap| gap["until"].is_string())
    });
}

fn wait_for_success(daemon: &Daemon, name: &str) {
    let is_success = |record: &Value| record["revision"] == "2" && record["outcome"] == "succeeded";
    wait_until("the outcome", || daemon.get_timeline(name).iter().any(is_success));
}

/// When `disrupt` runs, one rollout is pending and another is in progress. Both succeed after `restore`.
fn assert_outage_is_gap(
    namespace: &str,
    duration: Duration,
    disrupt: impl FnOnce(&Cluster),
    restore: impl FnOnce(&Cluster),
) {
    let cluster = &Cluster::start();
    cluster.create_namespace(namespace);
    let [mut pending, mut in_progress] =
        ["asked", "begun"].map(|name| TestDeployment::deploy(cluster, namespace, name));
    let mut daemon = Daemon::for_cluster(cluster, "admin", &["-n", namespace]).into_started();
    in_progress.apply_image("app:v2");
    in_progress.reconcile();
    pending.apply_image("app:v2");
    wait_until("the change", || daemon.get_timeline("asked").iter().any(|record| record["type"] == "change"));
    disrupt(cluster);
    // Catch a panic so that `restore` always runs.
    let stale_result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| wait_until_stale(&daemon)));
    std::thread::sleep(duration);
    restore(cluster);
    assert!(stale_result.is_ok());
    pending.reconcile();
    pending.complete_rollout();
    in_progress.complete_rollout();
    wait_for_gap_end(&daemon, "disconnected");
    ["asked", "begun"].iter().for_each(|name| wait_for_success(&daemon, name));
    assert_eq!(summarize_findings(&daemon.get_findings()), [""; 0]);
    daemon.stop();
    read_gap_records(&daemon, "disconnected").iter().for_each(|gap| println!("{namespace}: {gap}"));
}

#[test]
fn a_killed_api_server_is_a_gap_and_no_finding() {
    assert_outage_is_gap("killed", Duration::ZERO, Cluster::kill_api, Cluster::start_api);
}

#[test]
#[ignore = "long"]
fn long_a_killed_api_server_is_a_gap_and_no_finding() {
    assert_outage_is_gap("long-killed", Duration::from_secs(120), Cluster::kill_api, Cluster::start_api);
}

#[test]
#[ignore = "long"]
fn long_a_frozen_api_server_is_a_gap_and_no_finding() {
    let signal = |signal| move |cluster: &Cluster| cluster.signal_api(signal);
    assert_outage_is_gap("frozen", Duration::from_secs(45), signal(libc::SIGSTOP), signal(libc::SIGCONT));
}

#[test]
#[ignore = "long"]
fn long_a_suspended_daemon_records_its_downtime() {
    let cluster = &Cluster::shared();
    cluster.create_namespace("suspended");
    let mut app = TestDeployment::deploy(cluster, "suspended", "web");
    let daemon = Daemon::for_cluster(cluster, "admin", &["-n", "suspended"]).into_started();
    app.apply_image("app:v2");
    wait_until("the change", || daemon.get_timeline("web").iter().any(|record| record["type"] == "change"));
    daemon.process.as_ref().unwrap().signal(libc::SIGSTOP);
    app.reconcile();
    app.complete_rollout();
    std::thread::sleep(Duration::from_secs(70));
    daemon.process.as_ref().unwrap().signal(libc::SIGCONT);
    wait_for_gap_end(&daemon, "downtime");
    wait_for_success(&daemon, "web");
    assert_eq!(summarize_findings(&daemon.get_findings()), [""; 0]);
}

#[test]
fn a_blackholed_connection_is_a_gap_and_is_replaced() {
    let cluster = &Cluster::shared();
    cluster.create_namespace("silent");
    let mut daemon = Daemon::for_cluster(cluster, "admin", &["-n", "silent"]);
    let relay = Relay::start(cluster, "admin", &mut daemon);
    daemon.start();
    // Observing this deploy proves that the watches are connected.
    let mut app = TestDeployment::deploy(cluster, "silent", "web");
    wait_until("the first deploy", || daemon.get_timeline("web").iter().any(|record| record["outcome"] == "succeeded"));
    relay.blackhole_connections();
    app.roll_out("app:v2");
    wait_for_gap_end(&daemon, "disconnected");
    wait_for_success(&daemon, "web");
    assert!(daemon.get_timeline("web").iter().any(|record| record["type"] == "change" && record["inferred"] == true));
    assert_eq!(summarize_findings(&daemon.get_findings()), [""; 0]);
}

#[test]
fn revoked_access_is_one_gap_and_what_happened_in_it_is_inferred() {
    let cluster = &Cluster::shared();
    cluster.create_namespace("revoked");
    let kubectl = |args: &str| {
        run(cluster.build_kubectl_command().args(["-n", "revoked"]).args(args.split(' '))).assert_success()
    };
    let grant = |role: &str, verbs: &str, resources: &str| {
        kubectl(&format!("create role {role} --verb={verbs} --resource={resources}"));
        kubectl(&format!("create rolebinding {role} --role={role} --user=limited"));
    };
    grant("rest", "list,watch", "pods,services,replicasets");
    grant("list", "list", "deployments");
    grant("watch", "watch", "deployments");
    let [mut changed, deleted] = ["changed", "deleted"].map(|name| TestDeployment::deploy(cluster, "revoked", name));
    let mut daemon = Daemon::for_cluster(cluster, "limited", &["-n", "revoked"]);
    let relay = Relay::start(cluster, "limited", &mut daemon);
    daemon.start();

    // Lists still succeed, which must not count as watch coverage. RBAC is checked only when a watch starts.
    kubectl("delete role,rolebinding watch");
    wait_until("the watch to be forbidden", || {
        relay.reset_connections();
        daemon.get_metric(r#"watches{resource="deployments",state="forbidden"}"#) == Some(1.0)
    });
    wait_until_stale(&daemon);
    changed.roll_out("app:v2");
    cluster.delete(&deleted.deployment);
    std::thread::sleep(Duration::from_secs(2));
    grant("watch", "watch", "deployments");
    wait_for_gap_end(&daemon, "forbidden");
    wait_for_success(&daemon, "changed");

    assert_eq!(read_gap_records(&daemon, "forbidden").len(), 2, "expected a gap start record and a gap end record");
    let find_last_record =
        |name, kind: &str| daemon.get_timeline(name).into_iter().rfind(|record| record["type"] == kind).unwrap();
    let (change, deletion) = (find_last_record("changed", "change"), find_last_record("deleted", "workload"));
    assert!(change["inferred"] == true && deletion["inferred"] == true && deletion["event"] == "deleted");
    assert_eq!(summarize_findings(&daemon.get_findings()), [""; 0]);
}

#[test]
fn no_finding_opens_on_a_blackholed_connection() {
    let cluster = &Cluster::shared();
    cluster.create_namespace("unheard");
    let mut app = TestDeployment::deploy(cluster, "unheard", "web");
    let mut daemon = Daemon::for_cluster(cluster, "admin", &["-n", "unheard"]);
    std::fs::write(daemon.dir.path().join("config.yaml"), "findings: {revision-failing: {after: 10s}}").unwrap();
    let relay = Relay::start(cluster, "admin", &mut daemon);
    daemon.start();
    app.release_missing_image();
    wait_until("the fault", || daemon.get_timeline("web").iter().any(|record| record["type"] == "pods"));
    relay.blackhole_connections();
    app.complete_rollout();
    wait_for_success(&daemon, "web");
    assert_eq!(summarize_findings(&daemon.get_findings()), [""; 0]);
}
