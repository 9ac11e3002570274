//! Collects the replies of one or several clusters, and prints their warnings and errors.

use super::{print_diagnostic, print_warnings};
use crate::{
    client::{Backend, ClusterReply, QueryClient, RequestDefaults},
    model::CompactString,
    query::{QueryError, QueryResponse, Request},
};
use anyhow::{Result, bail};

pub struct Replies<T> {
    pub replies: Vec<ClusterReply<T>>,
    /// The clusters whose query failed.
    pub failed_clusters: Vec<CompactString>,
}

impl<T> Replies<T> {
    pub fn responses(&self) -> Vec<(Option<&str>, &QueryResponse<T>)> {
        self.replies.iter().map(|reply| (reply.cluster.as_deref(), &reply.response)).collect()
    }

    /// Fails if the query of any cluster failed. Call it after printing the responses.
    pub fn ensure_complete(&self) -> Result<()> {
        if !self.failed_clusters.is_empty() {
            bail!("no response from {}; the output is incomplete", self.failed_clusters.join(", "));
        }
        Ok(())
    }

    /// Sends the request that `build_request` returns to each cluster of `query_client`.
    pub async fn fetch<R: Request<Body = T>>(
        query_client: QueryClient<'_>,
        build_request: impl Fn(RequestDefaults) -> R,
    ) -> Result<Self> {
        let (mut collected, mut not_found) = (Self { replies: Vec::new(), failed_clusters: Vec::new() }, None);
        for (cluster, reply) in query_client.send(build_request, &print_diagnostic).await? {
            match (cluster, reply) {
                (cluster, Ok(reply)) => {
                    if let (None, Backend::DaemonClient(daemon)) = (&cluster, &reply.backend) {
                        daemon.take_introduction(&reply.response.source).into_iter().for_each(print_diagnostic);
                    }
                    let target =
                        if reply.response.suggestions.is_empty() { None } else { reply.resolve_target().await };
                    print_warnings(cluster.as_deref(), &reply.response, target.as_ref());
                    collected.replies.push(reply);
                }
                (None, Err(error)) => return Err(error),
                (Some(_), Err(error)) if matches!(error.downcast_ref(), Some(QueryError::NotFound(_))) => {
                    not_found = Some(error)
                }
                (Some(cluster), Err(error)) => {
                    print_diagnostic(format_args!("error: {cluster}: {error:#}"));
                    collected.failed_clusters.push(cluster);
                }
            }
        }
        if collected.replies.is_empty() {
            collected.ensure_complete()?;
            not_found.map_or(Ok(()), Err)?;
        }
        Ok(collected)
    }
}
