//! The commands. Results go to standard output, and everything else to standard error.

mod archive;
mod args;
mod check;
mod explain;
mod logs;
mod queries;
mod record;
mod replies;
mod serve;
mod wait;

pub use args::Cli;

use crate::{
    model::{CommandTarget, json, text::to_printable},
    query::QueryResponse,
    render::text::{DIM, apply_style},
};
use anyhow::{Result, bail};
use args::Command;
use clap::{CommandFactory, FromArgMatches};
use std::{io::Write, process::ExitCode};

/// Exit codes other than success.
const EXIT_FAILURE: u8 = 1;
const EXIT_ERROR: u8 = 2;

pub fn main() -> ExitCode {
    let is_kubectl_plugin =
        std::env::args_os().next().is_some_and(|program| program.to_string_lossy().contains("kubectl-"));
    let matches = Cli::command()
        .bin_name(if is_kubectl_plugin { "kubectl rollout-audit" } else { "rollout-audit" })
        .get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    install_tls_provider();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .on_thread_park(crate::source::sleep_during_batch)
        .build();
    let result = runtime.map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(run(cli));
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(code) => code.into(),
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "error: {}", to_printable(&format!("{error:#}").replace('\n', " ")));
            EXIT_ERROR.into()
        }
    }
}

async fn run(Cli { command, global }: Cli) -> Result<u8> {
    let result = match command {
        Command::Check(args) => return check::run(&args, &global).await,
        Command::Wait(args) => return wait::run(&args, &global).await,
        Command::Run(args) => serve::run(&args, &global).await,
        Command::Demo(outputs) => serve::run_demo(&outputs, &global).await,
        Command::Timeline(args) => queries::run_timeline(args, &global).await,
        Command::Findings(args) => queries::run_findings(args, &global).await,
        Command::List(args) => queries::run_list(args, &global).await,
        Command::Releases(args) => queries::run_releases(args, &global).await,
        Command::Report(args) => queries::run_report(args, &global).await,
        Command::Diff(args) => queries::run_diff(args, &global).await,
        Command::Ui(args) => queries::run_ui(args, &global).await,
        Command::Record(args) => record::run(&args, &global).await,
        Command::Explain { kind } => explain::run(kind.as_deref()),
        Command::Export { .. } | Command::Import { .. } if !global.namespaces().is_empty() => {
            bail!("export and import cover all namespaces; leave out -n")
        }
        Command::Export { data_dir } => {
            archive::export_history(&data_dir.map_or_else(|| global.default_data_dir(), Ok)?)
        }
        Command::Import { file, data_dir } => archive::import_history(&file, &data_dir, &global),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "rollout-audit", &mut script);
            print(&String::from_utf8(script)?)
        }
    };
    ignore_broken_pipe(result).map(|()| 0)
}

/// Ignores `BrokenPipe`, so that a reader that exits early, such as `head`, does not change the exit code.
fn ignore_broken_pipe(result: Result<()>) -> Result<()> {
    let is_broken_pipe = |error: &std::io::Error| error.kind() == std::io::ErrorKind::BrokenPipe;
    result.or_else(|error| if error.downcast_ref().is_some_and(is_broken_pipe) { Ok(()) } else { Err(error) })
}

fn print(text: &str) -> Result<()> {
    let mut writer = anstream::stdout().lock();
    // Strip the styles first: anstream would issue one write per line and per styled segment.
    let plain = (writer.current_choice() == anstream::ColorChoice::Never)
        .then(|| anstream::adapter::strip_str(text).to_string());
    Ok(match plain {
        Some(plain) => std::io::stdout().write_all(plain.as_bytes()),
        None => writer.write_all(text.as_bytes()),
    }?)
}

fn print_json(value: &impl serde::Serialize) -> Result<()> {
    let mut writer = std::io::BufWriter::new(std::io::stdout().lock());
    json::write_pretty(&mut writer, value)?;
    writeln!(writer)?;
    Ok(writer.flush()?)
}

fn print_diagnostic(text: impl std::fmt::Display) {
    let _ = writeln!(anstream::stderr(), "{}", apply_style(DIM, text));
}

/// Prints the warnings and suggestions of `response` to standard error, with commands rendered for `target`.
fn print_warnings<T>(cluster: Option<&str>, response: &QueryResponse<T>, target: Option<&CommandTarget>) {
    let cluster = cluster.map(|cluster| format!(" on {cluster}")).unwrap_or_default();
    response.warnings.iter().for_each(|warning| print_diagnostic(format_args!("Note{cluster}: {warning}.")));
    for mut suggestion in response.suggestions.iter().cloned() {
        target.into_iter().for_each(|target| suggestion.render_command(target));
        print_diagnostic(format_args!("Note{cluster}: {suggestion}"));
    }
}

/// kube and reqwest must agree on one provider before either builds a client.
#[allow(deprecated, reason = "it lacks post-quantum key exchange, but it is the provider that kube uses")]
pub fn install_tls_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}
