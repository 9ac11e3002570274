//! Renews credentials. kube reads them once, never renews a certificate, and runs an exec plugin three times.

use super::{
    ServerClock,
    cluster::{ClusterTarget, format_root_cause},
};
use crate::model::{Time, TimeDelta, text::to_printable};
use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Request, Response, StatusCode, request::Parts};
use kube::{
    Client, Config,
    client::Body,
    config::{AuthInfo, ExecConfig, ExecInteractiveMode},
};
use std::{
    io::IsTerminal,
    process::Stdio,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::sync::Mutex;

/// The minimum interval between attempts to fetch new credentials.
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_secs(5);
const EXPIRY_MARGIN: TimeDelta = TimeDelta::secs(10);

#[derive(Clone)]
struct Session {
    client: Client,
    expires_at: Option<Time>,
    fetched_at: Instant,
}

struct Connection {
    /// Has an explicit context, so that `kubectl config use-context` cannot switch the cluster.
    target: ClusterTarget,
    config: Config,
    clock: ServerClock,
    get_session: Mutex<Session>,
}

/// Builds a client that renews expired or rejected credentials and updates `clock`. It sends no request bodies.
pub async fn client(target: ClusterTarget, config: Config, clock: ServerClock) -> Result<Client> {
    let (namespace, session) = (config.default_namespace.clone(), Mutex::new(Session::open(config.clone()).await?));
    let connection = Arc::new(Connection { target, config, clock, get_session: session });
    let send = move |request: Request<Body>| {
        let connection = connection.clone();
        async move { connection.send(request.into_parts().0).await.map_err(tower::BoxError::from) }
    };
    Ok(Client::new(tower::service_fn(send), namespace))
}

impl Connection {
    async fn send(&self, request: Parts) -> Result<Response<Body>> {
        let send = async |session: &Session| {
            let sent_at = Instant::now();
            let response = session.client.send(Request::from_parts(request.clone(), Body::empty())).await?;
            self.clock.observe(response.headers(), sent_at);
            anyhow::Ok(response)
        };
        let current = self
            .get_session(|session| {
                session.expires_at.is_some_and(|expires_at| expires_at < Time::now() + EXPIRY_MARGIN)
            })
            .await?;
        let response = send(&current).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        let renewed = self.get_session(|session| session.fetched_at == current.fetched_at).await?;
        if renewed.fetched_at == current.fetched_at { Ok(response) } else { send(&renewed).await }
    }

    async fn get_session(&self, needs_renewal: impl Fn(&Session) -> bool) -> Result<Session> {
        let mut session = self.get_session.lock().await;
        if needs_renewal(&session) && session.fetched_at.elapsed() > MIN_RENEWAL_INTERVAL {
            session.fetched_at = Instant::now();
            // Ignore the reloaded credentials if the context now points to a different server.
            let reloaded =
                self.target.config().await.ok().filter(|(reloaded, _)| reloaded.cluster_url == self.config.cluster_url);
            let auth_info = reloaded.map_or_else(|| self.config.auth_info.clone(), |(reloaded, _)| reloaded.auth_info);
            let mut config = self.config.clone();
            config.auth_info = auth_info;
            *session = Session::open(config).await?;
        }
        Ok(session.clone())
    }
}

impl Session {
    async fn open(mut config: Config) -> Result<Self> {
        let auth_info = &mut config.auth_info;
        let expires_at =
            match auth_info.exec.take().filter(|_| auth_info.token.is_none() && auth_info.token_file.is_none()) {
                Some(plugin) => run_plugin(&plugin, auth_info).await?,
                None => None,
            };
        let client = Client::try_from(config).map_err(|error| match format_root_cause(&error) {
            reason if reason.contains("UnsupportedCertVersion") => anyhow!(
                "its client certificate is X.509 version 1, as MicroK8s makes them, and only version 3 is supported; sign it again with an extension such as extendedKeyUsage=clientAuth, or use a token from `kubectl create token`"
            ),
            reason => anyhow!(reason),
        })?;
        Ok(Self { client, expires_at, fetched_at: Instant::now() })
    }
}

/// Stores the credentials that `plugin` prints in `auth_info`, and returns their expiry time.
async fn run_plugin(plugin: &ExecConfig, auth_info: &mut AuthInfo) -> Result<Option<Time>> {
    #[derive(serde::Deserialize)]
    struct ExecCredential {
        status: ExecCredentialStatus,
    }
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct ExecCredentialStatus {
        expiration_timestamp: Option<Time>,
        token: Option<String>,
        client_certificate_data: Option<String>,
        client_key_data: Option<String>,
    }
    let program = plugin.command.as_deref().context("its credential plugin has no command")?;
    let interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never) && std::io::stdin().is_terminal();
    let mut exec_info = serde_json::json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": interactive}});
    if plugin.provide_cluster_info {
        exec_info["spec"]["cluster"] = serde_json::to_value(&plugin.cluster)?;
    }
    let mut command = tokio::process::Command::new(program);
    command
        .args(plugin.args.iter().flatten())
        .envs(plugin.env.iter().flatten().filter_map(|pair| pair.get("name").zip(pair.get("value"))))
        .env("KUBERNETES_EXEC_INFO", exec_info.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    let program = to_printable(program);
    let child = command.spawn().map_err(|error| anyhow!("its credential plugin {program} cannot be run: {error}"))?;
    let output = child.wait_with_output().await?;
    if !output.status.success() {
        bail!("its credential plugin {program} failed with {}", output.status);
    }
    // The parser's message would quote the credentials.
    let ExecCredential { status } = serde_saphyr::from_slice(&output.stdout)
        .map_err(|_| anyhow!("its credential plugin {program} printed no ExecCredential"))?;
    auth_info.token = status.token.map(Into::into);
    if let Some((certificate, key)) = status.client_certificate_data.zip(status.client_key_data) {
        auth_info.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
        auth_info.client_key_data = Some(BASE64_STANDARD.encode(key).into());
    }
    Ok(status.expiration_timestamp)
}
