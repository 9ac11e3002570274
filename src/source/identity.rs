//! Reads a cluster's identity from the kubeconfig and from the API server.

use super::cluster::{Cluster, ClusterTarget, REQUEST_TIMEOUT};
use crate::model::{ClusterIdentity, stable_hash};
use k8s_openapi::api::core::v1::Service;
use kube::{Api, Config, api::ListParams};

fn format_hash(value: impl std::fmt::Debug) -> String {
    format!("{:032x}", stable_hash(&[&format!("{value:?}")]))
}

impl ClusterTarget {
    /// The part of the identity that the kubeconfig gives, without contacting the cluster.
    pub async fn read_identity(&self) -> ClusterIdentity {
        self.config().await.map(|(config, _)| self.build_identity(&config)).unwrap_or_default()
    }

    pub(super) fn build_identity(&self, config: &Config) -> ClusterIdentity {
        let (context, settings) = self.read_context().unzip();
        // Access proxies serve several clusters at one address, and select one by the credentials.
        let user = settings.flatten().and_then(|settings| settings.user);
        let Config { cluster_url, root_cert, tls_server_name, .. } = config;
        ClusterIdentity {
            authority: root_cert.as_ref().map(format_hash),
            connection: Some(format_hash((
                cluster_url.host(),
                cluster_url.port_u16(),
                cluster_url.path(),
                root_cert,
                tls_server_name,
                user,
            ))),
            context,
            ..ClusterIdentity::default()
        }
    }
}

impl Cluster {
    /// `uid` is `None` if the cluster cannot be reached, or forbids listing Services in the namespace `default`.
    pub async fn fetch_identity(&self) -> ClusterIdentity {
        let services = Api::<Service>::namespaced(self.client.clone(), "default");
        let by_name = ListParams::default().fields("metadata.name=kubernetes");
        let list = tokio::time::timeout(REQUEST_TIMEOUT, services.list_metadata(&by_name)).await;
        ClusterIdentity {
            uid: list.ok().and_then(|list| list.ok()?.items.pop()?.metadata.uid),
            ..self.identity.clone()
        }
    }
}
