//! Deleting a namespace removes its pods first, and its workloads only after the last pod has stopped.

use crate::support::{cluster::Cluster, daemon::Daemon, objects::TestDeployment, *};
use reqwest::Method;

#[test]
fn workloads_in_a_terminating_namespace_get_no_finding() {
    let cluster = Cluster::start();
    let mut daemon = Daemon::for_cluster(&cluster, "admin", &[]);
    std::fs::write(daemon.dir.path().join("config.yaml"), "findings:\n  not-serving: {after: 2s}\n").unwrap();
    daemon.start();
    let namespaces = ["deleted", "kept"];
    for namespace in namespaces {
        cluster.create_namespace(namespace);
        TestDeployment::deploy(&cluster, namespace, "web");
    }
    wait_until("both workloads to serve", || daemon.list_verdicts() == ["web ok"; 2]);
    cluster.send_request(Method::DELETE, "/api/v1/namespaces/deleted", None);
    for namespace in namespaces {
        cluster.send_request(Method::DELETE, &format!("/api/v1/namespaces/{namespace}/pods"), None);
    }
    // The pod in the deleted namespace was removed first, so its finding would have opened first.
    wait_until("a finding", || !daemon.get_findings().is_empty());
    assert!(daemon.get_findings().iter().all(|finding| finding["namespace"] == "kept"), "{:?}", daemon.get_findings());
}
