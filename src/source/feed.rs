//! All the watches of one cluster, as one stream of observations.

use super::{Observation, ServerClock, Watch, watch::WatchSupervisor};
use crate::{kubernetes::redaction::RedactionPolicy, model::Kind};
use kube::Client;
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{
    sync::{Notify, Semaphore, mpsc},
    time::Instant,
};

const MAX_CONCURRENT_LISTS: usize = 2;
/// The server ends each watch after this timeout, so a longer idle period indicates a dead connection.
/// The timeout grows with the number of namespaces, to limit the rate of renewals.
const WATCH_TIMEOUT_RANGE_SECONDS: (usize, usize) = (25, 120);
const SECONDS_PER_NAMESPACE: usize = 3;
/// For a kind without a watch cache. It is the longest timeout that kube allows.
const UNCACHED_WATCH_TIMEOUT_SECONDS: usize = 290;

/// The watches run until it is dropped.
pub struct WatchFeed {
    pub observations: mpsc::Receiver<Observation>,
    pub clock: ServerClock,
    confirmation_signals: BTreeMap<Watch, Arc<Notify>>,
}

/// State shared by the watches of one kind.
pub(super) struct WatchContext {
    pub client: Client,
    pub clock: ServerClock,
    pub policy: RedactionPolicy,
    pub list_permits: Arc<Semaphore>,
    pub sender: mpsc::Sender<Observation>,
    pub watch_timeout_seconds: u32,
    /// When the next watch may retry a missing CRD or permission. `None` if the kind has only one watch.
    next_retry_at: Option<Mutex<Instant>>,
    became_available: Notify,
}

impl WatchFeed {
    pub fn start(client: &Client, clock: &ServerClock, watches: &[Watch], policy: &RedactionPolicy) -> Self {
        let (sender, observations) = mpsc::channel(64);
        let (list_permits, mut contexts_by_kind, mut confirmation_signals) =
            (Arc::new(Semaphore::new(MAX_CONCURRENT_LISTS)), BTreeMap::new(), BTreeMap::new());
        let build_context = |kind: Kind| {
            let namespace_count = watches.iter().filter(|watch| watch.kind == kind).count();
            let seconds = (namespace_count * SECONDS_PER_NAMESPACE)
                .clamp(WATCH_TIMEOUT_RANGE_SECONDS.0, WATCH_TIMEOUT_RANGE_SECONDS.1);
            Arc::new(WatchContext {
                client: client.clone(),
                clock: clock.clone(),
                policy: policy.clone(),
                list_permits: list_permits.clone(),
                sender: sender.clone(),
                watch_timeout_seconds: if kind.has_watch_cache { seconds } else { UNCACHED_WATCH_TIMEOUT_SECONDS }
                    as u32,
                next_retry_at: (namespace_count > 1).then(|| Mutex::new(Instant::now())),
                became_available: Notify::new(),
            })
        };
        for watch in watches {
            let context = contexts_by_kind.entry(watch.kind).or_insert_with(|| build_context(watch.kind));
            let signal: &mut Arc<Notify> = confirmation_signals.entry(watch.clone()).or_default();
            tokio::spawn(WatchSupervisor::new(watch.clone(), context.clone(), signal.clone()).run());
        }
        Self { observations, clock: clock.clone(), confirmation_signals }
    }

    /// The watch responds with [`Observation::Confirmed`] or with a new status.
    pub fn request_confirmation(&self, watch: &Watch) {
        self.confirmation_signals.get(watch).into_iter().for_each(|signal| signal.notify_one());
    }
}

impl WatchContext {
    /// Waits at least `delay`. A CRD or permission that is missing in one namespace is usually missing in all, so
    /// the watches retry `spacing` apart. All of them wake early when one succeeds.
    pub async fn wait_for_retry(&self, delay: Duration, spacing: Duration) {
        let mut retry_at = Instant::now() + delay;
        if let Some(mut next) = self.next_retry_at.as_ref().and_then(|next| next.lock().ok()) {
            retry_at = retry_at.max(*next);
            *next = retry_at + spacing;
        }
        let _ = tokio::time::timeout_at(retry_at, self.became_available.notified()).await;
    }

    pub fn is_anything_listing(&self) -> bool {
        self.list_permits.available_permits() < MAX_CONCURRENT_LISTS
    }

    pub fn notify_available(&self) {
        self.next_retry_at.iter().flat_map(Mutex::lock).for_each(|mut next| *next = Instant::now());
        self.became_available.notify_waiters();
    }
}
