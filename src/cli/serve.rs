//! `run` and `demo`.

use super::{args::Run, print};
use crate::{
    client::options::Global,
    daemon::{self, DEFAULT_LISTEN, DaemonSettings, Outputs},
    engine::Engine,
    model::{
        ClusterIdentity, Time,
        text::{quote, to_printable},
    },
    pipeline::Pipeline,
    projection::StateProjection,
    query::Snapshot,
    source::Watch,
    store::{Log, Retention},
};
use anyhow::{Result, anyhow};
use futures::FutureExt;
use std::{panic::AssertUnwindSafe, time::Duration};
use tracing_subscriber::{filter::Targets, prelude::*};

const SIDECAR_RETRY_INTERVAL: Duration = Duration::from_secs(30);

/// Enables only this crate's logs: at level warn, the kube client logs whole objects, including env values.
fn init_logging(level: tracing::Level, json: bool) {
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let layer = if json { layer.json().flatten_event(true).boxed() } else { layer.boxed() };
    tracing_subscriber::registry()
        .with(layer.with_filter(Targets::new().with_target(env!("CARGO_CRATE_NAME"), level)))
        .init();
    let default_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if Log::is_opener_thread() { tracing::debug!("sled panicked on damaged files") } else { default_hook(panic) }
    }));
}

async fn run_daemon(args: &Run, global: &Global) -> Result<()> {
    let mut config = global.load_config()?;
    // Suggested commands run on other machines, so they keep their cluster guards and omit the kubeconfig path.
    std::sync::Arc::make_mut(&mut config).target.context = global.context.first().cloned();
    let (cluster, mut outputs) = (global.target()?.connect().await?, args.outputs.clone());
    outputs.alerts.own_namespace = cluster.in_cluster.then(|| cluster.default_namespace.clone());
    let settings = DaemonSettings {
        config,
        cluster,
        namespaces: global.namespaces(),
        data_dir: args.data_dir.clone().map_or_else(|| global.default_data_dir(), Ok)?,
        retention: Retention { max_age: args.retention, max_bytes: args.max_store_size },
        outputs,
    };
    daemon::run(&settings).await
}

pub async fn run(args: &Run, global: &Global) -> Result<()> {
    init_logging(args.log_level, args.log_json);
    if !args.sidecar {
        return run_daemon(args, global).await;
    }
    let mut shutdown = std::pin::pin!(daemon::wait_for_shutdown_signal());
    while let Err(error) =
        AssertUnwindSafe(run_daemon(args, global)).catch_unwind().await.unwrap_or_else(|_| Err(anyhow!("it panicked")))
    {
        tracing::error!(
            "{}; trying again in {}s",
            to_printable(&format!("{error:#}")),
            SIDECAR_RETRY_INTERVAL.as_secs()
        );
        if tokio::time::timeout(SIDECAR_RETRY_INTERVAL, &mut shutdown).await.is_ok() {
            break;
        }
    }
    Ok(())
}

pub async fn run_demo(outputs: &Outputs, global: &Global) -> Result<()> {
    init_logging(tracing::Level::INFO, false);
    let (shutdown, engine) = (
        daemon::wait_for_shutdown_signal(),
        Engine::new(global.load_config()?, Watch::for_namespaces(&[]), StateProjection::default(), None),
    );
    let pipeline = Pipeline::new(engine, Log::in_memory(), "the demo".into());
    pipeline.set_identity(ClusterIdentity { demo: true, ..ClusterIdentity::default() });
    let served =
        outputs.serve_after(pipeline, Vec::new(), |pipeline| daemon::demo::replay_incidents(pipeline, Time::now()))?;
    let workload_table = crate::render::text::render_workloads(
        &Snapshot::from_pipeline(&served.pipeline).list_workloads(&Default::default())?,
    );
    let server_flag = if served.query_url.ends_with(DEFAULT_LISTEN) {
        String::new()
    } else {
        format!(" --server {}", served.query_url)
    };
    let program = std::env::args().next().map_or("rollout-audit".into(), |program| quote(&program));
    print(&format!(
        "Five incidents from public bug reports, recorded from the real controllers and frozen at their worst.\n\n{workload_table}\n\
         In another terminal:  {program} timeline proxy{server_flag}\n                      {program} findings{server_flag}\n\
         In a browser:         {}/\nMetrics:              {}\n\nCtrl-C ends the demo.\n",
        served.query_url, served.metrics_url
    ))?;
    shutdown.await;
    Ok(())
}
