//! Commands that query a daemon, store or file: `timeline`, `findings`, `list`, `releases`, `report`, `diff`, `ui`.

use super::{
    args::{self, Format, Period, TableFormat, TimelineFormat},
    logs::{ContainerLogs, FindingOutput},
    print, print_diagnostic, print_json,
    replies::Replies,
};
use crate::{
    client::{
        Backend, ClusterReply, DaemonClient, QueryClient, RequestDefaults,
        options::{Global, Origin},
    },
    model::{CommandTarget, Finding, RecordPayload, is_default, json},
    query::{
        DiffRequest, FindingsRequest, ReleasesRequest, ReportRequest, StatusRequest, Timeline, TimelineEntry,
        TimelineRequest, WorkloadRow, WorkloadsRequest, releases::ReleaseEntry, report::DeliveryReport,
    },
    render::{
        markdown,
        releases::{build_release_spreadsheet, build_release_table},
        table::Table,
        text,
    },
    source::cluster::ClusterTarget,
};
use anyhow::{Result, bail};
use std::time::Duration;

const FOLLOW_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Only an absolute `until` can stop a replay, since a relative one counts from the recording's end.
fn build_query_client<'a>(origin: &'a Origin, global: &'a Global, until: Option<&String>) -> QueryClient<'a> {
    QueryClient {
        origin,
        global,
        until: until.and_then(|until| until.parse().ok()),
        needs_daemon: false,
        annotation: None,
    }
}

pub async fn run_list(args::List { build, at, listing }: args::List, global: &Global) -> Result<()> {
    let query = WorkloadsRequest {
        namespace: global.get_single_namespace()?,
        selector: listing.selector,
        image: build.image,
        annotation: build.annotation,
        at,
        ..Default::default()
    };
    let query_client = QueryClient {
        annotation: query.annotation.as_deref(),
        ..build_query_client(&listing.origin, global, query.at.as_ref())
    };
    let collected = Replies::fetch(query_client, |_| query.clone()).await?;
    if query.at.is_some() {
        print_diagnostic(format_args!("As of {} UTC.", collected.replies[0].response.now.format("%F %T")));
    }
    let rows = collected.replies.iter().flat_map(|reply| {
        reply.response.body.workloads.iter().map(|row| WithCluster { cluster: reply.cluster.as_deref(), item: row })
    });
    match listing.output {
        Format::Json => print_json(&Vec::<WithCluster<&WorkloadRow>>::from_iter(rows))?,
        Format::Text => print(&text::render_cluster_workloads(&collected.responses()))?,
    }
    collected.ensure_complete()
}

#[derive(serde::Serialize)]
struct WithCluster<'a, T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<&'a str>,
    #[serde(flatten)]
    item: T,
}

/// The result of a release may be known only after the period, so a recording is replayed to its end.
fn build_release_query_client<'a>(args: &'a args::Releases, global: &'a Global) -> QueryClient<'a> {
    QueryClient { annotation: args.build.annotation.as_deref(), ..build_query_client(&args.origin, global, None) }
}

fn build_releases_request(args: &args::Releases, global: &Global) -> Result<ReleasesRequest> {
    Ok(ReleasesRequest {
        name: args.name.clone(),
        namespace: global.get_single_namespace()?,
        selector: args.selector.clone(),
        image: args.build.image.clone(),
        annotation: args.build.annotation.clone(),
        since: args.period.since.clone(),
        until: args.period.until.clone(),
        ..Default::default()
    })
}

pub async fn run_releases(args: args::Releases, global: &Global) -> Result<()> {
    let (output, request) = (args.output, build_releases_request(&args, global)?);
    let build_request =
        |defaults: RequestDefaults| ReleasesRequest { prefer: defaults.preferred_namespace, ..request.clone() };
    let mut collected = Replies::fetch(build_release_query_client(&args, global), build_request).await?;
    let mut release_entries = Vec::new();
    for ClusterReply { cluster, response, .. } in &mut collected.replies {
        release_entries
            .extend(response.body.releases.drain(..).map(|entry| ReleaseEntry { cluster: cluster.clone(), ..entry }));
    }
    release_entries.sort_by_key(|entry| entry.release.started_at);
    let add_cluster_column = |table: Table, header| {
        table.with_first_column(header, release_entries.iter().map(|entry| entry.cluster.as_deref()))
    };
    match output {
        TableFormat::Json => print_json(&release_entries),
        TableFormat::Csv => print(&add_cluster_column(build_release_spreadsheet(&release_entries), "cluster").to_csv()),
        _ if release_entries.is_empty() => {
            print("No releases. Releases older than the history are not listed; `list` shows what runs.\n")
        }
        TableFormat::Markdown => {
            print(&add_cluster_column(build_release_table(&release_entries), "Cluster").to_markdown())
        }
        TableFormat::Text => print(&add_cluster_column(build_release_table(&release_entries), "Cluster").to_text()),
    }?;
    collected.ensure_complete()
}

