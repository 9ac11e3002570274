//! `wait`: a CI gate for one or more workloads. It exits at the first failure.

mod access;
mod applied_fields;
mod manifests;
mod progress;
mod results;
mod soak;
mod targets;
mod templates;
mod tracker;

use super::{
    args::{TimelineFormat, Wait},
    logs::ContainerLogs,
    print, print_diagnostic, print_json,
};
use crate::{
    client::{command_target::build_unverified_target, options::Global},
    daemon::EventLoop,
    engine::Engine,
    kubernetes::redaction::RedactionPolicy,
    model::{CompactString, TimeDelta, WorkloadKey, text},
    pipeline::Pipeline,
    projection::StateProjection,
    query::Snapshot,
    source::{Watch, cluster::Cluster},
    store::Log,
};
use access::DeniedWatches;
use anyhow::{Context, Result, bail};
use results::{WaitResult, WaitStatus};
use std::{collections::BTreeMap, fs::File, sync::Arc, time::Instant};
use targets::{ObservedSpec, WaitTargets};
use tracker::RolloutTracker;

/// The minimum interval between evaluations. Each covers every workload, so a burst of events is coalesced.
const EVALUATION_INTERVAL: TimeDelta = TimeDelta(100);
/// The minimum timeout for the initial lists, even with `--timeout 0`.
const INITIAL_LIST_TIMEOUT: TimeDelta = TimeDelta::secs(30);

struct WaitGate<'a> {
    args: &'a Wait,
    targets: WaitTargets<'a>,
    trackers: BTreeMap<WorkloadKey, RolloutTracker>,
    /// The targets that do not exist yet.
    missing: Vec<WaitStatus>,
}

impl WaitGate<'_> {
    fn evaluate(&mut self, engine: &mut Engine, log: &Log, denied: &DeniedWatches) -> Result<()> {
        let (selected, now, identifies_release) =
            (self.targets.select_workloads(engine, log), engine.now(), self.targets.identifies_release());
        denied.check_access(engine, &self.targets, &selected.keys)?;
        if let Some(missing) = selected.missing.iter().find(|missing| !missing.can_appear && self.trackers.is_empty()) {
            bail!("{}", missing.reason);
        }
        // Drop the tracker of a workload that has been adopted: its parent is tracked instead.
        self.trackers.retain(|key, _| selected.keys.contains(key) || engine.workload(key).is_none());
        self.trackers.iter_mut().filter(|(key, _)| !selected.keys.contains(key)).for_each(|(_, tracker)| {
            tracker.set_verdict((WaitResult::Failed, "it was deleted".into()), now);
        });
        let missing = selected.missing.into_iter().filter(|missing| missing.can_appear);
        self.missing = missing
            .map(|missing| WaitStatus {
                name: missing.name,
                message: "it does not exist yet".into(),
                ..WaitStatus::default()
            })
            .collect();

        let absent_image = self.targets.find_absent_image(engine, &selected.keys);
        for key in selected.keys {
            let status = || WaitStatus { name: key.to_string(), key: Some(key.clone()), ..WaitStatus::default() };
            let tracker = self
                .trackers
                .entry(key.clone())
                .or_insert_with(|| RolloutTracker::new(status(), now, self.targets.expects_zero_replicas(&key)));
            let applied = ObservedSpec::from_engine(engine, &key).ok_or("it does not exist".into()).and_then(|spec| {
                let difference = self
                    .targets
                    .find_difference(&spec)
                    .or(absent_image.map(|image| format!("no container has {image}")));
                difference.map_or(Ok(spec.template), Err)
            });
            let verdict = match (applied, &tracker.template) {
                (Err(difference), None) => {
                    Some((WaitResult::Waiting, format!("the release has not been applied yet ({difference})")))
                }
                (Err(_), Some(_)) => Some((WaitResult::Superseded, "superseded: another release was applied".into())),
                (Ok(template), Some(initial_template))
                    if !identifies_release && !initial_template.is_empty() && template != *initial_template =>
                {
                    template
                        .diff_from(initial_template)
                        .first()
                        .map(|change| (WaitResult::Superseded, format!("superseded by a later change: {change}")))
                }
                (Ok(template), _) => {
                    tracker.template = Some(template);
                    None
                }
            };
            match verdict {
                Some(verdict) => tracker.set_verdict(verdict, now),
                None => tracker.evaluate(engine, &key, self.args),
            }
        }
        Ok(())
    }

    fn statuses(&self) -> impl Iterator<Item = &WaitStatus> {
        self.trackers.values().map(|tracker| &tracker.status).chain(&self.missing)
    }

    fn overall_result(&self) -> WaitResult {
        self.statuses().map(|status| status.result).max().unwrap_or_default()
    }

    fn format_progress(&self) -> String {
        let (total, mut waiting) =
            (self.statuses().count(), self.statuses().filter(|status| status.result != WaitResult::Passed));
        let message = waiting.next().map(|first| match total {
            1 => first.message.clone(),
            _ => format!("{} of {total} passed; {}: {}", total - 1 - waiting.count(), first.name, first.message),
        });
        text::to_printable(&message.unwrap_or_default()).into()
    }
}

