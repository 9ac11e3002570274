//! Discovers the daemon or local store that serves a query, and runs the query on it.

use super::{
    command_target::compare_with_context,
    options::{Global, Origin},
    tunnel,
};
use crate::{
    daemon::{ADDRESS_FILE, DEFAULT_LISTEN, read_stored_identity},
    export::build_http_client,
    kubernetes::redaction::redact_message,
    model::{ClusterMatch, GapReason, Time, text},
    query::{QueryError, QueryResponse, Request, Snapshot, StatusRequest},
    source::cluster::{ClusterTarget, format_root_cause},
    store::{Log, StoreLayout},
};
use anyhow::{Result, anyhow, bail};

use std::{path::Path, time::Duration};

pub enum Backend {
    Local(Box<Snapshot>),
    DaemonClient(DaemonClient),
}

pub struct DaemonClient {
    pub url: String,
    client: reqwest::Client,
    /// The daemon's description, if it was discovered and not named by a flag. It is reported once.
    discovered_as: std::cell::Cell<Option<String>>,
    /// The daemon's name in error messages.
    display_name: String,
    /// Explain why this daemon was selected. They are appended to every response.
    warnings: Vec<String>,
    pub is_tunnelled: bool,
    /// The daemon is verified to watch the cluster of the selected context.
    pub is_verified: bool,
}

impl DaemonClient {
    pub fn new(url: &str, discovered_as: Option<String>) -> Result<Self> {
        let url = if url.contains("://") { url.trim_end_matches('/').to_owned() } else { format!("http://{url}") };
        let builder = build_http_client(url.starts_with("https"), None)?
            .connect_timeout(Duration::from_secs(5))
            .timeout(Duration::from_secs(120));
        let builder = if url.contains("//127.") || url.contains("//localhost") { builder.no_proxy() } else { builder };
        Ok(Self {
            client: builder.build()?,
            display_name: format!("the daemon at {}", redact_message(&url)),
            warnings: Vec::new(),
            url,
            discovered_as: discovered_as.into(),
            is_tunnelled: false,
            is_verified: false,
        })
    }

    pub fn for_pod(url: &str, pod: String) -> Result<Self> {
        Ok(Self { display_name: pod.clone(), is_tunnelled: true, is_verified: true, ..Self::new(url, Some(pod))? })
    }

    pub fn with_warnings(self, warnings: Vec<String>) -> Self {
        Self { warnings, ..self }
    }

    async fn connect_if_listening(url: &str, discovered_as: Option<String>) -> Result<Option<Self>> {
        let connect = tokio::net::TcpStream::connect(url.trim_start_matches("http://"));
        let is_listening =
            tokio::time::timeout(Duration::from_secs(1), connect).await.is_ok_and(|stream| stream.is_ok());
        is_listening.then(|| Self::new(url, discovered_as)).transpose()
    }

    pub async fn get<R: Request>(&self, query: &R) -> Result<QueryResponse<R::Body>> {
        #[derive(serde::Deserialize)]
        struct ErrorResponse {
            error: String,
        }
        let display_name = &self.display_name;
        let hint = if self.is_tunnelled { "check its log" } else { "check that `rollout-audit run` is running there" };
        let to_connection_error = |error: reqwest::Error| {
            anyhow!("cannot reach {display_name}: {}; {hint}", format_root_cause(&error.without_url()))
        };
        let response = self
            .client
            .get(format!("{}/api/v1/{}", self.url, R::PATH))
            .query(query)
            .send()
            .await
            .map_err(to_connection_error)?;
        let (status, body) = (response.status(), response.bytes().await.map_err(to_connection_error)?);
        if !status.is_success()
            && let Ok(ErrorResponse { error }) = serde_json::from_slice(&body)
        {
            let source_suffix = self
                .discovered_as
                .take()
                .map(|discovered_as| format!(" (queried {discovered_as})"))
                .unwrap_or_default();
            let (message, is_missing) = (format!("{error}{source_suffix}"), status == http::StatusCode::NOT_FOUND);
            return Err(if is_missing { QueryError::NotFound(message).into() } else { anyhow!(message) });
        }
        let mut response_body = QueryResponse::from_json(&body).map_err(|error| match error.classify() {
            serde_json::error::Category::Data => anyhow!(
                "{display_name} runs a different release of rollout-audit than this command ({error}); use the same release for both"
            ),
            _ => anyhow!("{display_name} does not serve the query API; use the daemon's --listen address, not its metrics address"),
        })?;
        response_body.warnings.extend(self.warnings.iter().cloned());
        Ok(response_body)
    }

    /// Returns, once, a sentence that names the daemon, if it was discovered and not named by a flag.
    pub fn take_introduction(&self, source: &str) -> Option<String> {
        self.discovered_as.take().map(|discovered_as| format!("Querying {discovered_as}, which watches {source}."))
    }
}

fn load_store_snapshot(dir: &Path) -> Result<Snapshot> {
    let opened = Log::open_read_only(dir)?;
    let now = opened.last_heartbeat.unwrap_or_else(Time::now);
    let staleness_warning = format!("no daemon serves this store; its state is as of {} UTC", now.format("%F %T"));
    let warnings = opened.damage_warnings.into_iter().chain([staleness_warning]).collect();
    let identity = read_stored_identity(&StoreLayout(dir.into()));
    Ok(Snapshot { identity, warnings, ..Snapshot::new(opened.projection, opened.log, now, dir.display().to_string()) })
}