pub async fn run_report(args: args::Report, global: &Global) -> Result<()> {
    let (output, request) = (args.releases.output, build_releases_request(&args.releases, global)?);
    let build_request = |RequestDefaults { preferred_namespace: prefer, is_multi_cluster: samples }| {
        let ReleasesRequest { name, namespace, selector, image, annotation, search, since, until, .. } =
            request.clone();
        let by = args.by.clone().filter(|by| by != "cluster");
        ReportRequest { name, namespace, prefer, selector, image, annotation, search, since, until, by, samples }
    };
    let mut collected = Replies::fetch(build_release_query_client(&args.releases, global), build_request).await?;
    let delivery_report = DeliveryReport::merge_clusters(
        collected.replies.drain(..).map(|reply| (reply.cluster, reply.response.body)).collect(),
    );
    match output {
        TableFormat::Json => print_json(&delivery_report),
        TableFormat::Csv => print(&delivery_report.to_csv()),
        TableFormat::Markdown => print(&delivery_report.to_markdown()),
        TableFormat::Text => print(&delivery_report.to_text()),
    }?;
    collected.ensure_complete()
}

pub async fn run_diff(mut args: args::Diff, global: &Global) -> Result<()> {
    let (revision, base) = (args.revisions.pop(), args.revisions.pop());
    global.target()?;
    let query =
        DiffRequest { name: Some(args.name), namespace: global.get_single_namespace()?, prefer: None, revision, base };
    let build_request =
        |defaults: RequestDefaults| DiffRequest { prefer: defaults.preferred_namespace, ..query.clone() };
    let collected = Replies::fetch(build_query_client(&args.origin, global, None), build_request).await?;
    let [ClusterReply { response, .. }] = &collected.replies[..] else {
        bail!("several clusters have that workload; choose one with --context")
    };
    if args.output == Format::Json { print_json(&response.body) } else { print(&response.body.to_text()) }
}

/// If `target` is `None` or empty, the commands stay as the daemon rendered them, with their cluster guards.
fn render_commands<'a>(findings: impl Iterator<Item = &'a mut Finding>, target: Option<&CommandTarget>) {
    if let Some(target) = target.filter(|target| !is_default(*target)) {
        findings.for_each(|finding| finding.render_commands(target));
    }
}

pub async fn run_findings(args: args::Findings, global: &Global) -> Result<()> {
    let (Period { since, until }, namespace, selector) =
        (args.period, global.get_single_namespace()?, args.list.selector);
    let query =
        FindingsRequest { all: args.all || since.is_some(), namespace, selector, since, until, ..Default::default() };
    let mut collected =
        Replies::fetch(build_query_client(&args.list.origin, global, query.until.as_ref()), |_| query.clone()).await?;
    let (mut finding_outputs, mut log_text) = (Vec::new(), String::new());
    for reply in &mut collected.replies {
        if reply.response.body.findings.is_empty() {
            continue;
        }
        let (target, findings) = (reply.resolve_target().await, &mut reply.response.body.findings);
        render_commands(findings.iter_mut(), target.as_ref());
        let logs = match target {
            _ if !args.logs => ContainerLogs::default(),
            Some(CommandTarget { context, .. }) => {
                ContainerLogs::fetch(&ClusterTarget { context, ..reply.global.target()? }.connect().await?, findings)
                    .await
            }
            None => bail!(
                "--logs: the findings are from a different cluster than the kubeconfig context; pass that cluster's --context"
            ),
        };
        finding_outputs.extend(findings.iter().map(|finding| FindingOutput {
            cluster: reply.cluster.clone(),
            ..logs.attach_to_finding(finding.clone())
        }));
        log_text += &logs.render_text();
    }
    match args.list.output {
        Format::Json => print_json(&finding_outputs)?,
        Format::Text => {
            print(&(text::render_cluster_findings(&collected.responses(), &collected.failed_clusters) + &log_text))?
        }
    }
    collected.ensure_complete()
}

fn collect_sorted_entries(timeline: &Timeline) -> Vec<&TimelineEntry> {
    let mut entries: Vec<_> = timeline.sections.iter().flat_map(|section| &section.records).collect();
    entries.sort_by_key(|entry| entry.record.seq);
    entries
}

async fn render_postmortem(reply: &ClusterReply<Timeline>, query: &TimelineRequest, show_all: bool) -> Result<String> {
    let ClusterReply { response, backend, cluster, .. } = reply;
    let (name, namespace) =
        response.body.workload.as_ref().map(|row| (row.key().workload.to_string(), row.namespace.to_string())).unzip();
    let mut releases = backend
        .run_query(&ReleasesRequest { name, namespace, selector: query.selector.clone(), ..Default::default() })
        .await?
        .body
        .releases;
    let attempts: Vec<_> =
        response.body.sections.iter().filter_map(|section| Some(section.attempt.as_ref()?.id)).collect();
    releases.retain(|entry| entry.release.attempts.iter().any(|id| attempts.contains(id)));
    Ok(markdown::render_timeline(cluster.as_deref(), response, &releases, show_all))
}

