//! Takes a snapshot of a running pipeline, with a warning for everything that it cannot observe.

use super::{Snapshot, format_gap_warnings};
use crate::{
    engine::WatchState,
    model::{GapReason, Time},
    pipeline::Pipeline,
};

impl Snapshot {
    pub fn from_pipeline(pipeline: &Pipeline) -> Self {
        let engine = pipeline.lock_engine();
        let (mut projection, mut warnings) = (engine.projection().clone(), Vec::new());
        let gap_warnings = format_gap_warnings(&projection);
        if !engine.is_ready() {
            let reason = "the lists from the cluster are not complete yet";
            warnings.push(format!("{reason}, so this may be out of date"));
            if !engine.has_started() {
                projection.cluster.open_gaps.push((
                    GapReason::Downtime,
                    if projection.cluster.updated_at == Time(0) { engine.now() } else { projection.cluster.updated_at },
                    reason.into(),
                ));
            }
        }
        warnings.extend(projection.cluster.format_decode_warning());
        for (state, prefix) in [(WatchState::Forbidden, "not allowed to"), (WatchState::Stale, "cannot")] {
            // Omit stale watches while a gap is open: the gap warning is more specific.
            let should_warn = state == WatchState::Forbidden || projection.cluster.open_gaps.is_empty();
            let unavailable_watches = engine
                .watches()
                .filter(|(watch, watch_state)| should_warn && *watch_state == state && !watch.kind.is_cluster_scoped);
            let unavailable_watches: Vec<_> =
                unavailable_watches.map(|(watch, _)| watch.to_string()).take(12).collect();
            if !unavailable_watches.is_empty() {
                warnings.push(format!(
                    "{prefix} list and watch {}, so dependent workloads are not evaluated",
                    unavailable_watches.join(", ")
                ));
            }
        }
        warnings
            .extend(pipeline.log.health().write_error.map(|reason| format!("history is not being saved: {reason}")));
        let identity = pipeline.identity();
        Snapshot {
            identity,
            gap_warnings,
            warnings,
            ..Snapshot::new(projection, pipeline.log.clone(), engine.now(), pipeline.source.clone())
        }
    }
}
