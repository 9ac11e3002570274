//! Reads the CPU and memory usage of a process, and times commands.

use crate::support::{self, Process, daemon::Daemon};
use std::{
    process::{Command, Stdio},
    time::{Duration, Instant},
};

#[derive(Clone, Copy)]
pub struct ProcessProbe(pub u32);

impl ProcessProbe {
    pub fn from_process(process: &Process) -> Self {
        Self(process.0.id())
    }

    pub fn daemon(daemon: &Daemon) -> Self {
        Self::from_process(daemon.process.as_ref().unwrap())
    }

    /// Returns the user and system CPU time of all threads of the process.
    pub fn read_cpu_time(self) -> Duration {
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: both calls only write to the variables that they are given.
        unsafe {
            libc::clock_getcpuclockid(self.0 as i32, &mut clock);
            libc::clock_gettime(clock, &mut time);
        }
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    /// Reads `field` of /proc/PID/status: `VmHWM` is the peak resident size, `VmRSS` the current one.
    pub fn read_memory_mib(self, field: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0)).unwrap();
        status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse::<f64>().ok())
            .unwrap()
            / 1024.0
    }
}

/// Builds a daemon with default settings, without the verbose logging that the tests use.
pub fn daemon(mut command: Command, args: &[&str]) -> Daemon {
    command.arg("run").args(args);
    let mut daemon = Daemon::new(command);
    let data_directory = daemon.data_dir();
    daemon.command.arg("--data-dir").arg(data_directory);
    daemon
}

/// Builds a rollout-audit command whose kubeconfig points to `http://127.0.0.1:{port}`.
pub fn build_command_for_port(port: u16) -> Command {
    let config = serde_json::json!({
        "current-context": "a", "users": [{"name": "a", "user": {}}], "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": format!("http://127.0.0.1:{port}")}}],
    });
    let (path, mut command) = (format!("{}/kubeconfig", env!("CARGO_TARGET_TMPDIR")), support::build_audit_command());
    std::fs::write(&path, config.to_string()).unwrap();
    command.env("KUBECONFIG", path);
    command
}

pub fn measure_median(run_count: usize, mut operation: impl FnMut()) -> Duration {
    let mut times: Vec<_> = (0..run_count).map(|_| (Instant::now(), operation()).0.elapsed()).collect();
    times.sort();
    times[run_count / 2]
}

/// Returns the median wall time of `run_count` runs of rollout-audit with `args`, including process startup.
pub fn time_command(run_count: usize, args: &[&str]) -> Duration {
    measure_median(run_count, || {
        assert!(
            support::build_audit_command()
                .args(args)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .status()
                .unwrap()
                .code()
                < Some(2),
            "{args:?}"
        )
    })
}

pub fn fetch(url: &str) {
    support::get_http_client()
        .get(url)
        .timeout(Duration::from_secs(120))
        .send()
        .and_then(|response| response.error_for_status()?.copy_to(&mut std::io::sink()))
        .unwrap();
}
