//! Detects a store that was written for a different cluster.

use crate::{
    model::{ClusterIdentity, ClusterMatch, GapReason},
    pipeline::Pipeline,
    source::cluster::Cluster,
    store::StoreLayout,
};
use anyhow::{Result, bail};

const IDENTITY_FILE: &str = "cluster";

/// Reads the identity of the cluster that the store was written for.
pub fn read_stored_identity(layout: &StoreLayout) -> ClusterIdentity {
    layout.read_metadata(IDENTITY_FILE).and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default()
}

/// Fails if the store belongs to a different cluster. In a pod, where exiting would leave the cluster unwatched and
/// no user can choose another store, it records a gap and continues.
pub async fn verify_cluster_identity(cluster: &Cluster, layout: &StoreLayout, pipeline: &Pipeline) -> Result<()> {
    let (stored, observed) = (read_stored_identity(layout), cluster.fetch_identity().await);
    if observed.compare(&stored) == ClusterMatch::Different {
        if !cluster.in_cluster {
            bail!(
                "{} holds the history of another cluster than the one that {} names now; pass another --data-dir, or delete {} to join the two",
                layout.0.display(),
                cluster.name,
                layout.0.join(IDENTITY_FILE).display()
            );
        }
        let reason = "earlier records belong to another cluster";
        tracing::warn!("{reason}");
        pipeline.run_engine(|engine| engine.record_gap(engine.now(), engine.now(), GapReason::Downtime, reason.into()));
    }
    let identity = observed.complete_from(stored.clone());
    pipeline.set_identity(identity.clone());
    if identity != stored {
        let _ = layout.write_metadata(IDENTITY_FILE, Some(&serde_json::to_string(&identity)?));
    }
    Ok(())
}
