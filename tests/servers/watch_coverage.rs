//! A workload that cannot be watched or decoded never has the verdict `ok`.

use crate::support::{cluster::Cluster, daemon::Daemon, objects::*, *};
use serde_json::json;

#[test]
fn a_cluster_that_is_restored_from_a_backup_is_listed_again() {
    let cluster = &Cluster::start();
    cluster.create_namespace("restored");
    let mut broken = TestDeployment::deploy(cluster, "restored", "broken");
    broken.release_missing_image();
    cluster.back_up("backup");
    broken.complete_rollout();
    let mut newer = TestDeployment::deploy(cluster, "restored", "newer");
    (2..40).for_each(|version| newer.roll_out(&format!("app:v{version}")));
    let daemons = [(); 2].map(|()| Daemon::for_cluster(cluster, "admin", &["-n", "restored"]).into_started());
    daemons.iter().for_each(|daemon| assert_eq!(daemon.list_verdicts(), ["broken ok", "newer ok"]));
    // Suspend the second daemon during the restore, so that none of its requests fails, as behind a load balancer.
    daemons[1].process.as_ref().unwrap().signal(libc::SIGSTOP);
    cluster.restore("backup");
    daemons[1].process.as_ref().unwrap().signal(libc::SIGCONT);
    for daemon in &daemons {
        wait_until("the restored state", || daemon.list_verdicts() == ["broken revision-failing"]);
        assert!(daemon.get_metric(r#"gaps_total{reason="disconnected"}"#) >= Some(1.0));
    }

    // The daemon must refuse to use its store for a different cluster with the same name.
    let [mut daemon, _] = daemons;
    daemon.stop();
    let (other_cluster, record_count) = (Cluster::shared(), store::read_stored_records(&daemon.data_dir()).len());
    let output = run(daemon
        .command
        .env("KUBECONFIG", other_cluster.write_token_kubeconfig("admin"))
        .stderr(std::process::Stdio::piped()));
    assert!(output.code == 2 && output.stderr.contains("holds the history of another cluster"), "{}", output.stderr);
    assert_eq!(store::read_stored_records(&daemon.data_dir()).len(), record_count);
}

#[test]
fn a_daemon_that_starts_without_permissions_reports_stale_watches() {
    let cluster = &Cluster::shared();
    cluster.create_namespace("unbound");
    let kubectl = |args: &str| {
        run(cluster.build_kubectl_command().args(["-n", "unbound"]).args(args.split(' '))).assert_success()
    };
    kubectl("create role read --verb=list,watch --resource=pods,services,replicasets,deployments");
    let create_role_binding = || kubectl("create rolebinding read --role=read --user=limited");
    create_role_binding();
    TestDeployment::deploy(cluster, "unbound", "web");
    let mut daemon = Daemon::for_cluster(cluster, "limited", &["-n", "unbound"]).into_started();
    assert_eq!(
        (daemon.list_verdicts(), daemon.get_metric("ready"), daemon.get_metric("blind_seconds")),
        (vec!["web ok".into()], Some(1.0), Some(0.0))
    );
    daemon.stop();
    kubectl("delete rolebinding read");
    daemon.start();
    let new_daemon = Daemon::for_cluster(cluster, "limited", &["-n", "unbound"]).into_started();
    for daemon in [&daemon, &new_daemon] {
        wait_until("the metrics to report stale watches", || {
            daemon.get_metric("blind_seconds") > Some(0.0) && daemon.get_metric("ready") == Some(0.0)
        });
    }
    assert!(
        daemon
            .run_query(&["timeline", "web"])
            .assert_success()
            .contains("not allowed to list and watch deployments in unbound")
    );
    assert_eq!(
        daemon.run_query(&["findings"]).assert_success(),
        "No open findings in 1 workload, but 1 is unknown; `rollout-audit list` says why.\n"
    );
    create_role_binding();
    for daemon in [&daemon, &new_daemon] {
        wait_until("the watches to recover", || {
            daemon.list_verdicts() == ["web ok"] && daemon.get_metric("blind_seconds") == Some(0.0)
        });
    }
}

#[test]
fn a_rollout_with_invalid_fields_is_still_tracked() {
    let cluster = &Cluster::shared();
    cluster.create_namespace("strange");
    let rollout = cluster.create(&build_paused_rollout("strange", "web"));
    let mut daemon = Daemon::for_cluster(cluster, "admin", &["-n", "strange"]).into_started();
    let steps = json!({"blueGreen": null, "canary": {"steps": [{"setWeight": -5}]}});
    cluster.patch(&rollout, &json!({"spec": {"strategy": steps, "restartAt": "9999-12-31T23:59:59Z"}}));
    cluster.set_status(
        &rollout,
        &json!({"observedGeneration": "2", "phase": "Degraded", "currentStepIndex": -1, "conditions": {}}),
    );
    wait_until("the new phase", || daemon.get_timeline("web").iter().any(|record| record["to"] == "Degraded"));
    assert!(
        daemon.read_log().contains("Rollout strange/web has a value in spec.strategy.canary.steps[0].setWeight"),
        "{}",
        daemon.read_log()
    );

    cluster.set_status(&rollout, &json!("no object"));
    for _ in 0..2 {
        wait_until("the verdict", || daemon.list_verdicts() == ["web unknown"]);
        assert!(daemon.run_query(&["list"]).stderr.contains("Rollout strange/web cannot be decoded"));
        daemon.stop();
        daemon.start();
    }
    assert!(daemon.get_timeline("web").iter().all(|record| record["event"] != "deleted"));
    cluster.delete(&rollout);
    wait_until("the deletion", || {
        daemon.list_verdicts().is_empty() && !daemon.run_query(&["list"]).stderr.contains("decoded")
    });
}
