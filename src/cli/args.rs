//! Command-line argument definitions. Parsing has no side effects.

use crate::{
    client::options::{Global, Origin},
    daemon::Outputs,
    model::{CompactString, Severity, TimeDelta},
};
use clap::{Args, Parser, Subcommand, ValueEnum};
use std::path::PathBuf;

/// Audits Kubernetes rollouts: what is wrong, why, who is affected, and what to do next.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 110,
    after_help = "Start with `rollout-audit demo`, which needs no cluster, or `rollout-audit check`, which needs no daemon."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Subcommand)]
pub enum Command {
    /// Watch the cluster, keep its history, and serve metrics, alerts and queries
    Run(Box<Run>),
    /// Show the timeline of one workload; with no name, every rollout in a period
    Timeline(Timeline),
    /// Show open findings with their cause, impact and next step
    Findings(Findings),
    /// List workloads with the controller's phase and the audit verdict
    List(List),
    /// List releases with their images, start time, field manager and result
    Releases(Releases),
    /// Show delivery metrics: releases, change failure rate, recovery time and the worst workloads
    Report(Report),
    /// Compare the spec and behavior of a release with the last good release
    Diff(Diff),
    /// Evaluate the cluster or a dump once, with no daemon; exit 1 on a finding
    Check(Check),
    /// Follow one or more rollouts in CI; exit 0 on success, 1 on failure, 3 on timeout, 4 if superseded
    Wait(Wait),
    /// Write the watch stream, redacted, as a recording
    Record(Record),
    /// Print a finding's runbook
    Explain {
        /// The finding; leave it out to list them all
        kind: Option<String>,
    },
    /// Open the web page of a local or in-cluster daemon
    Ui(Ui),
    /// Replay five real incidents and serve them; needs no cluster
    Demo(Box<Outputs>),
    /// Write a store's whole history to standard output as JSON Lines
    Export {
        /// The store; by default that of the current context
        #[arg(long, value_name = "DIR", env = "ROLLOUT_AUDIT_DATA_DIR")]
        data_dir: Option<PathBuf>,
    },
    /// Create a store from the output of `export` or of a log store query
    Import {
        /// The file, plain or zstd; - for standard input
        file: PathBuf,
        /// The directory in which to create the store
        #[arg(long, value_name = "DIR")]
        data_dir: PathBuf,
    },
    /// Print a completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Run {
    /// The store directory [default: one directory per context in ~/.local/state/rollout-audit]
    #[arg(long, value_name = "DIR", env = "ROLLOUT_AUDIT_DATA_DIR")]
    pub data_dir: Option<PathBuf>,
    /// How long to keep history
    #[arg(long, value_name = "DURATION", default_value = "90d")]
    pub retention: TimeDelta,
    /// The maximum size of the store on disk; at least 64MiB
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = parse_store_size)]
    pub max_store_size: u64,
    /// Never exit on an error, as that would make the pod's other containers unready
    #[arg(long)]
    pub sidecar: bool,
    /// The log level; debug logs every record
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
    /// Log JSON lines instead of text
    #[arg(long)]
    pub log_json: bool,
    #[command(flatten)]
    pub outputs: Outputs,
}

fn parse_store_size(text: &str) -> Result<u64, &'static str> {
    parse_size::parse_size(text)
        .ok()
        .filter(|bytes| *bytes >= 64 << 20)
        .ok_or("expected a size of at least 64MiB, such as 512MiB or 2Gi")
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    #[value(alias = "wide")]
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum TimelineFormat {
    Text,
    Json,
    #[value(alias = "md")]
    Markdown,
}

#[derive(Args)]
pub struct Period {
    /// From this time, or this long ago: 2h, 14:05 (today, UTC), 14:05+01:00, 2027-01-02T14:05:00Z
    #[arg(long, value_name = "TIME")]
    pub since: Option<String>,
    /// Up to this time; a recording is replayed only so far
    #[arg(long, value_name = "TIME")]
    pub until: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum TableFormat {
    Text,
    Json,
    #[value(alias = "md")]
    Markdown,
    Csv,
}

#[derive(Args)]
pub struct Build {
    /// Only those whose image name contains this text; a tag must match exactly
    #[arg(long, value_name = "TEXT")]
    pub image: Option<String>,
    /// Only those with this annotation, which must be in the config's showAnnotations
    #[arg(long, value_name = "KEY=VALUE")]
    pub annotation: Option<String>,
}

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    pub build: Build,
    /// Show the state at this time, or this long ago: 14:05 (today, UTC), 14:05+01:00, 2027-01-02T14:05:00Z, 2h
    #[arg(long, value_name = "TIME")]
    pub at: Option<String>,
    #[command(flatten)]
    pub listing: Listing,
}

#[derive(Args)]
pub struct Releases {
    /// The workload; leave it out for all
    #[arg(value_name = "[KIND/]NAME")]
    pub name: Option<String>,
    #[command(flatten)]
    pub period: Period,
    #[command(flatten)]
    pub build: Build,
    /// Only workloads with these labels
    #[arg(short = 'l', long, conflicts_with = "name")]
    pub selector: Option<String>,
    /// The output format
    #[arg(short, long, default_value = "text")]
    pub output: TableFormat,
    #[command(flatten)]
    pub origin: Origin,
}

#[derive(Args)]
#[command(after_help = "Without --since, it covers 30 days.")]
pub struct Report {
    /// Group the metrics by the value of this label, or by namespace, workload, kind or manager
    #[arg(long, value_name = "LABEL")]
    pub by: Option<String>,
    #[command(flatten)]
    pub releases: Releases,
}

