//! Reads busy watches in batches, because a thread wakeup costs several times as much as processing one event.

use crate::model::Kind;
use std::{
    cell::Cell,
    time::{Duration, Instant},
};

/// Evaluation of these kinds does not need timing that is accurate to the second.
pub(super) const BATCHED_KINDS: [Kind; 2] = [Kind::POD, Kind::REPLICA_SET];
/// An event starts a new batch if the watch has been idle for this long.
pub(super) const IDLE_THRESHOLD: Duration = Duration::from_millis(5);
const BATCH_DELAY: Duration = Duration::from_millis(200);
/// The maximum time by which a batch delays other tasks on its thread.
const MAX_SLEEP: Duration = Duration::from_millis(40);

thread_local! {
    static SLEEP_DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Waits `BATCH_DELAY` for more events. Thread sleep is disabled during a list, as it would delay every round trip.
pub(super) async fn wait_for_batch(is_anything_listing: bool) {
    SLEEP_DEADLINE.set((!is_anything_listing).then(|| Instant::now() + BATCH_DELAY));
    tokio::time::sleep(BATCH_DELAY).await;
}

/// Called by the runtime before it parks. Otherwise every packet wakes it, even on a socket that no task is reading.
pub fn sleep_during_batch() {
    if let Some(deadline) = SLEEP_DEADLINE.get() {
        std::thread::sleep(deadline.saturating_duration_since(Instant::now()).min(MAX_SLEEP));
    }
}

/// Disables the sleep until the next batch. Used by work that runs in small steps with short waits between them.
pub fn cancel_batch_sleep() {
    SLEEP_DEADLINE.set(None);
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt;

    #[tokio::test]
    async fn thread_sleep_is_enabled_only_without_concurrent_work() {
        let allows_sleep = |is_listing| (wait_for_batch(is_listing).now_or_never(), SLEEP_DEADLINE.get().is_some()).1;
        assert_eq!([false, true, false].map(allows_sleep), [true, false, true]);
        cancel_batch_sleep();
        assert_eq!(SLEEP_DEADLINE.get(), None);
    }
}
