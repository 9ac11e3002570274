//! Loads a recording, a dump or exported records as a `Snapshot`.

use super::options::Global;
use crate::{
    config::Config,
    engine::Engine,
    kubernetes::redaction::RedactionPolicy,
    model::{CompactString, Record, Time, TimeDelta},
    pipeline::{Pipeline, record_invalid_field, replay},
    projection::StateProjection,
    query::Snapshot,
    source::{InputFile, Watch, merge_histories},
    store::Log,
};
use anyhow::{Context, Result, bail};
use std::{collections::BTreeSet, path::Path, sync::Arc};

fn take_final_snapshot(pipeline: Pipeline) -> Snapshot {
    // Skip the destructor: the process is about to exit, which frees the memory.
    Snapshot::from_pipeline(&std::mem::ManuallyDrop::new(pipeline))
}

/// One value per cluster in a file. Only exported records have a cluster name.
pub type Clusters<T> = Vec<(Option<CompactString>, T)>;

/// Keeps the clusters that `--context` names, or all if it is not given.
pub fn select_clusters<T>(mut clusters: Clusters<T>, global: &Global) -> Result<Clusters<T>> {
    let names: Vec<_> = clusters.iter().filter_map(|(name, _)| name.clone()).collect();
    if names.is_empty() || global.context.is_empty() {
        return Ok(clusters);
    }
    if let Some(missing) = global.context.iter().find(|context| !names.iter().any(|name| name == *context)) {
        bail!("there are no records of {missing}, only of {}", names.join(", "));
    }
    clusters.retain(|(name, _)| global.context.iter().any(|context| Some(context.as_str()) == name.as_deref()));
    Ok(clusters)
}

pub fn select_single_cluster<T>(clusters: Clusters<T>, global: &Global) -> Result<T> {
    match <[_; 1]>::try_from(select_clusters(clusters, global)?) {
        Ok([(_, cluster)]) => Ok(cluster),
        Err(selected) => bail!(
            "there are records of {} clusters; choose one with --context: {}",
            selected.len(),
            Vec::from_iter(selected.into_iter().filter_map(|(name, _)| name)).join(", ")
        ),
    }
}

fn build_snapshot_from_records(records: Vec<Record>, source: String, warnings: &[String]) -> Snapshot {
    let (log, mut projection) = (Log::in_memory(), StateProjection::default());
    for record in records {
        projection.apply(&record);
        log.append(&record);
    }
    projection.remove_unguarded_commands();
    let now = projection.cluster.updated_at;
    let mut snapshot_warnings =
        vec![format!("the records end at {} UTC, so this is the state at that time", now.format("%F %T"))];
    snapshot_warnings.extend(
        projection
            .cluster
            .first_start
            .is_none()
            .then(|| "the records omit the daemon's first start, so older workloads are not listed".into()),
    );
    snapshot_warnings.extend_from_slice(warnings);
    Snapshot { warnings: snapshot_warnings, ..Snapshot::new(projection, log, now, source) }
}

/// A dump is evaluated as of `at` or now; a recording is replayed up to `at` or its end.
pub fn load_snapshots(path: &Path, config: &Arc<Config>, at: Option<Time>) -> Result<Clusters<Snapshot>> {
    let privacy = RedactionPolicy::with_random_key(&config.annotations);
    privacy.activate();
    let source = path.display().to_string();
    match InputFile::open(path)? {
        InputFile::Recording(recording) => {
            let engine = Engine::new(config.clone(), recording.watches.clone(), StateProjection::default(), None);
            let pipeline = Pipeline::new(engine, Log::in_memory(), source);
            let (invalid_fields, mut snapshot) = (replay(&pipeline, recording, at)?, take_final_snapshot(pipeline));
            snapshot.warnings.extend(invalid_fields);
            Ok(vec![(None, snapshot)])
        }
        InputFile::History(mut history) => {
            let clusters = merge_histories(&mut history).with_context(|| format!("cannot read {source}"))?;
            Ok(clusters
                .into_iter()
                .map(|(name, records)| {
                    (name, build_snapshot_from_records(records, source.clone(), &history.get_warnings()))
                })
                .collect())
        }
        InputFile::Dump(dump) => {
            let (now, mut invalid_fields) = (Time::now(), BTreeSet::new());
            let pipeline = Pipeline::new(
                Engine::for_snapshot(config.clone(), Watch::for_namespaces(&[])),
                Log::in_memory(),
                source.clone(),
            );
            let contents = dump.read(&privacy, |observation| {
                record_invalid_field(&mut invalid_fields, &observation);
                pipeline.run_engine(|engine| engine.handle_observation(at.unwrap_or(now), observation));
            })?;
            pipeline.advance(Time(0));
            let (mut snapshot_warnings, newest_created_at, mut snapshot) =
                (contents.get_warnings(), contents.latest_creation_time, take_final_snapshot(pipeline));
            if let Some((at, newest_created_at)) = at
                .zip(newest_created_at)
                .filter(|(at, newest_created_at)| *at + TimeDelta::mins(1) < *newest_created_at)
            {
                bail!(
                    "{source} holds an object created at {newest_created_at}, so it cannot show the state at {at}; give the time when it was saved"
                );
            }
            let is_old = at.is_none()
                && newest_created_at.is_some_and(|newest_created_at| now - newest_created_at > TimeDelta::mins(10));
            for (resource, outage) in
                snapshot.projection.cluster.outages.iter_mut().filter(|(resource, _)| resource.name.is_none())
            {
                (outage.reason, outage.is_missing_from_dump) =
                    (format!("the dump has no {}", resource.kind.api.plural).into(), true);
            }

            snapshot_warnings
                .extend(snapshot.projection.cluster.format_decode_warning().into_iter().chain(invalid_fields));
            if is_old && snapshot.projection.open_findings().next().is_some() {
                snapshot_warnings.push(
                    "evaluated as of now; if the dump is older, give the time it was saved with `check --at`".into(),
                );
            }
            (snapshot.warnings, snapshot.gap_warnings) = (snapshot_warnings, Vec::new());
            Ok(vec![(None, snapshot)])
        }
    }
}
