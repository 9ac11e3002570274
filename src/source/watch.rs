//! Supervised watches. kube-runtime lists and resumes; this adds backoff, timeouts, CRD installation and removal,
//! and reports of each watch's status.

use super::{
    Observation, Watch, WatchStatus, batch,
    bypass::EventBypass,
    cluster::{describe_error, get_http_status},
    feed::WatchContext,
    protobuf,
    raw::RawObject,
    request_monitor::RequestMonitor,
};
use crate::model::{Kind, TimeDelta};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::{FutureExt, StreamExt, stream::BoxStream};
use kube::{
    Api,
    api::{ApiResource, GroupVersionKind},
};
use kube_runtime::watcher::{self, Event};
use std::{
    mem::discriminant,
    ops::ControlFlow::{self, Break, Continue},
    panic::AssertUnwindSafe,
    sync::Arc,
    time::Duration,
};
use tokio::{
    sync::{Notify, OwnedSemaphorePermit},
    time::{Instant, MissedTickBehavior},
};

const PAGE_SIZE: u32 = 100;
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(15);
/// A watch must end within this time after its timeout. kube-runtime silently abandons it after 5s.
const WATCH_END_GRACE_PERIOD: Duration = Duration::from_secs(3);
/// HTTP 429 responses are tolerated for this long before the watch is reported as stale.
const THROTTLING_GRACE_PERIOD: Duration = Duration::from_secs(5);
/// The intervals between retries in different namespaces, for a missing CRD and for a missing permission.
const ABSENT_RETRY_INTERVAL: Duration = Duration::from_secs(10);
const FORBIDDEN_RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// A watch with an expired `resourceVersion` is also accepted, and then fails within this time.
const ACCEPTANCE_DELAY: Duration = Duration::from_millis(500);
/// Jitter can double each delay.
pub const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(8))
    .with_jitter()
    .without_max_times();

pub struct WatchSupervisor {
    watch: Watch,
    context: Arc<WatchContext>,
    client: kube::Client,
    monitor: RequestMonitor,
    bypass: EventBypass,
    confirmation_signal: Arc<Notify>,
    /// When the pending confirmation was requested.
    confirmation_requested_at: Option<Instant>,
    last_event_at: Instant,
    reported_status: Option<WatchStatus>,
    /// Whether the status has been `Absent` or `Forbidden` since the watch last succeeded.
    was_missing: bool,
    backoff: ExponentialBackoff,
    /// The last watch failed although its list had worked, so the next list alone does not end the gap.
    cannot_watch: bool,
}

/// The lifecycle state of one watcher.
enum WatcherState {
    Starting,
    /// A list that tests for a missing CRD or permission is not reported until it returns something.
    Probing(Option<OwnedSemaphorePermit>),
    Listing {
        _permit: Option<OwnedSemaphorePermit>,
    },
    Watching,
    /// `next_status` is reported once the server has accepted a watch after `since`.
    Recovering {
        since: Instant,
        next_status: WatchStatus,
    },
}

impl WatcherState {
    fn is_listing(&self) -> bool {
        matches!(self, Self::Probing(_) | Self::Listing { .. })
    }
}

/// Why a watcher was stopped.
#[derive(PartialEq)]
enum ExitReason {
    NotServed,
    Panicked,
    Other,
}

type Transition = ControlFlow<ExitReason, WatcherState>;

impl WatchSupervisor {
    pub fn new(watch: Watch, context: Arc<WatchContext>, confirmation_signal: Arc<Notify>) -> Self {
        Self {
            client: if watch.kind == Kind::POD {
                protobuf::wrap_client(&context.client)
            } else {
                context.client.clone()
            },
            watch,
            context,
            monitor: RequestMonitor::new(),
            bypass: EventBypass::default(),
            confirmation_signal,
            confirmation_requested_at: None,
            last_event_at: Instant::now(),
            reported_status: None,
            was_missing: false,
            backoff: BACKOFF.build(),
            cannot_watch: false,
        }
    }

