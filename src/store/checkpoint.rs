//! The projection at one sequence number, so that startup need not replay the whole log.
//! Deleting the checkpoint loses nothing that the retained records contain.

use super::layout::replace_file;
use crate::{
    kubernetes::redaction::redact_json,
    model::{Template, WorkloadState},
    projection::{ClusterState, StateProjection},
};
use serde_json::{from_str, value::RawValue};
use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Write},
    path::Path,
    sync::Arc,
};

/// A new version needs a migration in `load`: a checkpoint may be all that is left of records that have expired.
/// Version 4 has the layout of version 3, and needs no redaction.
const VERSION: u32 = 4;

/// `to_stored_state` maps each workload's state to the value that is written.
pub fn save(
    path: &Path,
    seq: u64,
    projection: &StateProjection,
    to_stored_state: fn(&Arc<WorkloadState>) -> Arc<WorkloadState>,
) -> io::Result<()> {
    replace_file(path, |file| {
        let mut encoder = zstd::Encoder::new(file, 1)?;
        encoder.include_checksum(true)?;
        encoder.window_log(17)?;
        let mut writer = BufWriter::new(encoder);
        serde_json::to_writer(&mut writer, &(VERSION, seq, &projection.cluster))?;
        for (key, state) in &projection.workloads {
            writer.write_all(b"\n")?;
            serde_json::to_writer(&mut writer, &(key, to_stored_state(state)))?;
        }
        writer.into_inner()?.finish().map(drop)
    })
}

pub fn load(path: &Path) -> Option<(u64, StateProjection)> {
    let mut lines = BufReader::new(zstd::Decoder::new(File::open(path).ok()?).ok()?).lines();
    let header_line = lines.next()?.ok()?;
    let (version @ 1..=VERSION, seq, cluster): (u32, u64, &RawValue) = from_str(&header_line).ok()? else {
        return None;
    };
    let state = |json: &RawValue| {
        let json = if version < VERSION { redact_json(json.get()) } else { json.get().into() };
        let state = if version == 1 { from_version_1(&json)? } else { from_str(&json).ok()? };
        Some(Arc::new(if version < 3 { backfill_images(state) } else { state }))
    };
    let cluster_scope_state = state(from_str::<BTreeMap<&str, &RawValue>>(cluster.get()).ok()?.get("own")?)?;
    let workloads = lines.map(|line| {
        let line = line.ok()?;
        if version == VERSION {
            return from_str(&line).ok();
        }
        let (key, json) = from_str(&line).ok()?;
        Some((key, state(json)?))
    });
    let cluster = ClusterState { cluster_scope: cluster_scope_state, ..from_str(cluster.get()).ok()? };
    Some((seq, StateProjection { cluster, workloads: workloads.collect::<Option<_>>()? }))
}

/// Version 1 had the fields of all three structs at one level.
fn from_version_1(flat_json: &str) -> Option<WorkloadState> {
    Some(WorkloadState {
        object: from_str(flat_json).ok()?,
        attempt_progress: from_str(flat_json).ok()?,
        ..from_str(flat_json).ok()?
    })
}

/// Before version 3, the images were stored only in the private state.
fn backfill_images(mut state: WorkloadState) -> WorkloadState {
    let private_state = &state.object.private_state;
    state.object.images = private_state.template.as_ref().map(Template::main_images).unwrap_or_default();
    if let Some(attempt) =
        state.attempt.as_mut().filter(|_| private_state.attempted_digest == private_state.latest_digest)
    {
        attempt.images = state.object.images.clone();
    }
    state
}
