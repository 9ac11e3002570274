//! Runs the HTTP servers, exporters and notifiers, which read from the pipeline, on a dedicated thread.

use crate::{
    export::{
        Counters,
        alertmanager::{self, FindingChanges, Notifier},
        otlp::OtlpExporter,
    },
    pipeline::Pipeline,
    server::{self, ServerState},
};
use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};
use std::{
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    sync::Arc,
    thread::JoinHandle,
};
use tokio::{sync::oneshot, task::JoinSet};

pub const DEFAULT_LISTEN: &str = "127.0.0.1:9471";

#[derive(Clone, clap::Args)]
pub struct Outputs {
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9470", value_parser = parse_address)]
    pub metrics_addr: SocketAddr,
    /// Where to serve queries and the web page; there is no authentication, so keep it on loopback
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_LISTEN, value_parser = parse_address)]
    pub listen: SocketAddr,
    /// A Host header to accept besides localhost, such as that of an authenticating proxy
    #[arg(long, value_name = "NAME")]
    pub allow_host: Vec<String>,
    /// The value of a `cluster` label on metrics, alerts, traces and logs
    #[arg(long, value_name = "NAME")]
    pub cluster_name: Option<String>,
    /// The value of a `daemon_replica` label on metrics; give one to each daemon of a cluster but the first
    #[arg(long, value_name = "NAME")]
    pub replica: Option<String>,
    #[command(flatten)]
    pub alerts: alertmanager::Settings,
}

/// Also accepts `:9470` for all interfaces, as Go programs do.
fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let text = if text.starts_with(':') { format!("[::]{text}") } else { text.replacen("localhost", "127.0.0.1", 1) };
    text.parse().map_err(|_| "expected an address such as 127.0.0.1:9470".into())
}

pub struct RunningOutputs {
    pub pipeline: Arc<Pipeline>,
    pub counters: Arc<Counters>,
    pub query_url: String,
    pub metrics_url: String,
    /// Resolves if a server, exporter or notifier task ends, which happens only on a panic.
    pub failed: oneshot::Receiver<()>,
    thread: Option<JoinHandle<()>>,
}

/// Stops the output thread, so that stale metrics and alerts do not make a stopped daemon appear healthy.
impl Drop for RunningOutputs {
    fn drop(&mut self) {
        self.failed.close();
        self.thread.take().map(JoinHandle::join);
    }
}

/// `[::]` binds a dual-stack socket, or an IPv4 socket on a host without IPv6.
fn create_listener(address: SocketAddr) -> io::Result<TcpListener> {
    if !address.is_ipv6() || !address.ip().is_unspecified() {
        return TcpListener::bind(address);
    }
    let Ok(socket) = Socket::new(Domain::IPV6, Type::STREAM, None) else {
        return TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port()));
    };
    socket.set_only_v6(false)?;
    socket.set_reuse_address(cfg!(unix))?;
    socket.bind(&address.into())?;
    socket.listen(128)?;
    Ok(socket.into())
}

fn bind_listener(address: SocketAddr, flag: &str) -> Result<(TcpListener, String)> {
    let listener = create_listener(address)
        .with_context(|| format!("cannot listen on {address} (choose another address with {flag})"))?;
    listener.set_nonblocking(true)?;
    let mut reachable = listener.local_addr()?;
    if reachable.ip().is_unspecified() {
        reachable.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    Ok((listener, format!("http://{reachable}")))
}

impl Outputs {
    pub fn serve(&self, pipeline: Pipeline, warnings: Vec<String>) -> Result<RunningOutputs> {
        self.serve_after(pipeline, warnings, |_| Ok(()))
    }

    /// `prepare` runs after the ports are bound, and before anything is served or sent.
    pub fn serve_after(
        &self,
        mut pipeline: Pipeline,
        warnings: Vec<String>,
        prepare: impl FnOnce(&Pipeline) -> Result<()>,
    ) -> Result<RunningOutputs> {
        let (counters, changes) = (Arc::new(Counters::default()), Arc::new(FindingChanges::default()));
        pipeline.listeners.extend([counters.clone() as Arc<_>, changes.clone() as Arc<_>]);
        let (pipeline, cluster_name) = (Arc::new(pipeline), self.cluster_name.as_deref());
        let ((metrics, metrics_url), (queries, query_url)) =
            (bind_listener(self.metrics_addr, "--metrics-addr")?, bind_listener(self.listen, "--listen")?);
        prepare(&pipeline)?;
        let notifiers = Notifier::from_settings(&self.alerts, cluster_name, &pipeline, &counters, &changes)?;
        let labels = [("cluster", &self.cluster_name), ("daemon_replica", &self.replica)];
        let labels = labels.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?))).collect();
        let server_state =
            ServerState::new(pipeline.clone(), counters.clone(), labels, self.allow_host.clone(), warnings);
        let (startup_sender, startup_receiver) = std::sync::mpsc::channel();
        let serve = async move {
            let exporters = OtlpExporter::from_environment(
                &server_state.pipeline.log,
                &server_state.counters,
                server_state.labels.get("cluster"),
            )?;
            let mut tasks = JoinSet::new();
            exporters.into_iter().for_each(|exporter| _ = tasks.spawn(exporter.run()));
            notifiers.into_iter().for_each(|notifier| _ = tasks.spawn(notifier.run()));
            for (listener, routes) in
                [(metrics, server_state.build_metrics_router()), (queries, server_state.build_query_router())]
            {
                tasks.spawn(server::serve(tokio::net::TcpListener::from_std(listener)?, routes));
            }
            anyhow::Ok(tasks)
        };
        let (runtime, (mut failure_sender, failed)) =
            (tokio::runtime::Builder::new_current_thread().enable_all().build()?, oneshot::channel());
        let thread = std::thread::Builder::new().name("outlets".into()).spawn(move || {
            runtime.block_on(async {
                match serve.await {
                    Ok(mut tasks) if startup_sender.send(Ok(())).is_ok() => {
                        tokio::select! { _ = tasks.join_next() => (), () = failure_sender.closed() => () }
                    }
                    result => _ = startup_sender.send(result.map(drop)),
                }
            });
            runtime.shutdown_background();
        })?;
        startup_receiver.recv()??;
        Ok(RunningOutputs {
            pipeline,
            counters,
            query_url,
            metrics_url: format!("{metrics_url}/metrics"),
            failed,
            thread: Some(thread),
        })
    }
}