#[derive(Args)]
pub struct Diff {
    /// The workload
    #[arg(value_name = "[KIND/]NAME")]
    pub name: String,
    /// One revision, to compare with the last good release before it; or two, the older first [default: the latest]
    #[arg(value_name = "REVISION", num_args = 0..=2)]
    pub revisions: Vec<String>,
    /// The output format
    #[arg(short, long, default_value = "text")]
    pub output: Format,
    #[command(flatten)]
    pub origin: Origin,
}

#[derive(Args)]
pub struct Listing {
    /// Only workloads with these labels
    #[arg(short = 'l', long)]
    pub selector: Option<String>,
    /// The output format
    #[arg(short, long, default_value = "text")]
    pub output: Format,
    #[command(flatten)]
    pub origin: Origin,
}

#[derive(Args)]
pub struct Findings {
    /// Include resolved findings
    #[arg(long)]
    pub all: bool,
    /// Also print the last lines of crashed containers, fetched with your own credentials
    #[arg(long, conflicts_with = "from")]
    pub logs: bool,
    #[command(flatten)]
    pub period: Period,
    #[command(flatten)]
    pub list: Listing,
}

#[derive(Args)]
pub struct Timeline {
    /// The workload, or any Deployment that is part of it
    #[arg(value_name = "[KIND/]NAME")]
    pub name: Option<String>,
    #[command(flatten)]
    pub period: Period,
    /// Only the attempts at this revision
    #[arg(long)]
    pub revision: Option<String>,
    /// Stream new records as they are written
    #[arg(short, long, conflicts_with_all = ["from", "until"])]
    pub follow: bool,
    /// Show every attempt and every record, with nothing collapsed
    #[arg(long)]
    pub all: bool,
    /// Only workloads with these labels
    #[arg(short = 'l', long, conflicts_with = "name")]
    pub selector: Option<String>,
    /// The output format
    #[arg(short, long, default_value = "text")]
    pub output: TimelineFormat,
    #[command(flatten)]
    pub origin: Origin,
}

#[derive(Args)]
pub struct Check {
    /// A dump or a recording instead of the cluster: a file, a directory, or - for standard input
    #[arg(long, value_name = "FILE")]
    pub from: Option<PathBuf>,
    /// Evaluate as of this time instead of now, such as when the dump was saved
    #[arg(long, value_name = "TIME")]
    pub at: Option<String>,
    /// Exit 1 on a finding of this severity or worse: info, warning or critical
    #[arg(long, value_name = "SEVERITY", default_value = "warning", value_parser = |text: &str| text.parse::<Severity>().or(Err("expected info, warning or critical")))]
    pub fail_on: Severity,
    /// Also print the last lines of crashed containers, fetched with your own credentials
    #[arg(long, conflicts_with = "from")]
    pub logs: bool,
    /// Only workloads with these labels
    #[arg(short = 'l', long)]
    pub selector: Option<String>,
    /// The output format
    #[arg(short, long, default_value = "text")]
    pub output: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Goal {
    /// The attempt has succeeded
    Done,
    /// The attempt has succeeded, or reached a manual approval gate
    Paused,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("workloads").required(true).multiple(true))]
pub struct Wait {
    /// The workloads, in the context's namespace unless -n is given
    #[arg(value_name = "[KIND/]NAME", group = "workloads")]
    pub names: Vec<String>,
    /// Every workload with these labels
    #[arg(short = 'l', long, group = "workloads")]
    pub selector: Option<String>,
    /// Every workload in these manifests: a file, a directory, or - for standard input
    #[arg(short, long, value_name = "FILE", group = "workloads")]
    pub filename: Vec<PathBuf>,
    /// Every workload of this Helm release
    #[arg(long, value_name = "HELM_RELEASE", group = "workloads")]
    pub release: Option<String>,
    /// Wait for the release with this image (full name, or the part after any slash); it need not be applied yet
    #[arg(long)]
    pub image: Vec<String>,
    /// Wait for the release whose workload or pod template has this annotation
    #[arg(long, value_name = "KEY=VALUE", value_parser = |text: &str| text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("expected KEY=VALUE"))]
    pub annotation: Vec<(String, String)>,
    /// The success condition
    #[arg(long, default_value = "done")]
    pub until: Goal,
    /// After the rollout, also require the pods to stay ready for this duration
    #[arg(long, value_name = "DURATION", default_value = "0")]
    pub soak: TimeDelta,
    /// The output format; markdown is for a job summary
    #[arg(short, long, default_value = "text")]
    pub output: TimelineFormat,
    /// Also write the results here, as JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Time out after this duration
    #[arg(long, value_name = "DURATION", default_value = "1h")]
    pub timeout: TimeDelta,
    /// Also print the last lines of crashed containers, fetched with your own credentials
    #[arg(long)]
    pub logs: bool,
}

#[derive(Args)]
pub struct Record {
    /// Where to write; compressed if the name ends in .zst [default: standard output]
    pub file: Option<PathBuf>,
    /// Stop after this long, instead of at Ctrl-C
    #[arg(long, value_name = "DURATION")]
    pub duration: Option<TimeDelta>,
    /// Redact this recording instead of watching the cluster
    #[arg(long, value_name = "FILE", conflicts_with = "duration")]
    pub from: Option<PathBuf>,
}

#[derive(Args)]
pub struct Ui {
    /// Print the address, and start no browser
    #[arg(long)]
    pub no_browser: bool,
    /// A daemon's address
    #[arg(long, value_name = "URL", env = "ROLLOUT_AUDIT_SERVER")]
    pub server: Option<String>,
    /// Use the daemon in this namespace of the cluster
    #[arg(long, value_name = "NAMESPACE", value_parser = crate::client::options::parse_namespace)]
    pub daemon_namespace: Option<CompactString>,
}