pub async fn run_timeline(args: args::Timeline, global: &Global) -> Result<()> {
    if args.follow && (args.output == TimelineFormat::Markdown || global.get_multiple_contexts()?.is_some()) {
        bail!("--follow prints text or JSON lines, of one cluster");
    }
    let has_name = args.name.is_some();
    // JSON and Markdown output for a named workload, and the overview of a recording, include the whole history.
    let all = args.all
        || (args.output != TimelineFormat::Text && has_name && !args.follow)
        || (!has_name && args.origin.from.is_some());
    let query = TimelineRequest {
        name: args.name,
        namespace: global.get_single_namespace()?,
        selector: args.selector,
        since: args.period.since,
        until: args.period.until,
        revision: args.revision,
        all,
        ..Default::default()
    };
    let build_request =
        |defaults: RequestDefaults| TimelineRequest { prefer: defaults.preferred_namespace, ..query.clone() };
    let query_client =
        QueryClient { needs_daemon: args.follow, ..build_query_client(&args.origin, global, query.until.as_ref()) };
    let (mut all, mut target) = (Replies::fetch(query_client, build_request).await?, None);
    for reply in &mut all.replies {
        if args.follow || reply.response.body.findings_mut().next().is_some() {
            target = reply.resolve_target().await;
            render_commands(reply.response.body.findings_mut(), target.as_ref());
        }
        let entries = reply.response.body.sections.iter_mut().flat_map(|section| &mut section.records);
        entries.for_each(|entry| entry.cluster = reply.cluster.clone());
    }
    let records = || all.replies.iter().flat_map(|reply| collect_sorted_entries(&reply.response.body));
    match args.output {
        TimelineFormat::Text if has_name => print(
            &Vec::from_iter(
                all.responses()
                    .into_iter()
                    .map(|(cluster, response)| text::render_cluster_timeline(cluster, response, args.all)),
            )
            .join("\n"),
        )?,
        TimelineFormat::Text => print(&text::render_period(&all.responses()))?,
        TimelineFormat::Markdown if has_name => print(
            &futures::future::try_join_all(all.replies.iter().map(|reply| render_postmortem(reply, &query, args.all)))
                .await?
                .join("\n"),
        )?,
        TimelineFormat::Markdown => print(&text::build_period_table(&all.responses()).to_markdown())?,
        TimelineFormat::Json if args.follow => records().try_for_each(|entry| print(&(json::to_line(entry) + "\n")))?,
        TimelineFormat::Json => print_json(&Vec::from_iter(records()))?,
    }
    let ([ClusterReply { backend: Backend::DaemonClient(daemon), response, .. }], true) =
        (&all.replies[..], args.follow)
    else {
        return all.ensure_complete();
    };
    let format_line = |entry: &TimelineEntry| match args.output {
        TimelineFormat::Json => Some(json::to_line(entry) + "\n"),
        _ => (!entry.routine || args.all || matches!(entry.record.payload, RecordPayload::Attempt { .. }))
            .then(|| text::format_record_line(entry, None, !has_name)),
    };
    let prefer = response.body.workload.as_ref().map(|row| row.namespace.to_string());
    follow_timeline(
        daemon,
        TimelineRequest { after: Some(response.body.cursor), since: None, prefer, ..query },
        target.as_ref(),
        format_line,
    )
    .await
}

/// Polls for new records. Continues across a daemon restart, because the cursor is a sequence number in the store.
async fn follow_timeline(
    daemon: &DaemonClient,
    mut query: TimelineRequest,
    target: Option<&CommandTarget>,
    format_line: impl Fn(&TimelineEntry) -> Option<String>,
) -> Result<()> {
    let mut is_disconnected = false;
    loop {
        tokio::time::sleep(FOLLOW_POLL_INTERVAL).await;
        match daemon.get(&query).await {
            Ok(mut response) => {
                render_commands(response.body.findings_mut(), target);
                collect_sorted_entries(&response.body)
                    .into_iter()
                    .filter_map(&format_line)
                    .try_for_each(|format_line| print(&format_line))?;
                (query.after, is_disconnected) = (Some(response.body.cursor), false);
            }
            Err(error) if daemon.is_tunnelled => return Err(error),
            Err(error) if !std::mem::replace(&mut is_disconnected, true) => {
                print_diagnostic(format_args!("Waiting: {error}"))
            }
            Err(_) => {}
        }
    }
}

pub async fn run_ui(args: args::Ui, global: &Global) -> Result<()> {
    let origin = Origin { server: args.server, daemon_namespace: args.daemon_namespace, ..Origin::default() };
    let Backend::DaemonClient(daemon) = Backend::discover(&origin, global, true, &print_diagnostic).await? else {
        bail!("the page needs a daemon; start one with `rollout-audit run`")
    };
    daemon.take_introduction(&daemon.get(&StatusRequest {}).await?.source).into_iter().for_each(print_diagnostic);
    print(&format!("{}/\n", daemon.url))?;
    if !args.no_browser && open::that_detached(&daemon.url).is_err() {
        print_diagnostic("No browser could be started; open that address yourself.");
    }
    if daemon.is_tunnelled {
        print_diagnostic("The address works until you press Ctrl-C.");
        crate::daemon::wait_for_shutdown_signal().await;
    }
    Ok(())
}
