//! Uses a mock API server for cluster sizes that a real one cannot hold on a small machine.

use crate::{
    fleet::SyntheticWorkload,
    measure::{self, ProcessProbe},
    support::*,
};
use axum::{body::Body, extract::State, http::Uri, response::IntoResponse};
use rollout_audit::model::{Time, TimeDelta};
use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::sync::mpsc;

const ROLLOUT_COUNT: usize = 500;

struct MockApiServer {
    workload_count: usize,
    created_at: Time,
    /// Keyed by resource plural. A new watch replaces the previous one.
    watches: Mutex<HashMap<String, mpsc::Sender<String>>>,
}

async fn handle_request(State(server): State<Arc<MockApiServer>>, uri: Uri) -> axum::response::Response {
    let (plural, query) = (
        uri.path().rsplit('/').next().unwrap(),
        axum::extract::Query::<HashMap<String, String>>::try_from_uri(&uri).unwrap(),
    );
    if plural == "api" {
        return r#"{"kind":"APIVersions","versions":["v1"],"serverAddressByClientCIDRs":[]}"#.into_response();
    }
    if query.contains_key("watch") {
        let (sender, mut receiver) = mpsc::channel(16);
        server.watches.lock().unwrap().insert(plural.into(), sender);
        let (lines, timeout) = (
            futures::stream::poll_fn(move |context| receiver.poll_recv(context)),
            tokio::time::sleep(Duration::from_secs(query["timeoutSeconds"].parse().unwrap())),
        );
        return Body::from_stream(futures::StreamExt::map(
            futures::StreamExt::take_until(lines, timeout),
            Ok::<_, Infallible>,
        ))
        .into_response();
    }
    let Some(limit) = query.get("limit") else { return axum::http::StatusCode::NOT_FOUND.into_response() };
    let (mut next_index, mut items) = (query.get("continue").map_or(0, |token| token.parse().unwrap()), Vec::new());
    while next_index < server.workload_count && items.len() < limit.parse().unwrap() {
        items.extend(SyntheticWorkload::with_defaults(next_index, server.created_at).build_steady_objects(plural));
        next_index += 1;
    }
    let token = if next_index < server.workload_count { next_index.to_string() } else { String::new() };
    serde_json::json!({"metadata": {"resourceVersion": "1", "continue": token}, "items": items})
        .to_string()
        .into_response()
}

pub fn run(workload_count: usize) {
    let (runtime, port) = (tokio::runtime::Runtime::new().unwrap(), find_free_port());
    let server = Arc::new(MockApiServer {
        workload_count,
        created_at: Time::now() - TimeDelta::hours(24),
        watches: Mutex::default(),
    });
    let listener = runtime.block_on(tokio::net::TcpListener::bind(("127.0.0.1", port))).unwrap();
    runtime.spawn(
        axum::serve(listener, axum::Router::new().fallback(handle_request).with_state(server.clone())).into_future(),
    );
    let daemon = measure::daemon(measure::build_command_for_port(port), &[]).into_started();
    let (probe, mut event_count) = (ProcessProbe::daemon(&daemon), 0);
    std::thread::sleep(Duration::from_secs(2));
    let initial_cpu = probe.read_cpu_time();
    for (kind, object) in (0..ROLLOUT_COUNT.min(workload_count))
        .flat_map(|index| SyntheticWorkload::with_defaults(index, Time::now()).build_rollout_writes(4))
        .map(|write| write.into_event())
        .filter(|(_, object)| object["kind"] != "Event")
    {
        let (plural, line) = (
            object["kind"].as_str().unwrap().to_lowercase() + "s",
            format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n"),
        );
        wait_until("a watch", || {
            server
                .watches
                .lock()
                .unwrap()
                .get(&plural)
                .cloned()
                .is_some_and(|watch| watch.blocking_send(line.clone()).is_ok())
        });
        event_count += 1;
    }
    std::thread::sleep(Duration::from_secs(2));
    println!(
        "{workload_count} workloads, {} pods\n  CPU per event: {:.1?}",
        workload_count * 10,
        (probe.read_cpu_time() - initial_cpu) / event_count
    );
    println!(
        "  /metrics: {:.0?}",
        measure::measure_median(5, || measure::fetch(&format!("http://{}/metrics", daemon.metrics_address)))
    );
    println!(
        "  the page's data: {:.0?}",
        measure::measure_median(5, || measure::fetch(&format!("{}/api/v1/workloads?limit=100", daemon.url)))
    );
    for query in [&["list"][..], &["findings"], &["timeline", "service-7"], &["timeline"]] {
        println!(
            "  {}: {:.0?}",
            query.join(" "),
            measure::time_command(5, &[query, &["--server", &daemon.url]].concat())
        );
    }
    println!(
        "  memory: {:.1} MiB at the peak, {:.1} MiB now",
        probe.read_memory_mib("VmHWM"),
        probe.read_memory_mib("VmRSS")
    );
}