    pub async fn run(mut self) {
        while !self.context.sender.is_closed() {
            let mut exit_reason = ExitReason::NotServed;
            for version in self.watch.kind.api.versions {
                exit_reason =
                    AssertUnwindSafe(self.run_watcher(version)).catch_unwind().await.unwrap_or(ExitReason::Panicked);
                if exit_reason != ExitReason::NotServed {
                    break;
                }
            }
            match exit_reason {
                ExitReason::NotServed if !self.watch.kind.is_required() => {
                    self.report_status(WatchStatus::Absent).await
                }
                ExitReason::NotServed => self.report_stale(Instant::now(), "it returned HTTP 404", Some(404)).await,
                ExitReason::Panicked => {
                    self.report_stale(Instant::now(), "the watch panicked; see the log", None).await
                }
                ExitReason::Other => {}
            }
            let delay = self.backoff.next().unwrap_or_default();
            match self.reported_status {
                Some(WatchStatus::Absent) => self.context.wait_for_retry(delay, ABSENT_RETRY_INTERVAL).await,
                Some(WatchStatus::Forbidden) => self.context.wait_for_retry(delay, FORBIDDEN_RETRY_INTERVAL).await,
                _ => tokio::time::sleep(delay).await,
            }
        }
    }

    async fn run_watcher(&mut self, version: &str) -> ExitReason {
        let (mut events, mut state) = (self.build_watcher(version), WatcherState::Starting);
        let mut ticks = tokio::time::interval(Duration::from_secs(1));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        while !self.context.sender.is_closed() {
            let next = tokio::select! {
                biased;
                () = self.confirmation_signal.notified() => {
                    ticks.reset_after(ACCEPTANCE_DELAY + ACCEPTANCE_DELAY / 2);
                    self.on_confirmation_request();
                    Continue(state)
                }
                event = events.next() => match event {
                    Some(Ok(event)) => self.on_event(state, event).await,
                    Some(Err(error)) => self.on_error(state, error).await,
                    None => Break(ExitReason::Other),
                },
                _ = ticks.tick() => self.on_tick(state).await,
            };
            match next {
                Continue(next) => state = next,
                Break(exit_reason) => return exit_reason,
            }
        }
        ExitReason::Other
    }