/// Returns each workload's status once all have passed, one has failed or been superseded, or `--timeout` expires.
async fn wait_for_workloads(
    mut gate: WaitGate<'_>,
    cluster: &Cluster,
    pipeline: &Pipeline,
    mut event_loop: EventLoop<'_>,
) -> Result<Vec<WaitStatus>> {
    let (started, timeout, namespaces) = (Instant::now(), gate.args.timeout, gate.targets.namespaces());
    let (mut progress, mut evaluated_at, mut denied) =
        (progress::ProgressLine::default(), None, DeniedWatches::default());
    while gate.overall_result() == WaitResult::Waiting
        && TimeDelta::from(started.elapsed())
            < if evaluated_at.is_some() { timeout } else { timeout.max(INITIAL_LIST_TIMEOUT) }
    {
        event_loop.step(&mut |_| ()).await;
        let now = TimeDelta::from(started.elapsed());
        if pipeline.lock_engine().is_ready()
            && evaluated_at.is_none_or(|evaluated_at| now - evaluated_at >= EVALUATION_INTERVAL)
        {
            let is_first_evaluation = evaluated_at.replace(now).is_none();
            if is_first_evaluation {
                denied = DeniedWatches::discover(cluster, pipeline).await;
            }
            gate.targets.templates.refresh(cluster, pipeline).await;
            pipeline.run_engine(|engine| gate.evaluate(engine, &pipeline.log, &denied))?;
            if is_first_evaluation {
                Snapshot::from_pipeline(pipeline)
                    .warnings
                    .iter()
                    .for_each(|warning| print_diagnostic(format_args!("Note: {warning}.")));
            }
            if gate.overall_result() == WaitResult::Waiting {
                progress.show(&gate.format_progress(), now);
            }
        }
    }
    progress.clear();
    let mut statuses: Vec<_> = gate.statuses().cloned().collect();
    if evaluated_at.is_none() {
        statuses.push(WaitStatus {
            name: namespaces.join(", "),
            message: "the cluster has not been listed yet".into(),
            ..WaitStatus::default()
        });
    }
    for status in statuses
        .iter_mut()
        .filter(|status| status.result == gate.overall_result() && status.result == WaitResult::Waiting)
    {
        (status.result, status.message) =
            (WaitResult::TimedOut, format!("timed out after {timeout}: {}", status.message));
    }
    Ok(statuses)
}

pub async fn run(args: &Wait, global: &Global) -> Result<u8> {
    let (mut config, cluster) = (global.load_config()?, global.target()?.connect().await?);
    args.annotation.iter().for_each(|(name, _)| Arc::make_mut(&mut config).show_annotation(name));
    let privacy = RedactionPolicy::with_random_key(&config.annotations);
    let namespace =
        global.get_single_namespace()?.map_or_else(|| cluster.default_namespace.clone(), CompactString::from);
    let targets = WaitTargets::new(args, namespace, &privacy)?;
    // Create the file before waiting, so that an unwritable `--junit` path fails immediately.
    let junit_file = args
        .junit
        .as_ref()
        .map(|path| File::create(path).with_context(|| format!("cannot create {}", path.display())))
        .transpose()?;
    cluster.check_connection().await?;
    let watches = Watch::for_namespaces(&targets.namespaces());
    let pipeline = Pipeline::new(
        Engine::new(config, watches.clone(), StateProjection::default(), None),
        Log::in_memory(),
        cluster.name.clone(),
    );
    let gate = WaitGate { args, targets, trackers: BTreeMap::new(), missing: Vec::new() };
    let mut statuses = wait_for_workloads(
        gate,
        &cluster,
        &pipeline,
        EventLoop::new(&pipeline, cluster.start_watches(&watches, &privacy)),
    )
    .await?;

    // CI logs are read on machines with a different current context, so the commands keep their cluster guards.
    let target = build_unverified_target(global);
    statuses.iter_mut().flat_map(|status| &mut status.findings).for_each(|finding| finding.render_commands(&target));
    let result = statuses.iter().map(|status| status.result).max().unwrap_or_default();
    let findings: Vec<_> = statuses.iter().flat_map(|status| &status.findings).cloned().collect();
    let logs = if args.logs { ContainerLogs::fetch(&cluster, &findings).await.render_text() } else { String::new() };
    // Ignore write errors, so that the exit code is preserved even if standard output is closed.
    let _ = match args.output {
        TimelineFormat::Text => print(&(results::render_text(&statuses) + &logs)),
        TimelineFormat::Markdown => print(&results::render_markdown(&statuses, result)),
        TimelineFormat::Json => print_json(&statuses),
    };
    if args.output != TimelineFormat::Text {
        anstream::eprint!("{logs}");
    }
    junit_file.map(|file| results::render_junit(&statuses, file)).transpose().context("cannot write the JUnit file")?;
    Ok(result.exit_code())
}
