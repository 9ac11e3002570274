//! Drives a pipeline with live watches and the clock.

use crate::{
    model::{GapReason, Time, TimeDelta, text},
    pipeline::Pipeline,
    source::{Observation, WatchFeed, cancel_batch_sleep},
};
use std::{pin::Pin, time::Duration};
use tokio::time::{Instant, Sleep};

const HEARTBEAT_INTERVAL: TimeDelta = TimeDelta::secs(1);
/// A longer interval between two steps means that the process was suspended or the cluster's clock was set ahead.
/// After a backward jump of at most this duration, `now` is held until the clock catches up.
const CLOCK_JUMP_THRESHOLD: TimeDelta = TimeDelta::secs(20);
const TICKS_PER_STEP: usize = 32;

pub struct EventLoop<'a> {
    pipeline: &'a Pipeline,
    feed: WatchFeed,
    now: Time,
    last_heartbeat: Time,
    timer: Pin<Box<Sleep>>,
    timer_deadline: Time,
}

impl<'a> EventLoop<'a> {
    pub fn new(pipeline: &'a Pipeline, feed: WatchFeed) -> Self {
        let now = feed.clock.now();
        pipeline.run_engine(|engine| {
            (engine.take_confirmation_requests(), engine.handle_observation(now, Observation::Tick))
        });
        Self {
            pipeline,
            feed,
            now,
            last_heartbeat: Time(0),
            timer: Box::pin(tokio::time::sleep(Duration::ZERO)),
            timer_deadline: now,
        }
    }

    /// Waits for one observation or timer, and handles it. Nothing is lost if it is cancelled.
    pub async fn step(&mut self, inspect: &mut impl FnMut(&Observation)) {
        let observation = tokio::select! {
            biased;
            Some(observation) = self.feed.observations.recv() => observation,
            () = &mut self.timer => Observation::Tick,
        };
        inspect(&observation);
        let (previous, clock_time) = (self.now, self.feed.clock.now());
        let now = if previous - clock_time > CLOCK_JUMP_THRESHOLD { clock_time } else { clock_time.max(previous) };
        self.now = now;
        let log = &self.pipeline.log;
        let (next_deadline, is_store_behind) = self.pipeline.run_engine(|engine| {
            if now < previous {
                engine.rewind_clock(now);
                self.last_heartbeat = now;
            } else if now - previous > CLOCK_JUMP_THRESHOLD && engine.has_started() {
                engine.record_gap(
                    previous,
                    now,
                    GapReason::Downtime,
                    "the process was suspended, or the cluster's clock was set ahead".into(),
                );
            }
            engine.handle_observation(now, observation);
            // Timers are deferred while the store's writer is behind. Watch events are never deferred.
            let is_store_behind =
                engine.next_deadline().is_some_and(|deadline| deadline <= now) && log.needs_backpressure();
            if !is_store_behind {
                (0..TICKS_PER_STEP).all(|_| engine.tick(now));
            }
            if now - self.last_heartbeat >= HEARTBEAT_INTERVAL && engine.has_started() {
                self.last_heartbeat = now;
                log.record_heartbeat(now);
                log.take_loss().into_iter().for_each(|(lost_count, since)| {
                    engine.record_gap(
                        since,
                        now,
                        GapReason::Store,
                        format!("the store lost {}", text::format_count(lost_count, "record")),
                    )
                });
            }
            engine.take_confirmation_requests().iter().for_each(|watch| self.feed.request_confirmation(watch));
            (engine.next_deadline(), is_store_behind)
        });
        if next_deadline.is_some_and(|next_deadline| next_deadline <= now) {
            cancel_batch_sleep();
        }
        let next_deadline = if is_store_behind {
            now + TimeDelta(10)
        } else {
            next_deadline.map_or(now + HEARTBEAT_INTERVAL, |next_deadline| next_deadline.min(now + HEARTBEAT_INTERVAL))
        };
        // Resetting `timer` costs a system call, so keep it if it fires no later than `next_deadline`.
        if next_deadline < self.timer_deadline || self.timer.is_elapsed() {
            self.timer_deadline = next_deadline;
            self.timer.as_mut().reset(Instant::now() + (next_deadline - now).to_std());
        }
    }
}