    fn build_watcher(&self, version: &str) -> BoxStream<'static, watcher::Result<Event<RawObject>>> {
        let (kind, api) = (self.watch.kind, &self.watch.kind.api);
        let resource =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(api.group, version, api.kind), api.plural);
        let client = self.bypass.wrap_client(self.monitor.wrap_client(&self.client));
        let api: Api<RawObject> = match &self.watch.namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &resource),
            None => Api::all_with(client, &resource),
        };
        let config = watcher::Config::default().page_size(PAGE_SIZE).timeout(self.context.watch_timeout_seconds);
        watcher::watcher(api, watcher::Config { field_selector: kind.field_selector.map(Into::into), ..config }).boxed()
    }

    async fn on_event(&mut self, mut state: WatcherState, event: Event<RawObject>) -> Transition {
        if let WatcherState::Probing(permit) = state {
            self.report_status(WatchStatus::Listing).await;
            state = WatcherState::Listing { _permit: permit };
        }
        let state = match event {
            Event::Init => {
                drop(state);
                self.start_list().await
            }
            Event::InitDone if self.cannot_watch => {
                self.last_event_at = Instant::now();
                return Continue(WatcherState::Recovering {
                    since: self.last_event_at,
                    next_status: WatchStatus::Listed,
                });
            }
            Event::InitDone => self.report_recovery(WatchStatus::Listed).await,
            Event::InitApply(raw) => {
                self.context.policy.activate();
                self.send(Observation::from_json(self.watch.kind, raw.json.get(), false)).await;
                state
            }
            Event::Apply(_) | Event::Delete(_) => {
                if batch::BATCHED_KINDS.contains(&self.watch.kind)
                    && self.last_event_at.elapsed() > batch::IDLE_THRESHOLD
                {
                    batch::wait_for_batch(self.context.is_anything_listing()).await;
                }
                self.context.policy.activate();
                match Observation::from_event(
                    self.watch.kind,
                    &self.bypass.pop_event(),
                    matches!(event, Event::Delete(_)),
                ) {
                    Ok(observation) => self.send(observation).await,
                    Err(error) => {
                        return self.on_error(state, watcher::Error::WatchFailed(kube::Error::SerdeError(error))).await;
                    }
                }
                // Confirm here too, because a continuous event stream starves `on_tick`.
                if self.confirmation_requested_at.is_some_and(|requested_at| requested_at.elapsed() > ACCEPTANCE_DELAY)
                {
                    self.send_confirmation().await;
                }
                state
            }
        };
        self.last_event_at = Instant::now();
        Continue(state)
    }

    async fn start_list(&mut self) -> WatcherState {
        let was_healthy = matches!(self.reported_status, None | Some(WatchStatus::Listed | WatchStatus::Resumed));
        if was_healthy {
            self.report_status(WatchStatus::Listing).await;
        }
        let permit = self.context.list_permits.clone().acquire_owned().await.ok();
        if was_healthy { WatcherState::Listing { _permit: permit } } else { WatcherState::Probing(permit) }
    }

    /// Restarts the watch from the last `resourceVersion` to receive undelivered events.
    fn on_confirmation_request(&mut self) {
        self.confirmation_requested_at = Some(Instant::now());
        self.monitor.restart_watch();
    }

    async fn send_confirmation(&mut self) {
        self.confirmation_requested_at = None;
        self.send(Observation::Confirmed(self.watch.clone())).await;
    }

    async fn on_tick(&mut self, state: WatcherState) -> Transition {
        let (last_accepted_at, pending_since, throttled_since) = {
            let request_state = self.monitor.lock_state();
            (request_state.last_accepted_at, request_state.pending_since, request_state.throttled_since)
        };
        let last_activity_at = last_accepted_at.max(self.last_event_at);
        let timeout_reason = match pending_since {
            _ if throttled_since.is_some() && pending_since.is_none() => None,
            _ if state.is_listing() => (last_activity_at.max(pending_since.unwrap_or(last_activity_at)).elapsed()
                > LIST_TIMEOUT)
                .then_some("a list timed out after 60s"),
            Some(since) => (since.elapsed() > RENEWAL_TIMEOUT).then_some("the watch request timed out"),
            None => (last_activity_at.elapsed()
                > Duration::from_secs(self.context.watch_timeout_seconds.into()) + WATCH_END_GRACE_PERIOD)
                .then_some("no data was received within the watch timeout"),
        };
        if let Some(reason) = timeout_reason {
            self.cannot_watch |= !state.is_listing();
            self.report_stale(last_activity_at, reason, None).await;
            return Break(ExitReason::Other);
        }
        if let Some(since) = throttled_since.filter(|since| since.elapsed() > THROTTLING_GRACE_PERIOD) {
            self.report_stale(since, "it returned HTTP 429", Some(429)).await;
            // Release the permit so that other lists can run while this one is throttled.
            return Continue(match state {
                WatcherState::Probing(_) => WatcherState::Probing(None),
                WatcherState::Listing { .. } => WatcherState::Listing { _permit: None },
                WatcherState::Watching => WatcherState::Recovering { since, next_status: WatchStatus::Resumed },
                state => state,
            });
        }
        let is_accepted_after = |since: Instant| {
            last_activity_at > since
                && pending_since.is_none()
                && throttled_since.is_none()
                && last_accepted_at.elapsed() > ACCEPTANCE_DELAY
        };
        Continue(match state {
            WatcherState::Recovering { since, next_status } if is_accepted_after(since) => {
                self.report_recovery(next_status).await
            }
            WatcherState::Watching if self.confirmation_requested_at.is_some_and(is_accepted_after) => {
                self.send_confirmation().await;
                state
            }
            state => state,
        })
    }

    /// Any failure causes a relist, because the server may have been restored from a backup in the meantime.
    async fn on_error(&mut self, state: WatcherState, error: watcher::Error) -> Transition {
        use watcher::Error::*;
        let (status, reason) = match &error {
            // The watcher relists automatically.
            WatchError(status) if status.code == 410 => return Continue(state),
            // Connection resets are common, and count as a failure only if the next watch cannot start.
            WatchFailed(kube::Error::ReadEvents(_) | kube::Error::HyperError(_)) => return Continue(state),
            WatchError(_) | WatchFailed(_) | NoResourceVersion => (None, "the watch stream failed".into()),
            WatchStartFailed(cause) if get_http_status(cause) == Some(410) => {
                (Some(410), "the watch's resourceVersion is not available".into())
            }
            InitialListFailed(cause) | WatchStartFailed(cause) => (get_http_status(cause), describe_error(cause)),
        };
        self.cannot_watch |= !state.is_listing();
        match status {
            Some(404) => return Break(ExitReason::NotServed),
            Some(403) => self.report_status(WatchStatus::Forbidden).await,
            _ => self.report_stale(Instant::now(), &reason, status).await,
        }
        Break(ExitReason::Other)
    }

    /// Sends `status` unless it repeats the last reported one. `Listing` is always sent.
    async fn report_status(&mut self, status: WatchStatus) {
        if status == WatchStatus::Listing
            || self.reported_status.as_ref().map(discriminant) != Some(discriminant(&status))
        {
            self.was_missing |= matches!(status, WatchStatus::Absent | WatchStatus::Forbidden);
            self.reported_status = Some(status.clone());
            self.send(Observation::Watch(self.watch.clone(), status)).await;
        }
    }

    async fn report_recovery(&mut self, status: WatchStatus) -> WatcherState {
        (self.backoff, self.cannot_watch) = (BACKOFF.build(), false);
        if std::mem::take(&mut self.was_missing) {
            self.context.notify_available();
        }
        self.report_status(status).await;
        WatcherState::Watching
    }

    async fn report_stale(&mut self, since: Instant, reason: &str, status: Option<u16>) {
        let since = self.context.clock.now() - TimeDelta::from(since.elapsed());
        self.report_status(WatchStatus::Stale {
            since,
            reason: format!("cannot watch the API server: {reason}"),
            status,
        })
        .await;
    }

    async fn send(&self, observation: Observation) {
        let _ = self.context.sender.send(observation).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        kubernetes::redaction::RedactionPolicy,
        source::{ServerClock, WatchFeed},
    };
    use http_body_util::{BodyExt, Full, StreamBody};
    use hyper::body::{Bytes, Frame};
    use std::sync::atomic::{AtomicBool, Ordering};

    async fn assert_restarts(client: kube::Client, cause: &str) {
        let pods = Watch { kind: Kind::POD, namespace: None };
        let mut feed =
            WatchFeed::start(&client, &ServerClock::default(), &[pods], &RedactionPolicy::with_random_key(&[]));
        let mut statuses = Vec::new();
        while !matches!(statuses[..], [.., WatchStatus::Stale { .. }, _, _]) {
            let Some(Observation::Watch(_, status)) = feed.observations.recv().await else { panic!("{statuses:?}") };
            statuses.push(status);
        }
        assert!(
            matches!(&statuses[..], [WatchStatus::Listing, .., WatchStatus::Stale { reason, .. }, WatchStatus::Listing, WatchStatus::Listed] if reason.contains(cause)),
            "{statuses:?}"
        );
    }

    const EMPTY_LIST: &str = r#"{"metadata": {"resourceVersion": "1"}, "items": []}"#;

    #[tokio::test]
    async fn a_watch_that_panics_reports_stale_and_restarts() {
        static PANICKED: AtomicBool = AtomicBool::new(false);
        let server = tower::service_fn(async |_: http::Request<kube::client::Body>| {
            Ok::<_, kube::Error>(http::Response::new(Full::new(Bytes::from(EMPTY_LIST)).map_frame(|frame| {
                assert!(PANICKED.swap(true, Ordering::SeqCst), "this panic is part of the test");
                frame
            })))
        });
        assert_restarts(kube::Client::new(server, "default"), "panicked").await;
    }

    #[tokio::test]
    async fn an_event_malformed_after_its_version_restarts_the_watch() {
        static GARBLED: AtomicBool = AtomicBool::new(false);
        let server = tower::service_fn(async |request: http::Request<kube::client::Body>| {
            let body = match request.uri().query().unwrap().contains("watch=") {
                false => EMPTY_LIST,
                true if GARBLED.swap(true, Ordering::SeqCst) => "",
                true => "{\"type\": \"ADDED\", \"object\": {\"metadata\": {\"resourceVersion\": \"2\", <html>\n",
            };
            // The second watch stays open.
            let rest = futures::stream::pending().take(usize::from(body.is_empty()));
            let frames = futures::stream::iter([Ok::<_, kube::Error>(Frame::data(Bytes::from(body)))]).chain(rest);
            Ok::<_, kube::Error>(http::Response::new(StreamBody::new(frames)))
        });
        assert_restarts(kube::Client::new(server, "default"), "stream failed").await;
    }
}
