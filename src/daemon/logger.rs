//! The daemon's log: findings, gaps and watch availability. Normal operation logs nothing above level debug.

use crate::{
    export::Counters,
    model::{FindingEvent, Kind, Record, RecordPayload, text},
    pipeline::RecordListener,
    projection::StateProjection,
    source::{Observation, WatchStatus},
};
use std::collections::BTreeMap;

pub struct RecordLogger;

impl RecordListener for RecordLogger {
    fn on_record(&self, record: &Record, _: &StateProjection) {
        let format_line = || {
            text::to_printable(&format!(
                "{}{}",
                record.key.iter().map(|key| format!("{key}: ")).collect::<String>(),
                record.format_summary()
            ))
            .into_owned()
        };
        match &record.payload {
            RecordPayload::Finding { event: FindingEvent::Opened, finding } if finding.should_alert(record.time) => {
                tracing::warn!("{} ({})", format_line(), text::to_printable(&finding.cause.to_string()))
            }
            RecordPayload::Finding { event: FindingEvent::Resolved, .. }
            | RecordPayload::Gap { until: Some(_), .. } => {
                tracing::info!("{}", format_line())
            }
            RecordPayload::Gap { .. } | RecordPayload::Omitted { .. } => tracing::warn!("{}", format_line()),
            payload if payload.record_type().is_private() => {}
            _ => tracing::debug!("{} {}", record.payload.record_type().name(), format_line()),
        }
    }
}

/// Logs each watch status change once per kind, regardless of the number of watched namespaces.
#[derive(Default)]
pub struct WatchLogger {
    last_logged: BTreeMap<Kind, WatchStatus>,
    has_logged_unreachable: bool,
    has_listed: bool,
}

fn record_undecodable(kind: Kind, message: &str, counters: &Counters) {
    let mut counts = counters.lock_values();
    let (_, undecodable_count) = counts.watch_counts.entry(kind).or_default();
    *undecodable_count += 1;
    if undecodable_count.is_power_of_two() {
        tracing::warn!("{}", text::to_printable(message));
    }
}

impl WatchLogger {
    pub fn log_observation(&mut self, observation: &Observation, counters: &Counters) {
        match observation {
            Observation::Applied(object) | Observation::Deleted(object) => {
                counters.lock_values().watch_counts.entry(object.kind).or_default().0 += 1;
                observation
                    .describe_invalid_field()
                    .into_iter()
                    .for_each(|message| record_undecodable(object.kind, &message, counters));
            }
            Observation::Unreadable { namespace, id, .. } => record_undecodable(
                id.kind,
                &format!("{} cannot be decoded, so it is not evaluated", id.to_workload_key(namespace)),
                counters,
            ),
            // After the first successful list, a gap record reports the outage instead.
            Observation::Watch(watch, WatchStatus::Stale { reason, .. })
                if !self.has_listed && !std::mem::replace(&mut self.has_logged_unreachable, true) =>
            {
                tracing::warn!("{watch}: {reason}; trying again")
            }
            Observation::Watch(watch, event @ (WatchStatus::Absent | WatchStatus::Forbidden | WatchStatus::Listed)) => {
                let (plural, group) = (watch.kind.api.plural, watch.kind.api.group);
                self.has_listed |= *event == WatchStatus::Listed;
                match (self.last_logged.insert(watch.kind, event.clone()), event) {
                    (Some(previous), _) if previous == *event => {}
                    (_, WatchStatus::Absent) => {
                        tracing::info!("{plural}.{group} is not installed; it will be watched if it appears")
                    }
                    (_, WatchStatus::Forbidden) if watch.kind == Kind::NAMESPACE => {
                        tracing::info!(
                            "not allowed to list and watch namespaces, so their labels are not copied, and their deletion is inferred from their pods"
                        )
                    }
                    (_, WatchStatus::Forbidden) => tracing::warn!(
                        "not allowed to read {watch}: grant list and watch on {plural} in API group {group:?}"
                    ),
                    (Some(_), _) => tracing::info!("now watching {watch}"),
                    (None, _) => {}
                }
            }
            _ => {}
        }
    }
}
