//! The client waits for a slow or throttling API server, and sends few requests to an idle one.

use crate::{
    proxy::{Proxy, ProxyAction},
    support::{cluster::Cluster, daemon::Daemon, objects::*, *},
};
use serde_json::json;
use std::{
    sync::atomic::{AtomicU32, Ordering::SeqCst},
    time::Duration,
};

#[test]
fn a_slow_watch_renewal_is_not_a_gap() {
    let cluster = &Cluster::shared();
    cluster.create_namespace("slow");
    let mut app = TestDeployment::deploy(cluster, "slow", "web");
    let proxy = Proxy::start(cluster, |uri, _| {
        if uri.contains("watch=true") { ProxyAction::Delay(Duration::from_secs(5)) } else { ProxyAction::PassThrough }
    });
    let mut daemon = Daemon::for_cluster(cluster, "admin", &["-n", "slow"]);
    daemon.command.env("KUBECONFIG", &proxy.kubeconfig);
    daemon.start();
    wait_until("a renewal", || proxy.get_request_times("/pods?&watch=true").len() >= 2);
    app.release_missing_image();
    wait_until("the finding", || daemon.list_verdicts() == ["web revision-failing"]);
    assert_eq!(
        [daemon.get_metric(r#"gaps_total{reason="disconnected"}"#), daemon.get_metric("blind_seconds")],
        [Some(0.0); 2]
    );
}

#[test]
fn check_honors_retry_after_and_continues_without_optional_resources() {
    static REJECTION_COUNT: AtomicU32 = AtomicU32::new(0);
    let cluster = &Cluster::shared();
    cluster.create_namespace("busy");
    TestDeployment::deploy(cluster, "busy", "web");
    for index in 0..110 {
        let metadata = json!({"name": format!("s{index}"), "namespace": "busy"});
        cluster.create(
            &json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"clusterIP": "None"}}),
        );
    }
    let proxy = Proxy::start(cluster, |uri, _| match uri {
        _ if uri.contains("continue=") && REJECTION_COUNT.fetch_add(1, SeqCst) < 2 => ProxyAction::Reject(429, 4),
        _ if uri.contains("/events") => ProxyAction::Reject(429, 1),
        _ if uri.contains("/rollouts") => ProxyAction::Reject(500, 1),
        _ => ProxyAction::PassThrough,
    });
    let output = run(build_audit_command().env("KUBECONFIG", &proxy.kubeconfig).args(["check", "-n", "busy"]));
    assert!(output.stderr.contains("cannot list and watch events in busy, rollouts in busy"), "{}", output.stderr);
    assert_eq!(output.assert_success(), "No open findings in 1 workload.\n");
    let continue_request_times = proxy.get_request_times("continue=");
    assert!(
        continue_request_times.len() == 3
            && continue_request_times.windows(2).all(|pair| pair[1] - pair[0] >= Duration::from_secs(4))
    );
    assert_eq!(proxy.get_request_times("/services?&limit").len(), 4, "the list must resume from its continue token");
}

#[test]
fn fifty_namespaces_stagger_their_polls_for_an_absent_crd() {
    let cluster = &Cluster::shared();
    let (proxy, namespaces) = (
        Proxy::start(cluster, |_, _| ProxyAction::PassThrough),
        Vec::from_iter((0..50).map(|index| format!("-nidle-{index}"))),
    );
    let mut daemon = Daemon::for_cluster(cluster, "admin", &Vec::from_iter(namespaces.iter().map(String::as_str)));
    daemon.command.env("KUBECONFIG", &proxy.kubeconfig);
    daemon.start();
    wait_until("the second polling round", || proxy.get_request_times("/canaries").len() >= 52);
    let request_times = proxy.get_request_times("/canaries");
    assert!(request_times[51] - request_times[0] >= Duration::from_secs(10));
    assert_eq!(proxy.get_request_times("/pods?&watch=true&timeoutSeconds=120").len(), 50);
}
