//! Tracks whether a watch's HTTP requests are accepted, rejected or pending, which kube-runtime does not expose.

use super::parse_retry_after;
use crate::kubernetes::decoding::peek_fields;
use futures::{FutureExt, StreamExt, future};
use http::{Request, Response, StatusCode, request::Parts};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use kube::{Client, client::Body};
use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};
use tokio::{sync::oneshot, time::Instant};

/// Prevents a busy loop if a proxy closes every watch immediately.
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_millis(100);
const TIMING_TOLERANCE: Duration = Duration::from_secs(1);
const MIN_RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct RequestMonitor(Arc<Mutex<RequestState>>);

pub struct RequestState {
    /// When the server last accepted a request.
    pub last_accepted_at: Instant,
    /// When the request that is awaiting a response was sent.
    pub pending_since: Option<Instant>,
    /// When the current series of HTTP 429 responses began.
    pub throttled_since: Option<Instant>,
    not_before: Instant,
    /// The open watch's server-side deadline, and a sender that closes the watch when dropped.
    open_watch: Option<(Instant, oneshot::Sender<()>)>,
}

impl RequestMonitor {
    pub fn new() -> Self {
        let now = Instant::now();
        Self(Arc::new(Mutex::new(RequestState {
            last_accepted_at: now,
            pending_since: None,
            throttled_since: None,
            not_before: now,
            open_watch: None,
        })))
    }

    pub fn lock_state(&self) -> MutexGuard<'_, RequestState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Closes the open watch. The watcher then starts a new one from its last `resourceVersion`.
    pub fn restart_watch(&self) {
        self.lock_state().open_watch = None;
    }

    /// Resets the request state, and wraps `inner` for a new watcher.
    pub fn wrap_client(&self, inner: &Client) -> Client {
        let (monitor, inner, mut state) = (self.clone(), inner.clone(), self.lock_state());
        (state.pending_since, state.throttled_since, state.open_watch) = (None, None, None);
        let send = move |request: Request<Body>| {
            let (monitor, inner) = (monitor.clone(), inner.clone());
            async move {
                let request = request.into_parts().0;
                let timeout_seconds = parse_query_number(&request, "timeoutSeconds")
                    .filter(|_| get_query_parameter(&request, "watch").is_some());
                let response = if timeout_seconds.is_some() {
                    monitor.send_watch(&inner, &request).await?
                } else {
                    monitor.send(&inner, &request).await?
                };
                let cancelled = timeout_seconds.filter(|_| response.status().is_success()).map(|seconds| {
                    let (cancel_sender, cancelled) = oneshot::channel();
                    monitor.lock_state().open_watch =
                        Some((Instant::now() + Duration::from_secs(seconds), cancel_sender));
                    cancelled
                });
                let cancelled = cancelled.map_or_else(|| future::pending().right_future(), FutureExt::left_future);
                Ok::<_, kube::Error>(response.map(|body| StreamBody::new(BodyStream::new(body).take_until(cancelled))))
            }
        };
        Client::new(tower::service_fn(send), "default")
    }

    /// Retries `request` while the response is HTTP 429, so that a paginated list keeps its `continue` token.
    async fn send(&self, inner: &Client, request: &Parts) -> kube::Result<Response<Body>> {
        loop {
            let not_before = self.lock_state().not_before;
            tokio::time::sleep_until(not_before).await;
            self.lock_state().pending_since.get_or_insert_with(Instant::now);
            let response = inner.send(Request::from_parts(request.clone(), Body::empty())).await;
            let (mut state, now) = (self.lock_state(), Instant::now());
            state.pending_since = None;
            let response = response?;
            let is_throttled = response.status() == StatusCode::TOO_MANY_REQUESTS;
            if let Some(delay) = parse_retry_after(response.headers()).or(is_throttled.then_some(MIN_RETRY_DELAY)) {
                let jitter = Duration::from_millis(getrandom::u32().unwrap_or_default() as u64 % 250);
                state.not_before = now + delay.max(MIN_RETRY_DELAY) + jitter;
            }
            state.throttled_since = is_throttled.then(|| state.throttled_since.unwrap_or(now));
            if response.status().is_success() {
                state.last_accepted_at = now;
            }
            if !is_throttled {
                return Ok(response);
            }
        }
    }

    /// A server restored from a backup accepts a watch from a future `resourceVersion` and sends no events. A restore
    /// requires a restart, so the server's version is checked unless a list or watch has just completed normally.
    async fn send_watch(&self, inner: &Client, request: &Parts) -> kube::Result<Response<Body>> {
        let (last_accepted_at, deadline) = {
            let mut state = self.lock_state();
            (state.last_accepted_at, state.open_watch.take().map(|(deadline, _)| deadline))
        };
        let ended_on_time = deadline.is_some_and(|deadline| {
            (deadline - TIMING_TOLERANCE..deadline + TIMING_TOLERANCE).contains(&Instant::now())
        });
        tokio::time::sleep_until(last_accepted_at + MIN_RENEWAL_INTERVAL).await;
        if !ended_on_time && last_accepted_at.elapsed() > TIMING_TOLERANCE {
            let mut list_request = request.clone();
            list_request.uri = format!("{}?limit=1", request.uri.path()).parse().expect("it was a path before");
            let response = self.send(inner, &list_request).await?;
            if !response.status().is_success() {
                return Ok(response);
            }
            let page = response.into_body().collect().await?.to_bytes();
            let [version] =
                peek_fields(&String::from_utf8_lossy(&page), [&["metadata", "resourceVersion"]]).unwrap_or_default();
            let versions = version
                .and_then(|version| version.parse::<u64>().ok())
                .zip(parse_query_number(request, "resourceVersion"));
            if versions.is_some_and(|(server_version, watch_version)| server_version < watch_version) {
                return Ok(Response::builder().status(StatusCode::GONE).body(Body::empty()).expect("it is constant"));
            }
        }
        self.send(inner, request).await
    }
}

pub fn get_query_parameter(request: &Parts, name: &str) -> Option<String> {
    form_urlencoded::parse(request.uri.query()?.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value.into())
}

fn parse_query_number(request: &Parts, name: &str) -> Option<u64> {
    get_query_parameter(request, name)?.parse().ok()
}
