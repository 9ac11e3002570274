//! Accepts connections and limits their number, to leave file descriptors for the store.

use axum::Router;
use hyper::{server::conn::http1, service::Service};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::{net::TcpListener, task::JoinHandle};

/// At this limit, the connection with the oldest last request is closed, so a probe can always connect.
const MAX_CONNECTIONS: usize = 64;
/// Longer than a scrape interval of 60s.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
/// Limits the buffers for request headers and for unsent response data.
const MAX_BUFFER_BYTES: usize = 64 << 10;

pub async fn serve(listener: TcpListener, routes: Router) {
    let (request_counter, mut open_connections) =
        (Arc::new(AtomicU64::new(0)), Vec::<(Arc<AtomicU64>, JoinHandle<_>)>::new());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        open_connections.retain(|(_, task)| !task.is_finished());
        if open_connections.len() >= MAX_CONNECTIONS {
            open_connections.sort_by_key(|(last_request, _)| last_request.load(Relaxed));
            let (_, idlest_task) = open_connections.remove(0);
            idlest_task.abort();
            let _ = idlest_task.await;
        }
        let _ = stream.set_nodelay(true);
        let last_request = Arc::new(AtomicU64::new(request_counter.fetch_add(1, Relaxed)));
        let (routes, request_counter, service_last_request) =
            (TowerToHyperService::new(routes.clone()), request_counter.clone(), last_request.clone());
        let service = hyper::service::service_fn(move |request| {
            service_last_request.store(request_counter.fetch_add(1, Relaxed), Relaxed);
            routes.call(request)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(MAX_BUFFER_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        open_connections.push((last_request, tokio::spawn(connection)));
    }
}