async fn find_store_daemon(dir: &Path, is_discovered: bool) -> Result<Option<DaemonClient>> {
    let layout = StoreLayout(dir.into());
    let (Some(url), true) = (layout.read_metadata(ADDRESS_FILE), layout.is_in_use()) else { return Ok(None) };
    DaemonClient::connect_if_listening(&url, is_discovered.then(|| format!("the local daemon at {url}"))).await
}

/// Whether the store in `directory`, which is named after the context, belongs to a different cluster than `target`.
async fn is_foreign_store(directory: &Path, target: &ClusterTarget) -> bool {
    let recorded = read_stored_identity(&StoreLayout(directory.into()));
    recorded.compare(&target.read_identity().await) != ClusterMatch::Same
        && compare_with_context(target, &recorded).await == ClusterMatch::Different
}

/// The daemon on the default port, if it watches the cluster of `target`. Unless a flag names the cluster, the demo is
/// accepted too, and so is any daemon if there is no kubeconfig.
async fn find_default_daemon(target: &ClusterTarget, on_diagnostic: &dyn Fn(String)) -> Result<Option<DaemonClient>> {
    let url = format!("http://{DEFAULT_LISTEN}");
    let Some(daemon) = DaemonClient::connect_if_listening(&url, Some(format!("the local daemon at {url}"))).await?
    else {
        return Ok(None);
    };
    let is_cluster_named = target.context.is_some() || target.kubeconfig.is_some();
    if !is_cluster_named && target.context().is_none() {
        return Ok(Some(daemon));
    }
    let Ok(status) = daemon.get(&StatusRequest {}).await else { return Ok(None) };
    if status.identity.demo {
        return Ok((!is_cluster_named).then_some(daemon));
    }
    let reason = match compare_with_context(target, &status.identity).await {
        ClusterMatch::Same => return Ok(Some(DaemonClient { is_verified: true, ..daemon })),
        ClusterMatch::Different => "a different cluster than that of the context",
        ClusterMatch::Unknown => "which cannot be verified to be the cluster of the context",
    };
    if !is_cluster_named {
        let source = text::to_printable(&status.source);
        on_diagnostic(format!("Not using the daemon at {url}: it watches {source}, {reason}. --server selects it."));
    }
    Ok(None)
}

impl Backend {
    /// Finds a daemon or a store; `--from` is ignored. `on_diagnostic` gets the reason why a candidate was skipped.
    pub async fn discover(
        origin: &Origin,
        global: &Global,
        needs_daemon: bool,
        on_diagnostic: &dyn Fn(String),
    ) -> Result<Self> {
        if let Some(url) = &origin.server {
            return DaemonClient::new(url, None).map(Self::DaemonClient);
        }
        if let Some(dir) = &origin.data_dir {
            return match find_store_daemon(dir, false).await? {
                Some(daemon) => Ok(Self::DaemonClient(daemon)),
                None if needs_daemon => {
                    bail!("no daemon is running on {}; start one with `rollout-audit run`", dir.display())
                }
                None => Ok(Self::Local(Box::new(load_store_snapshot(dir)?))),
            };
        }
        let mut dir = if origin.daemon_namespace.is_none() { global.default_data_dir().ok() } else { None };
        let target = global.target()?;
        if let Some(directory) = &dir
            && is_foreign_store(directory, &target).await
        {
            on_diagnostic(format!(
                "Not using {}: it holds the history of another cluster of this name.",
                directory.display()
            ));
            dir = None;
        }
        if let Some(daemon) =
            futures::future::OptionFuture::from(dir.as_deref().map(|dir| find_store_daemon(dir, true)))
                .await
                .transpose()?
                .flatten()
        {
            return Ok(Self::DaemonClient(daemon));
        }
        if origin.daemon_namespace.is_none()
            && let Some(daemon) = find_default_daemon(&target, on_diagnostic).await?
        {
            return Ok(Self::DaemonClient(daemon));
        }
        // Prefer the in-cluster daemon to a local store, which may be stale.
        match (
            tunnel::open_tunnel(global, origin.daemon_namespace.as_ref()).await,
            dir.filter(|dir| !needs_daemon && StoreLayout(dir.clone()).contains_store()),
        ) {
            (Ok(daemon), _) => Ok(Self::DaemonClient(daemon)),
            (Err(error), Some(dir)) => {
                let mut snapshot = load_store_snapshot(&dir)?;
                snapshot.warnings.insert(0, format!("this is from the store in {}, because {error:#}", dir.display()));
                snapshot.projection.cluster.open_gaps.push((
                    GapReason::Downtime,
                    snapshot.now,
                    "no daemon responds".into(),
                ));
                Ok(Self::Local(Box::new(snapshot)))
            }
            (Err(error), None) => Err(error),
        }
    }

    pub async fn run_query<R: Request>(&self, request: &R) -> Result<QueryResponse<R::Body>> {
        match self {
            Self::Local(snapshot) => Ok(request.run(snapshot)?),
            Self::DaemonClient(daemon) => daemon.get(request).await,
        }
    }
}
