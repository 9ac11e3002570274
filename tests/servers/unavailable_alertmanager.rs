//! A replica with stale watches must not post an alert while listing Alertmanager's active alerts fails.

use crate::{
    monitoring::spawn_server,
    relay::Relay,
    support::{cluster::Cluster, daemon::Daemon, objects::TestDeployment, *},
};
use axum::{Router, http::StatusCode, routing};
use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

#[test]
fn a_replica_with_stale_watches_posts_nothing_while_the_list_of_alerts_fails() {
    let (cluster, port) = (Cluster::shared(), find_free_port());
    let [list_count, post_count] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    // A real Alertmanager responds like this when its limit of concurrent GET requests is reached.
    let count_and_respond = |counter: &Arc<AtomicUsize>, status: StatusCode| {
        let counter = counter.clone();
        async move || {
            counter.fetch_add(1, SeqCst);
            status
        }
    };
    let routes = routing::get(count_and_respond(&list_count, StatusCode::SERVICE_UNAVAILABLE))
        .post(count_and_respond(&post_count, StatusCode::OK));
    spawn_server(port, Router::new().route("/api/v2/alerts", routes));

    cluster.create_namespace("unlisted-alerts");
    let mut app = TestDeployment::deploy(&cluster, "unlisted-alerts", "web");
    let mut daemon = Daemon::for_cluster(
        &cluster,
        "admin",
        &["-n", "unlisted-alerts", "--alertmanager", &format!("http://127.0.0.1:{port}")],
    );
    let relay = Relay::start(&cluster, "admin", &mut daemon);
    daemon.start();
    app.release_missing_image();
    wait_until("the firing alert to be posted regardless", || post_count.load(SeqCst) > 0);

    relay.set_partitioned(true);
    wait_until("stale watches", || daemon.run_query(&["findings"]).stderr.contains("watch outage since"));
    let wait_for_retries = || {
        let start_count = list_count.load(SeqCst);
        wait_until("two retries", || list_count.load(SeqCst) >= start_count + 2);
        post_count.load(SeqCst)
    };
    assert_eq!(wait_for_retries(), wait_for_retries());
    assert!(daemon.read_log().contains("HTTP 503"), "{}", daemon.read_log());
}
