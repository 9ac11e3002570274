//! Sends a query to one cluster, or to several concurrently.

use super::{
    Backend,
    command_target::{build_verified_target, resolve_target},
    files,
    options::{Global, Origin},
};
use crate::{
    model::{CommandTarget, CompactString, Time},
    query::{QueryResponse, Request},
};
use anyhow::{Result, bail};
use futures::{StreamExt, stream};

use std::{sync::Arc, time::Duration};

const MAX_CONCURRENT_CLUSTERS: usize = 64;
/// The timeout per cluster in a multi-cluster query, so that a hung daemon does not block the other responses.
const CLUSTER_TIMEOUT: Duration = Duration::from_secs(30);

pub struct ClusterReply<T> {
    /// Set only in a multi-cluster query.
    pub cluster: Option<CompactString>,
    /// The global flags, with this cluster as the only context.
    pub global: Global,
    pub backend: Backend,
    pub response: QueryResponse<T>,
}

impl<T> ClusterReply<T> {
    /// How suggested commands select the cluster. `None` if no kubeconfig context is, or may be, that cluster.
    pub async fn resolve_target(&self) -> Option<CommandTarget> {
        match &self.backend {
            Backend::DaemonClient(daemon) if daemon.is_verified => {
                Some(build_verified_target(&self.global.target().ok()?))
            }
            _ => resolve_target(&self.global, &self.response.identity).await,
        }
    }
}

pub struct QueryClient<'a> {
    pub origin: &'a Origin,
    pub global: &'a Global,
    /// The time at which the replay of a recording stops.
    pub until: Option<Time>,
    pub needs_daemon: bool,
    /// The `KEY=VALUE` of `--annotation`. A `--from` file is decoded per query, so this annotation can be retained.
    pub annotation: Option<&'a str>,
}

/// The parameters of a request that depend on the cluster that it is sent to.
pub struct RequestDefaults {
    /// The namespace of the cluster's context.
    pub preferred_namespace: Option<String>,
    /// The response will be combined with those of other clusters.
    pub is_multi_cluster: bool,
}

impl QueryClient<'_> {
    /// Each cluster, with its snapshot if it comes from a file.
    fn resolve_clusters(&self) -> Result<Vec<(Option<CompactString>, Option<Backend>)>> {
        let Self { origin, global, .. } = self;
        if let Some(path) = &origin.from {
            let mut config = global.load_config()?;
            self.annotation
                .iter()
                .flat_map(|pair| pair.split('=').next())
                .for_each(|key| Arc::make_mut(&mut config).show_annotation(key));
            let resolve_clusters = files::select_clusters(files::load_snapshots(path, &config, self.until)?, global)?;
            return Ok(resolve_clusters
                .into_iter()
                .map(|(name, snapshot)| (name, Some(Backend::Local(Box::new(snapshot)))))
                .collect());
        }
        match global.get_multiple_contexts()? {
            Some(_) if origin.server.is_some() || origin.data_dir.is_some() => {
                bail!("--server and --data-dir name one cluster; leave them out to query several")
            }
            Some(contexts) => Ok(contexts.into_iter().map(|context| (Some(context.into()), None)).collect()),
            None => Ok(vec![(None, None)]),
        }
    }

    /// Returns each cluster's reply. A cluster has a name only if there are several.
    pub async fn send<R: Request>(
        &self,
        build_request: impl Fn(RequestDefaults) -> R,
        on_diagnostic: &dyn Fn(String),
    ) -> Result<Vec<(Option<CompactString>, Result<ClusterReply<R::Body>>)>> {
        let clusters = self.resolve_clusters()?;
        let has_multiple_clusters = clusters.len() > 1 || self.global.all_contexts;
        let query_cluster = async |(name, backend): (Option<CompactString>, Option<Backend>)| {
            let global =
                if has_multiple_clusters { self.global.for_context(name.as_deref()) } else { self.global.clone() };
            let cluster = has_multiple_clusters.then(|| name.unwrap_or("(unnamed)".into()));
            let reply = async {
                let backend = match backend {
                    Some(backend) => backend,
                    None => Backend::discover(self.origin, &global, self.needs_daemon, on_diagnostic).await?,
                };

                let preferred_namespace = global
                    .target()
                    .ok()
                    .and_then(|target| target.context())
                    .map(|(_, namespace)| namespace.unwrap_or("default".into()));
                let request =
                    build_request(RequestDefaults { preferred_namespace, is_multi_cluster: has_multiple_clusters });
                anyhow::Ok((backend.run_query(&request).await?, backend))
            };
            let reply =
                tokio::time::timeout(if has_multiple_clusters { CLUSTER_TIMEOUT } else { Duration::MAX }, reply).await;
            let reply = reply.unwrap_or_else(|_| bail!("no response within {}s", CLUSTER_TIMEOUT.as_secs()));
            (cluster.clone(), reply.map(|(response, backend)| ClusterReply { cluster, global, backend, response }))
        };
        Ok(stream::iter(clusters).map(query_cluster).buffered(MAX_CONCURRENT_CLUSTERS).collect().await)
    }
}
