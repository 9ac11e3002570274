//! Daemon setup. Watches and the engine run on this thread, HTTP and exporters on a second, the store writer on a
//! third.

pub mod demo;
mod event_loop;
mod identity;
mod logger;
mod outputs;

pub use event_loop::EventLoop;
pub use identity::read_stored_identity;
pub use outputs::{DEFAULT_LISTEN, Outputs};

use crate::{
    config::Config,
    engine::Engine,
    kubernetes::redaction::RedactionPolicy,
    model::{CompactString, is_default, text},
    pipeline::Pipeline,
    projection::StateProjection,
    source::{Observation, Watch, WatchStatus, cluster::Cluster},
    store::{Log, OpenedStore, Retention, StoreLayout},
};
use anyhow::{Result, bail};
use std::{cell::Cell, path::PathBuf, sync::Arc};

/// The file in the data directory that holds the daemon's URL, so that a query on that directory can connect to it.
pub const ADDRESS_FILE: &str = "address";

/// The file in the data directory that holds the cluster name for `export`.
pub const CLUSTER_NAME_FILE: &str = "cluster-name";

pub struct DaemonSettings {
    pub cluster: Cluster,
    pub namespaces: Vec<CompactString>,
    pub config: Arc<Config>,
    pub data_dir: PathBuf,
    pub retention: Retention,
    pub outputs: Outputs,
}

/// Resolves on Ctrl-C or SIGTERM. The handlers are installed by the call, before the future is polled.
pub fn wait_for_shutdown_signal() -> impl Future<Output = ()> {
    #[cfg(unix)]
    let signals = {
        use tokio::signal::unix::{SignalKind, signal};
        signal(SignalKind::interrupt()).ok().zip(signal(SignalKind::terminate()).ok())
    };
    async move {
        #[cfg(unix)]
        if let Some((mut interrupt, mut terminate)) = signals {
            return tokio::select! { _ = interrupt.recv() => (), _ = terminate.recv() => () };
        }
        let _ = tokio::signal::ctrl_c().await;
    }
}

/// Closes the store on drop, including after an error or panic, so that it can be reopened.
struct StoreGuard {
    log: Log,
    /// Set only on a clean shutdown: a panic may leave the projection partially updated.
    projection: Option<StateProjection>,
}

impl Drop for StoreGuard {
    fn drop(&mut self) {
        // Skip the write if the store is failing, so that a hung disk does not block the exit.
        if self.log.health().write_error.is_none() {
            self.log.layout().into_iter().for_each(|layout| _ = layout.write_metadata(ADDRESS_FILE, None));
        }
        self.log.close(self.projection.as_ref());
    }
}

pub async fn run(settings: &DaemonSettings) -> Result<()> {
    let DaemonSettings { cluster, namespaces, config, data_dir, retention, outputs } = settings;
    let mut shutdown = std::pin::pin!(wait_for_shutdown_signal());
    // With an existing store, or in a pod, an API server outage is recorded as a gap and is not fatal.
    if !cluster.in_cluster && !StoreLayout(data_dir.clone()).contains_store() {
        tokio::select! {
            () = &mut shutdown => return Ok(()),
            probe_result = cluster.check_connection() => probe_result?,
        }
    }
    let OpenedStore { log, projection, last_heartbeat, digest_key: key, damage_warnings: damage } =
        Log::open(data_dir, *retention)?;
    let mut store = StoreGuard { log: log.clone(), projection: None };
    damage.iter().for_each(|message| tracing::error!("{message}"));
    let watches = Watch::for_config(namespaces, config);
    let mut engine = Engine::new(config.clone(), watches.clone(), projection, last_heartbeat);
    engine.handle_observation(cluster.clock.now(), Observation::Tick);
    let mut pipeline =
        Pipeline::new(engine, log.clone(), outputs.cluster_name.clone().unwrap_or_else(|| cluster.name.clone()));
    pipeline.listeners.push(Arc::new(logger::RecordLogger));
    let layout = StoreLayout(data_dir.clone());
    // Until the cluster responds, the state is that of the cluster that the store was written for.
    pipeline.set_identity(
        Some(read_stored_identity(&layout))
            .filter(|recorded| !is_default(recorded))
            .unwrap_or_else(|| cluster.identity.clone()),
    );
    let scope_warning = (!namespaces.is_empty()).then(|| format!("this daemon watches only {}", namespaces.join(", ")));
    let mut served = outputs.serve(pipeline, scope_warning.into_iter().chain(damage).collect())?;
    let _ = layout.write_metadata(ADDRESS_FILE, Some(&served.query_url));
    let _ = layout.write_metadata(
        CLUSTER_NAME_FILE,
        outputs.cluster_name.as_deref().or((!cluster.in_cluster).then_some(&cluster.name)),
    );
    tracing::info!(
        "watching {} at {}; history in {}; queries and page on {}; metrics on {}",
        cluster.name,
        cluster.server,
        data_dir.display(),
        served.query_url,
        served.metrics_url
    );

    let mut event_loop = EventLoop::new(
        &served.pipeline,
        cluster.start_watches(&watches, &RedactionPolicy::new(key, &config.annotations)),
    );
    let (mut watch_logger, mut is_ready, mut is_identified, has_responded) =
        (logger::WatchLogger::default(), false, false, Cell::new(false));
    let mut inspect = |observation: &Observation| {
        has_responded.set(matches!(
            observation,
            Observation::Watch(_, WatchStatus::Listed | WatchStatus::Absent | WatchStatus::Forbidden)
        ));
        watch_logger.log_observation(observation, &served.counters)
    };
    loop {
        tokio::select! {
        biased;
        () = &mut shutdown => break,
        _ = &mut served.failed => bail!("the exporters or the HTTP server stopped; see the log above"),
        () = event_loop.step(&mut inspect) => {}
        }
        // Nothing is recorded until every watch has received a response, so this check precedes the first record.
        if !is_identified && has_responded.get() {
            is_identified = true;
            identity::verify_cluster_identity(cluster, &layout, &served.pipeline).await?;
        }
        if !is_ready && served.pipeline.lock_engine().is_ready() {
            is_ready = true;
            release_memory();
            tracing::info!(
                "ready: {}",
                text::format_count(served.pipeline.lock_engine().projection().iter_current().count(), "workload")
            );
        }
    }
    store.projection = Some(served.pipeline.lock_engine().projection().clone());
    drop(store);
    tracing::info!("stopped");
    Ok(())
}

/// Returns the pages freed after the initial lists to the OS. glibc retains them until `malloc_trim` is called.
fn release_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: malloc_trim has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}
