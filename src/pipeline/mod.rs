//! Connects an engine to its log. All records pass from the engine to the log here.

use crate::{
    engine::Engine,
    model::{ClusterIdentity, Record, Time},
    projection::StateProjection,
    source::Observation,
    store::Log,
};
use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard, PoisonError},
};

/// Called with each record as it is produced. It must not block.
pub trait RecordListener: Send + Sync {
    fn on_record(&self, record: &Record, projection: &StateProjection);
}

pub struct Pipeline {
    engine: Mutex<Engine>,
    identity: Mutex<ClusterIdentity>,
    pub log: Log,
    pub source: String,
    pub listeners: Vec<std::sync::Arc<dyn RecordListener>>,
}

impl Pipeline {
    pub fn new(engine: Engine, log: Log, source: String) -> Self {
        Self { engine: Mutex::new(engine), identity: Mutex::default(), log, source, listeners: Vec::new() }
    }

    /// Sets the cluster that every later snapshot reports as its source.
    pub fn set_identity(&self, identity: ClusterIdentity) {
        *self.identity.lock().unwrap_or_else(PoisonError::into_inner) = identity;
    }

    pub fn identity(&self) -> ClusterIdentity {
        self.identity.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Locks the engine. Release the guard quickly: watch processing is blocked while it is held.
    pub fn lock_engine(&self) -> MutexGuard<'_, Engine> {
        self.engine.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `operation` on the engine, then appends the resulting records to the log and notifies the listeners.
    pub fn run_engine<R>(&self, operation: impl FnOnce(&mut Engine) -> R) -> R {
        let mut engine = self.lock_engine();
        let (result, mut has_records) = (operation(&mut engine), false);
        let (outputs, projection) = engine.drain_outputs();
        for output in outputs {
            if output.should_store {
                self.log.append(&output.record);
            }
            self.listeners.iter().for_each(|listener| listener.on_record(&output.record, projection));
            has_records = true;
        }
        if has_records {
            self.log.checkpoint_if_due(projection);
        }
        result
    }

    /// Processes every deadline up to `now`, each at its scheduled time.
    pub fn advance(&self, now: Time) {
        while self.run_engine(|engine| {
            engine
                .next_deadline()
                .filter(|deadline| *deadline <= now.max(engine.now()))
                .is_some_and(|deadline| engine.tick(deadline))
        }) {}
    }
}

/// Replays `observations` through `pipeline`, up to `until`. Returns warnings for the first few invalid fields.
pub fn replay<E>(
    pipeline: &Pipeline,
    observations: impl IntoIterator<Item = Result<(Time, Observation), E>>,
    until: Option<Time>,
) -> Result<BTreeSet<String>, E> {
    let mut warnings = BTreeSet::new();
    for item in observations {
        let (time, observation) = item?;
        if let Some(until) = until.filter(|until| time > *until) {
            pipeline.advance(until);
            pipeline.run_engine(|engine| engine.handle_observation(until, Observation::Tick));
            break;
        }
        record_invalid_field(&mut warnings, &observation);
        pipeline.advance(time);
        pipeline.run_engine(|engine| engine.handle_observation(time, observation));
    }
    pipeline.advance(Time(0));
    Ok(warnings)
}

pub fn record_invalid_field(warnings: &mut BTreeSet<String>, observation: &Observation) {
    if warnings.len() < 5 {
        warnings.extend(observation.describe_invalid_field());
    }
}
