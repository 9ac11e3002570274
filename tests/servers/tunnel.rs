//! CLI queries to a daemon in a pod, through a port-forward. The pods are real objects; a proxy simulates the kubelet.

use crate::{
    proxy::{Proxy, ProxyAction},
    relay::Relay,
    support::{cluster::Cluster, daemon::Daemon, objects::*, *},
};
use serde_json::{Value, json};

#[test]
fn a_query_reaches_a_central_replica_with_fresh_watches_or_reports_why_not() {
    let cluster = &Cluster::start();
    ["audit", "team"].iter().for_each(|namespace| cluster.create_namespace(namespace));
    TestDeployment::deploy(cluster, "team", "web");
    let mut first = Daemon::for_cluster(cluster, "admin", &[]);
    let relay = Relay::start(cluster, "admin", &mut first);
    let daemons =
        [first, Daemon::for_cluster(cluster, "admin", &[]), Daemon::for_cluster(cluster, "admin", &["-n", "team"])]
            .map(Daemon::into_started);
    let addresses = daemons.each_ref().map(|daemon| daemon.url.replace("http://", ""));
    let proxy = Proxy::start(cluster, move |uri, _| {
        let pod = ["z-first", "a-second", "own"].iter().position(|pod| uri.contains(&format!("/{pod}/portforward")));
        pod.map_or(ProxyAction::PassThrough, |pod| ProxyAction::PortForward(addresses[pod].clone()))
    });
    let run_list = || {
        run(build_audit_command().env("KUBECONFIG", &proxy.kubeconfig).args([
            "list",
            "-n",
            "team",
            "--context",
            "test",
        ]))
    };
    let pod = |namespace: &str, name: &str, args: &[&str]| {
        let metadata = json!({"name": name, "namespace": namespace, "labels": {"rollout-audit/daemon": "true"}});
        cluster.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [{"name": "rollout-audit", "image": "audit", "args": args}]}}))
    };
    let set_container_state = |pod: &Value, restarts: u32, state: Value| {
        let container = json!({"name": "rollout-audit", "image": "audit", "imageID": "", "ready": false, "restartCount": restarts, "state": state});
        cluster.set_status(pod, &json!({"containerStatuses": [container]}));
    };
    let wait_for_stderr = |expected_text: &str| wait_until(expected_text, || run_list().stderr.contains(expected_text));
    run_list().assert_usage_error(&["error: no daemon runs on this machine or in test"]);
    let first = pod("audit", "z-first", &[]);
    cluster.set_status(&first, &json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": "0/1 nodes are available: 1 Insufficient memory."}]}));
    wait_for_stderr(
        "error: the daemon in pod audit/z-first is Pending (0/1 nodes are available: 1 Insufficient memory",
    );
    set_container_state(&first, 3, json!({"waiting": {"reason": "CrashLoopBackOff"}}));
    wait_for_stderr("error: the daemon in pod audit/z-first is crashing; `kubectl logs z-first -n audit");

    set_container_state(&pod("team", "own", &["run", "--namespace=team"]), 0, json!({"running": {}}));
    wait_for_stderr("Querying the daemon in pod team/own");
    assert!(run_list().stderr.contains("Note: the daemon in pod audit/z-first is crashing"));
    set_container_state(&pod("audit", "a-second", &[]), 0, json!({"running": {}}));
    set_container_state(&first, 4, json!({"running": {}}));
    wait_for_stderr("Querying the daemon in pod audit/z-first");
    assert!(
        run_list().stderr.contains("another daemon runs in team")
            && run_list().assert_success().contains("deployment/web")
    );
    relay.set_partitioned(true);
    wait_for_stderr("Querying the daemon in pod audit/a-second");
}
