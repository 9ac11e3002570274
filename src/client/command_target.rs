//! Decides whether a kubeconfig context is the cluster that a response describes, and how commands name that cluster.

use super::options::Global;
use crate::{
    model::{ClusterIdentity, ClusterMatch, CommandTarget},
    source::cluster::ClusterTarget,
};
use std::path::{Path, PathBuf};

/// Compares using only the kubeconfig if that shows the same cluster; otherwise fetches the cluster's UID.
pub async fn compare_with_context(target: &ClusterTarget, identity: &ClusterIdentity) -> ClusterMatch {
    let offline_match = identity.compare(&target.read_identity().await);
    if offline_match == ClusterMatch::Same || identity.uid.is_none() {
        return offline_match;
    }
    match target.connect().await {
        Ok(cluster) => identity.compare(&cluster.fetch_identity().await),
        Err(_) => offline_match,
    }
}

fn format_path(path: &Path) -> String {
    std::path::absolute(path).as_deref().unwrap_or(path).display().to_string()
}

/// Separate kubeconfig files often use the same context name, so a command names the file that `KUBECONFIG` selects.
fn get_kubeconfig_from_environment() -> Option<PathBuf> {
    let [path] = Vec::from_iter(std::env::split_paths(&std::env::var_os("KUBECONFIG")?)).try_into().ok()?;
    let default_path = std::env::home_dir().map(|home| home.join(".kube/config"));
    Some(path).filter(|path| path.is_file() && Some(path) != default_path.as_ref())
}

/// For a `target` that is verified to be the right cluster. Inside a pod there is no context, so the guard is kept.
pub fn build_verified_target(target: &ClusterTarget) -> CommandTarget {
    let context = target.context().map(|(name, _)| name);
    let kubeconfig = target.kubeconfig.clone().or_else(get_kubeconfig_from_environment);
    CommandTarget { is_verified: context.is_some(), context, kubeconfig: kubeconfig.as_deref().map(format_path) }
}

/// Uses the caller's `--context` and `--kubeconfig`, and keeps the cluster guard.
pub fn build_unverified_target(global: &Global) -> CommandTarget {
    let (context, kubeconfig) = (global.context.first().cloned(), global.kubeconfig.as_deref().map(format_path));
    CommandTarget { context, kubeconfig, is_verified: false }
}

/// For a response about the cluster with `identity`. `None` if the selected context is a different cluster, and no
/// other context is known to be the right one. Only a cluster that the user named with a flag is contacted.
pub async fn resolve_target(global: &Global, identity: &ClusterIdentity) -> Option<CommandTarget> {
    let selected = ClusterTarget { kubeconfig: global.kubeconfig.clone(), context: global.context.first().cloned() };
    let selected_match = match (&selected.context, &selected.kubeconfig) {
        (None, None) => identity.compare(&selected.read_identity().await),
        _ => compare_with_context(&selected, identity).await,
    };
    let daemon_context = ClusterTarget { context: identity.context.clone(), ..selected.clone() };
    match selected_match {
        ClusterMatch::Same => Some(build_verified_target(&selected)),
        _ if identity.compare(&daemon_context.read_identity().await) == ClusterMatch::Same => {
            Some(build_verified_target(&daemon_context))
        }
        ClusterMatch::Different => None,
        ClusterMatch::Unknown => Some(build_unverified_target(global)),
    }
}
