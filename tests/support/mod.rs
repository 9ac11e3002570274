//! Helpers shared by the test binaries: the built program, real servers, and polling with a timeout.
#![allow(dead_code, reason = "each test binary uses its own part")]

pub mod cluster;
pub mod daemon;
pub mod objects;
pub mod store;

use serde_json::Value;
use std::{
    io::Write,
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

/// A marker planted in the recordings' env values, arguments and a webhook URL. It must never be printed.
pub const SECRET: &str = "planted-secret";

pub fn get_repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn get_recording_path(name: &str) -> String {
    format!("{}/tests/recordings/{name}.jsonl.zst", get_repository_root().display())
}

/// Recordings whose fault is left unfixed. Excludes `advice-…` and `releases-…`, where it is fixed early.
pub fn list_scenario_recordings() -> Vec<String> {
    list_all_recordings()
        .into_iter()
        .filter(|name| !name.starts_with("advice-") && !name.starts_with("releases-"))
        .collect()
}

pub fn list_all_recordings() -> Vec<String> {
    let files = std::fs::read_dir(get_repository_root().join("tests/recordings"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> =
        files.filter_map(|name| Some(name.to_str()?.strip_suffix(".jsonl.zst")?.to_owned())).collect();
    names.sort();
    assert!(names.len() >= 58);
    names
}

pub fn read_recording_text(name: &str) -> String {
    String::from_utf8(zstd::decode_all(std::fs::File::open(get_recording_path(name)).unwrap()).unwrap()).unwrap()
}

/// Builds a command for `name`, which `scripts/setup` installs. Panics if it is missing.
pub fn build_tool_command(name: &str) -> Command {
    let tool_directories = [".tools/conda/bin", ".tools/debian/usr/bin", ".tools/go/bin"]
        .map(|directory| get_repository_root().join(directory));
    let mut search_path = tool_directories
        .into_iter()
        .chain(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect::<Vec<_>>());
    let executable =
        search_path.find_map(|directory: PathBuf| Some(directory.join(name)).filter(|path| path.is_file()));
    Command::new(executable.unwrap_or_else(|| panic!("{name} is not installed; run scripts/test, which installs it")))
}

/// Builds a `rollout-audit` command with an empty environment, so it finds no local kubeconfig or store.
pub fn build_audit_command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rollout-audit"));
    command.env_clear().env("HOME", "/nonexistent").stdin(Stdio::null());
    command
}

pub struct CommandOutput {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    #[track_caller]
    pub fn assert_success(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn parse_json_array(&self) -> Vec<Value> {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("not a JSON array: {}{}", self.stdout, self.stderr))
    }

    /// Asserts exit code 2 and a single stderr line that contains all `fragments`.
    #[track_caller]
    pub fn assert_usage_error(&self, fragments: &[&str]) {
        assert_eq!((self.code, self.stderr.lines().count()), (2, 1), "{}", self.stderr);
        fragments
            .iter()
            .for_each(|fragment| assert!(self.stderr.contains(fragment), "no {fragment:?} in {}", self.stderr));
    }
}

impl From<std::process::Output> for CommandOutput {
    fn from(output: std::process::Output) -> Self {
        let decode_utf8 = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: decode_utf8(output.stdout),
            stderr: decode_utf8(output.stderr),
        }
    }
}

pub fn run(command: &mut Command) -> CommandOutput {
    command.output().unwrap().into()
}

pub fn run_with_input(command: &mut Command, input: impl Into<Vec<u8>>) -> CommandOutput {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.into());
    std::thread::spawn(move || stdin.write_all(&input));
    child.wait_with_output().unwrap().into()
}

/// A child process that is killed on drop.
pub struct Process(pub Child);

impl Process {
    pub fn start(command: &mut Command, log: &Path) -> Self {
        let log = std::fs::File::options().create(true).append(true).open(log).unwrap();
        Self(command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the process is our own child, and has not been waited for.
        unsafe { libc::kill(self.0.id() as i32, signal) };
    }

    /// Sends SIGTERM and returns the exit code.
    pub fn stop(mut self) -> Option<i32> {
        self.signal(libc::SIGTERM);
        self.0.wait().unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Returns a free port below the ephemeral range, so no outgoing connection can take it before it is bound.
pub fn find_free_port() -> u16 {
    static NEXT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let candidates = std::iter::repeat_with(|| {
        10_000 + (std::process::id() * 211 + NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed)) % 20_000
    });
    candidates.map(|port| port as u16).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// Polls `probe` until it returns a value. The 150 s timeout only ends a failing test.
#[track_caller]
pub fn wait_for_value<T>(description: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(150), "timed out waiting for {description}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    wait_for_value(description, || condition().then_some(()));
}

/// A client for the tests' loopback servers, whose certificates are self-signed.
pub fn get_http_client() -> &'static reqwest::blocking::Client {
    static CLIENT: std::sync::LazyLock<reqwest::blocking::Client> = std::sync::LazyLock::new(|| {
        rollout_audit::cli::install_tls_provider();
        reqwest::blocking::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build().unwrap()
    });
    &CLIENT
}

pub fn http_get(url: &str) -> Option<String> {
    get_http_client().get(url).send().ok()?.error_for_status().ok()?.text().ok()
}

/// Formats each finding as `kind workload cause`, sorted.
pub fn summarize_findings(findings: &[Value]) -> Vec<String> {
    let to_text = |value: &Value| value.as_str().unwrap_or("-").to_owned();
    let mut summaries: Vec<_> = findings
        .iter()
        .map(|finding| {
            [&finding["kind"], &finding["workload"]["name"], &finding["cause"]["reason"]].map(to_text).join(" ")
        })
        .collect();
    summaries.sort();
    summaries
}

#[track_caller]
pub fn assert_generated(path: &str, text: &str) {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(get_repository_root().join(path), text).unwrap();
    }
    assert!(
        std::fs::read_to_string(get_repository_root().join(path)).unwrap() == text,
        "{path} is out of date; run the tests with UPDATE_DOCS=1"
    );
}

pub fn parse_time(value: &Value) -> rollout_audit::model::Time {
    value.as_str().unwrap().parse().unwrap()
}

/// Runs `check` on every input, also after one has failed, and then fails with the list of those that did.
pub fn check_each<T: std::fmt::Debug>(inputs: impl IntoIterator<Item = T>, mut check: impl FnMut(T)) {
    let failures = inputs.into_iter().filter_map(|input| {
        let name = format!("{input:?}");
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(input))).is_err().then_some(name)
    });
    let failures = Vec::from_iter(failures);
    assert!(failures.is_empty(), "{} inputs failed: {}", failures.len(), failures.join(", "));
}
