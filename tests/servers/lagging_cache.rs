//! An API server whose watch cache is behind etcd. The real server cannot be made to lag, so a proxy replays an old list.

use crate::{
    proxy::{Proxy, ProxyAction},
    support::{cluster::Cluster, objects::*, *},
};
use axum::body::Bytes;
use serde_json::json;

#[test]
fn a_list_of_pods_that_is_older_than_the_cluster_is_never_used() {
    let (cluster, namespace) = (Cluster::shared(), "lagging-cache");
    cluster.create_namespace(namespace);
    let mut app = TestDeployment::deploy(&cluster, namespace, "web");
    app.roll_out("app:v2");
    // More than one page, because a shorter list is never requested from the cache.
    for index in 0..110 {
        let metadata = json!({"name": format!("other-{index}"), "namespace": namespace});
        cluster.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": build_pod_template("other", "app:v1")["spec"]}));
    }
    let request =
        get_http_client().get(format!("{}/api/v1/namespaces/{namespace}/pods", cluster.url)).bearer_auth("admin");
    let stale_list: Bytes =
        request.header("accept", "application/vnd.kubernetes.protobuf").send().unwrap().bytes().unwrap();
    app.crash_pod();

    let is_cached_list =
        |uri: &str| uri.contains("/pods?") && uri.contains("resourceVersion=") && !uri.contains("watch=");
    let proxy = Proxy::start(&cluster, move |uri, _| {
        if is_cached_list(uri) { ProxyAction::Protobuf(stale_list.clone()) } else { ProxyAction::PassThrough }
    });
    let at = (rollout_audit::model::Time::now() + rollout_audit::model::TimeDelta::mins(2)).to_string();
    let output =
        run(build_audit_command().env("KUBECONFIG", &proxy.kubeconfig).args(["check", "-n", namespace, "--at", &at]));
    assert!(output.code == 1 && output.stdout.contains("crash-loop"), "{}{}", output.stdout, output.stderr);
    assert_eq!(proxy.get_request_times("resourceVersionMatch=NotOlderThan").len(), 1);
}
