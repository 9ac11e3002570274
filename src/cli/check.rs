//! `check`: a single evaluation, based on the timestamps in the objects.

use super::{
    EXIT_ERROR, EXIT_FAILURE,
    args::{Check, Format},
    ignore_broken_pipe,
    logs::{ContainerLogs, FindingOutput},
    print, print_diagnostic, print_json, print_warnings,
};
use crate::{
    client::{
        command_target::{build_unverified_target, build_verified_target},
        files,
        options::Global,
    },
    config::Config,
    engine::Engine,
    kubernetes::redaction::RedactionPolicy,
    model::{CompactString, Time},
    pipeline::{Pipeline, record_invalid_field},
    query::{FindingsRequest, Snapshot},
    render::text,
    source::{Observation, Watch, WatchStatus, cluster::ClusterTarget},
    store::Log,
};
use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

const MAX_CONCURRENT_CLUSTERS: usize = 4;
const THROTTLING_TIMEOUT: Duration = Duration::from_secs(60);

async fn snapshot_cluster(
    target: &ClusterTarget,
    namespaces: &[CompactString],
    config: &Arc<Config>,
    at: Option<Time>,
) -> Result<Snapshot> {
    let (cluster, watches) = (target.connect().await?, Watch::for_config(namespaces, config));
    cluster.check_connection().await?;
    let pipeline =
        Pipeline::new(Engine::for_snapshot(config.clone(), watches.clone()), Log::in_memory(), cluster.name.clone());
    let mut feed = cluster.start_watches(&watches, &RedactionPolicy::with_random_key(&config.annotations));
    let (mut has_listed_workloads, mut invalid_fields, mut throttled_since) = (false, BTreeSet::new(), BTreeMap::new());
    while !pipeline.lock_engine().has_started() {
        let timeout = throttled_since
            .values()
            .min()
            .map_or(Duration::MAX, |since: &Instant| THROTTLING_TIMEOUT.saturating_sub(since.elapsed()));
        let Ok(Some(observation)) = tokio::time::timeout(timeout, feed.observations.recv()).await else {
            bail!("{} has throttled requests for 60s (HTTP 429); try again", cluster.name)
        };
        match &observation {
            Observation::Watch(watch, WatchStatus::Stale { status: Some(429), .. }) if watch.kind.is_required() => {
                throttled_since.insert(watch.clone(), Instant::now());
            }
            Observation::Watch(watch, WatchStatus::Stale { reason, .. }) if watch.kind.is_required() => {
                bail!("cannot list {watch}: {reason}; try again")
            }
            Observation::Watch(watch, status) => {
                has_listed_workloads |= watch.kind.is_workload() && *status == WatchStatus::Listed;
                throttled_since.remove(watch);
            }
            _ => record_invalid_field(&mut invalid_fields, &observation),
        }
        pipeline.run_engine(|engine| engine.handle_observation(at.unwrap_or_else(|| cluster.clock.now()), observation));
    }
    if !has_listed_workloads {
        bail!(
            "not allowed to list any workload in {}: name a namespace that you may read with -n, or ask for list on deployments, replicasets and pods",
            cluster.name
        );
    }
    pipeline.advance(Time(0));
    let mut snapshot = Snapshot::from_pipeline(&pipeline);
    snapshot.warnings.extend(invalid_fields);
    Ok(snapshot)
}

pub async fn run(args: &Check, global: &Global) -> Result<u8> {
    let (config, namespaces) = (global.load_config()?, global.namespaces());
    let at =
        args.at.as_deref().map(|at| Time::parse_relative(at, Time::now())).transpose().map_err(anyhow::Error::msg)?;
    let multiple_contexts = global.get_multiple_contexts()?.filter(|_| args.from.is_none());
    let contexts: Vec<_> = multiple_contexts
        .clone()
        .map_or(vec![global.context.first().cloned()], |names| names.into_iter().map(Some).collect());
    let load_snapshot = async |context: Option<String>| {
        let target = ClusterTarget { kubeconfig: global.kubeconfig.clone(), context };
        let snapshot = match &args.from {
            Some(path) => files::load_snapshots(path, &config, at)
                .and_then(|clusters| files::select_single_cluster(clusters, global)),
            None => snapshot_cluster(&target, &namespaces, &config, at).await,
        };
        (target, snapshot)
    };
    let (mut finding_outputs, mut exit_code) = (Vec::new(), 0);
    for (target, snapshot) in
        stream::iter(contexts).map(load_snapshot).buffered(MAX_CONCURRENT_CLUSTERS).collect::<Vec<_>>().await
    {
        let (context, mut snapshot) = match (multiple_contexts.as_ref().and(target.context.clone()), snapshot) {
            // Report the error and continue, so that the other clusters are still checked.
            (Some(context), Err(error)) => {
                print_diagnostic(format_args!("error: {context}: {error:#}"));
                exit_code = EXIT_ERROR;
                continue;
            }
            (context, snapshot) => (context, snapshot?),
        };
        snapshot.projection.workloads.retain(|key, _| namespaces.is_empty() || namespaces.contains(&key.namespace));
        let mut response =
            snapshot.list_findings(&FindingsRequest { selector: args.selector.clone(), ..Default::default() })?;
        let command_target =
            if args.from.is_some() { build_unverified_target(global) } else { build_verified_target(&target) };
        response.body.findings.iter_mut().for_each(|finding| finding.render_commands(&command_target));
        let logs = if args.logs {
            ContainerLogs::fetch(&target.connect().await?, &response.body.findings).await
        } else {
            ContainerLogs::default()
        };
        print_warnings(context.as_deref(), &response, Some(&command_target));
        if response.body.workloads == 0 && (!namespaces.is_empty() || args.selector.is_some()) {
            print_diagnostic("Note: no workload matches, so nothing was evaluated; check -n and -l.");
        }
        if response
            .body
            .findings
            .iter()
            .any(|finding| finding.severity >= args.fail_on && !finding.is_muted(response.now))
        {
            exit_code = exit_code.max(EXIT_FAILURE);
        }
        if args.output == Format::Text {
            let heading = context
                .as_ref()
                .map(|context| format!("{}\n", text::apply_style(text::BOLD, format_args!("== {context} =="))))
                .unwrap_or_default();
            ignore_broken_pipe(print(&(heading + &text::render_findings(&response) + &logs.render_text())))?;
        }
        finding_outputs.extend(
            response
                .body
                .findings
                .into_iter()
                .map(|finding| FindingOutput { context: context.clone(), ..logs.attach_to_finding(finding) }),
        );
    }
    if args.output == Format::Json {
        ignore_broken_pipe(print_json(&finding_outputs))?;
    }
    Ok(exit_code)
}
