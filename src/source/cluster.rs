//! Connects to the cluster and describes connection errors.

use super::{ServerClock, Watch, WatchFeed, credentials};
use crate::{
    kubernetes::redaction::{RedactionPolicy, redact_message},
    model::{ClusterIdentity, CompactString},
};
use anyhow::{Result, anyhow};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use std::{path::PathBuf, time::Duration};

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Selects a cluster by the same rules as kubectl.
#[derive(Clone, Default)]
pub struct ClusterTarget {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub name: String,
    pub server: String,
    pub default_namespace: CompactString,
    pub in_cluster: bool,
    pub clock: ServerClock,
    /// The part of the identity that the kubeconfig provides.
    pub identity: ClusterIdentity,
}

impl ClusterTarget {
    /// As with kubectl, files listed in `KUBECONFIG` may be missing if at least one exists.
    fn kubeconfig(&self) -> Result<Kubeconfig, KubeconfigError> {
        let path_list = std::env::var_os("KUBECONFIG").unwrap_or_default();
        let existing_paths: Vec<_> = std::env::split_paths(&path_list).filter(|path| path.exists()).collect();
        match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None if existing_paths.is_empty() => Kubeconfig::read(),
            None => existing_paths
                .iter()
                .try_fold(Kubeconfig::default(), |merged, path| merged.merge(Kubeconfig::read_from(path)?)),
        }
    }

    pub fn contexts(&self) -> Result<Vec<String>> {
        let contexts = self.kubeconfig().map(|kubeconfig| kubeconfig.contexts).unwrap_or_default();
        if contexts.is_empty() {
            return Err(build_kubeconfig_error("it is missing or not valid, or has no context"));
        }
        Ok(contexts.into_iter().map(|context| context.name).collect())
    }

    /// The context's name and namespace, without building a client.
    pub fn context(&self) -> Option<(String, Option<String>)> {
        let (name, settings) = self.read_context()?;
        Some((name, settings.and_then(|settings| settings.namespace)))
    }

    /// The selected context's name, and its settings if the kubeconfig has them.
    pub(super) fn read_context(&self) -> Option<(String, Option<kube::config::Context>)> {
        let kubeconfig = self.kubeconfig().ok()?;
        let name = self.context.clone().or(kubeconfig.current_context)?;
        let settings =
            kubeconfig.contexts.into_iter().find(|context| context.name == name).and_then(|context| context.context);
        Some((name, settings))
    }

    /// Returns the client config, and whether it is the in-cluster config.
    pub(super) async fn config(&self) -> Result<(Config, bool)> {
        use KubeconfigError::{FindPath, Parse, ReadConfig};
        let is_explicit =
            self.kubeconfig.is_some() || self.context.is_some() || std::env::var_os("KUBECONFIG").is_some();
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let reason = match self.kubeconfig() {
            Ok(kubeconfig) => match Config::from_custom_kubeconfig(kubeconfig, &options).await {
                Ok(config) => return Ok((config, false)),
                Err(error) => format_root_cause(&error),
            },
            Err(FindPath | ReadConfig(..)) if !is_explicit => {
                let to_missing_error = |_| {
                    anyhow!("no kubeconfig, and not inside a cluster: pass --kubeconfig, or try `rollout-audit demo`")
                };
                return Ok((Config::incluster().map_err(to_missing_error)?, true));
            }
            Err(ReadConfig(error, path)) => format!("{}: {error}", path.display()),
            // The parser's error message would quote the file, including tokens.
            Err(Parse(_)) => "it is not valid kubeconfig YAML".into(),
            Err(error) => format_root_cause(&error),
        };
        Err(build_kubeconfig_error(reason))
    }

    pub async fn connect(&self) -> Result<Cluster> {
        let (mut config, in_cluster) = self.config().await?;
        // The client's own retries would hide an outage for minutes.
        (config.default_retry, config.connect_timeout) = (false, Some(Duration::from_secs(5)));
        config.headers.push((
            http::header::USER_AGENT,
            http::HeaderValue::from_static(concat!("rollout-audit/", env!("CARGO_PKG_VERSION"))),
        ));
        let (server, default_namespace) =
            (redact_message(&config.cluster_url.to_string()), config.default_namespace.as_str().into());
        let (identity, clock) = (self.build_identity(&config), ServerClock::default());
        let context = identity.context.clone();
        let name = context.clone().unwrap_or_else(|| "this cluster".into());
        let client = credentials::client(Self { context, ..self.clone() }, config, clock.clone())
            .await
            .map_err(build_kubeconfig_error)?;
        Ok(Cluster { client, name, server, default_namespace, in_cluster, clock, identity })
    }
}

fn build_kubeconfig_error(reason: impl std::fmt::Display) -> anyhow::Error {
    anyhow!(
        "cannot use the kubeconfig: {reason}; check it with `kubectl config view`, or pass --kubeconfig and --context"
    )
}

impl Cluster {
    pub fn start_watches(&self, watches: &[Watch], privacy: &RedactionPolicy) -> WatchFeed {
        WatchFeed::start(&self.client, &self.clock, watches, privacy)
    }

    pub async fn check_connection(&self) -> Result<()> {
        let reason = match tokio::time::timeout(REQUEST_TIMEOUT, self.client.list_core_api_versions()).await {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(error)) if matches!(get_http_status(&error), Some(403 | 429)) => return Ok(()),
            Ok(Err(error)) => describe_error(&error),
            Err(_) => "no response within 10s".into(),
        };
        Err(anyhow!(
            "cannot reach the cluster at {}: {reason}; check that `kubectl version` works, or pass --context",
            self.server
        ))
    }
}

pub fn get_http_status(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error { Some(status.code) } else { None }
}

/// Never includes a response body.
pub fn describe_error(error: &kube::Error) -> String {
    match (get_http_status(error), error) {
        (Some(401), _) => "it rejects the credentials, so log in again".into(),
        (Some(code), _) if code > 0 => format!("it returned HTTP {code}"),
        (Some(_), _) | (_, kube::Error::SerdeError(_)) => "its response is not a Kubernetes API response".into(),
        _ => format_root_cause(error),
    }
}

pub fn format_root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    redact_message(&std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string())
}
