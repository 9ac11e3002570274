//! Runs `rollout-audit run` or `demo` as a process that can be restarted with the same ports and directory.

use super::{CommandOutput, Process, build_audit_command, cluster::Cluster, find_free_port, http_get, run, wait_until};
use serde_json::Value;
use std::{path::PathBuf, process::Command};

/// Opens `revision-failing` after 2 s instead of a minute.
pub const SHORT_DELAY_CONFIG: &str = "carryLabels: [team]\nfindings:\n  revision-failing: {after: 2s}\n";

pub struct Daemon {
    pub process: Option<Process>,
    pub command: Command,
    pub dir: tempfile::TempDir,
    pub url: String,
    pub metrics_address: String,
}

impl Daemon {
    pub fn new(mut command: Command) -> Self {
        let [listen, metrics_address] = [(); 2].map(|()| format!("127.0.0.1:{}", find_free_port()));
        command.args(["--listen", &listen, "--metrics-addr", &metrics_address]);
        Self {
            process: None,
            command,
            dir: tempfile::tempdir().unwrap(),
            url: format!("http://{listen}"),
            metrics_address,
        }
    }

    /// Not yet started, so that flags and variables can be added to `command`.
    pub fn for_cluster(cluster: &Cluster, token: &str, args: &[&str]) -> Self {
        let mut command = cluster.build_audit_command(token);
        command.args(["run", "--log-level=trace"]).args(args);
        let mut daemon = Self::new(command);
        let (config, data) = (daemon.dir.path().join("config.yaml"), daemon.data_dir());
        std::fs::write(&config, SHORT_DELAY_CONFIG).unwrap();
        daemon.command.arg("--config").arg(config).arg("--data-dir").arg(data);
        daemon
    }

    pub fn demo(args: &[&str]) -> Self {
        let mut command = build_audit_command();
        command.arg("demo").args(args);
        Self::new(command)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    pub fn spawn(&mut self) {
        self.process = Some(Process::start(&mut self.command, &self.dir.path().join("log")));
    }

    pub fn start(&mut self) {
        let log_offset = self.read_log().len();
        self.spawn();
        wait_until("the daemon", || {
            assert!(self.process.as_mut().unwrap().0.try_wait().unwrap().is_none(), "{}", self.read_log());
            ["ready: ", "Ctrl-C ends"].iter().any(|marker| self.read_log()[log_offset..].contains(marker))
        });
    }

    pub fn into_started(mut self) -> Self {
        self.start();
        self
    }

    pub fn stop(&mut self) {
        assert_eq!(self.process.take().unwrap().stop(), Some(0), "{}", self.read_log());
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn read_log(&self) -> String {
        std::fs::read_to_string(self.dir.path().join("log")).unwrap_or_default()
    }

    /// Queries the daemon if it is running, and its store otherwise.
    pub fn run_query(&self, args: &[&str]) -> CommandOutput {
        match self.process {
            Some(_) => run(build_audit_command().args(args).args(["--server", &self.url])),
            None => run(build_audit_command().args(args).arg("--data-dir").arg(self.data_dir())),
        }
    }

    pub fn get_findings(&self) -> Vec<Value> {
        self.run_query(&["findings", "--all", "-o", "json"]).parse_json_array()
    }

    /// Empty while the workload is unknown.
    pub fn get_timeline(&self, name: &str) -> Vec<Value> {
        serde_json::from_str(&self.run_query(&["timeline", name, "-o", "json"]).stdout).unwrap_or_default()
    }

    /// Each workload's name and verdict.
    pub fn list_verdicts(&self) -> Vec<String> {
        let rows = self.run_query(&["list", "-o", "json"]).parse_json_array();
        let mut verdicts: Vec<_> = rows
            .iter()
            .map(|row| [&row["name"], &row["verdict"]].map(|part| part.as_str().unwrap()).join(" "))
            .collect();
        verdicts.sort();
        verdicts
    }

    /// The daemon's peak resident memory (`VmHWM`), in MiB.
    pub fn read_peak_memory_mib(&self) -> f64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.process.as_ref().unwrap().0.id())).unwrap();
        status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse::<f64>().ok())
            .unwrap()
            / 1024.0
    }

    pub fn scrape_metrics(&self) -> String {
        http_get(&format!("http://{}/metrics", self.metrics_address)).unwrap()
    }

    /// The value of the first series whose line starts with `rollout_audit_` followed by `series`.
    pub fn get_metric(&self, series: &str) -> Option<f64> {
        self.scrape_metrics()
            .lines()
            .find(|line| line.strip_prefix("rollout_audit_").is_some_and(|line| line.starts_with(series)))?
            .rsplit(' ')
            .next()?
            .parse()
            .ok()
    }
}
