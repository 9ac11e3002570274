//! Connects to an in-cluster daemon by port-forwarding through the API server, so that RBAC controls access.

use super::{
    DaemonClient,
    daemon_pods::{self, DaemonPod},
    options::Global,
};
use crate::{
    model::{CompactString, Time},
    query::StatusRequest,
    source::cluster::{Cluster, describe_error},
};
use anyhow::{Result, anyhow, bail};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, client::UpgradeConnectionError};
use std::time::Duration;

const QUERY_PORT: u16 = 9471;
/// Limits the wait for a pod whose node is down or whose daemon hangs.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Connects to the first installation that responds. Errors of skipped pods become the client's warnings.
pub async fn open_tunnel(global: &Global, namespace: Option<&CompactString>) -> Result<DaemonClient> {
    let cluster = global.target()?.connect().await?;
    cluster.check_connection().await?;
    let pods = daemon_pods::find_daemon_pods(&cluster, namespace, global.get_single_namespace()?).await?;
    let (releases, mut warnings) = (Vec::from_iter(pods.chunk_by(|a, b| a.release == b.release)), Vec::new());
    for (index, replicas) in releases.iter().enumerate() {
        let (connected, failed): (Vec<_>, Vec<_>) =
            join_all(replicas.iter().map(|pod| connect_to_pod(&cluster, pod, replicas.len() > 1)))
                .await
                .into_iter()
                .partition(Result::is_ok);
        warnings.extend(failed.into_iter().filter_map(Result::err).map(|error| error.to_string()));
        if let Some((_, daemon)) = connected.into_iter().flatten().min_by_key(|(rank, _)| *rank) {
            let others: Vec<_> =
                releases[index + 1..].iter().map(|others| others[0].namespace.as_str()).take(5).collect();
            warnings.extend(
                (!others.is_empty())
                    .then(|| format!("another daemon runs in {}; --daemon-namespace selects it", others.join(", "))),
            );
            return Ok(daemon.with_warnings(warnings));
        }
    }
    bail!("{}", warnings.join("; "))
}

/// Returns a sort key and a client. A replica with no watch outage sorts first, then the one with the longer history.
async fn connect_to_pod(
    cluster: &Cluster,
    pod: &DaemonPod,
    has_other_replicas: bool,
) -> Result<((bool, Option<Time>), DaemonClient)> {
    if let Some(fault) = &pod.fault {
        bail!("{pod} {fault}");
    }
    let connection = async {
        let daemon = DaemonClient::for_pod(&forward_port(cluster, pod).await?, pod.to_string())?;
        let status = if has_other_replicas { Some(daemon.get(&StatusRequest {}).await?) } else { None };
        Ok((status.map(|status| (status.stale_since.is_some(), status.body.history_since)).unwrap_or_default(), daemon))
    };
    let timeout = if has_other_replicas { CONNECT_TIMEOUT } else { CONNECT_TIMEOUT * 3 };
    tokio::time::timeout(timeout, connection)
        .await
        .map_err(|_| anyhow!("{pod} did not respond within {}s", timeout.as_secs()))?
}

/// Returns a loopback URL that is forwarded to `daemon_pod` until this process exits.
async fn forward_port(cluster: &Cluster, daemon_pod: &DaemonPod) -> Result<String> {
    let (namespace, pod) = (&daemon_pod.namespace, daemon_pod.name.clone());
    let api = Api::<Pod>::namespaced(cluster.client.clone(), namespace);
    let initial_forwarder = api.portforward(&pod, &[QUERY_PORT]).await.map_err(|error| match error {
        kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(http::StatusCode::FORBIDDEN)) => {
            anyhow!(
                "you may not reach {daemon_pod}: you need get and create on pods/portforward in namespace {namespace}"
            )
        }
        _ => anyhow!("cannot reach {daemon_pod}: {}", describe_error(&error)),
    })?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(async move {
        let mut initial_forwarder = Some(initial_forwarder);
        while let Ok((mut local_stream, _)) = listener.accept().await {
            let (api, pod, existing_forwarder) = (api.clone(), pod.clone(), initial_forwarder.take());
            tokio::spawn(async move {
                let mut forwarder = match existing_forwarder {
                    Some(forwarder) => forwarder,
                    None => api.portforward(&pod, &[QUERY_PORT]).await.ok()?,
                };
                tokio::io::copy_bidirectional(&mut local_stream, &mut forwarder.take_stream(QUERY_PORT)?).await.ok()
            });
        }
    });
    Ok(url)
}
