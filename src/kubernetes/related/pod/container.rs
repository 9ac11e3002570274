//! A pod's containers, and why one fails.

use super::{BACK_OFF_RESET, CrashRecovery, Fault, HintTopic, classify_pull_error};
use crate::{
    kubernetes::{
        decoding::{Image, IntOrString, PresenceMarker, wire},
        redaction::{redact_message, remove_user_info},
    },
    model::{BorrowedStr, Cause, CompactString, FaultSource, Labels, PullError, Reason, Time, TimeDelta, text},
};
use serde::{Deserialize, Deserializer, Serialize};

wire! {
    Container {
        name: CompactString,
        image: Image,
        ports: Vec<Port>,
        resources: Resources,
        readiness_probe: Option<Probe>,
        liveness_probe: Option<Probe>,
        startup_probe: Option<Probe>,
    }
    Port {
        name: CompactString,
        container_port: u32,
    }
    Resources {
        limits: Amounts,
        requests: Amounts,
    }
    Amounts {
        cpu: Option<IntOrString>,
        memory: Option<IntOrString>,
        #[serde(rename = "ephemeral-storage")]
        ephemeral_storage: Option<IntOrString>,
    }
    /// Its command and headers are never read.
    Probe {
        http_get: Option<Endpoint>,
        tcp_socket: Option<Endpoint>,
        grpc: Option<Endpoint>,
        exec: Option<PresenceMarker>,
        initial_delay_seconds: i64,
        period_seconds: Option<i64>,
        timeout_seconds: Option<i64>,
        failure_threshold: Option<i64>,
    }
    Endpoint {
        #[serde(deserialize_with = "deserialize_path_without_credentials")]
        path: CompactString,
        port: Option<IntOrString>,
    }
    ContainerStatus {
        name: CompactString,
        image: Image,
        ready: Option<bool>,
        restart_count: u32,
        state: State,
        last_state: State,
    }
    State {
        waiting: Option<Waiting>,
        running: Option<Running>,
        terminated: Option<Terminated>,
    }
    Running {
        started_at: Option<Time>,
    }
    /// Its message is the program's own output, so it is never read.
    Terminated {
        exit_code: i32,
        reason: CompactString,
        started_at: Option<Time>,
        finished_at: Option<Time>,
    }
}

fn deserialize_path_without_credentials<'de, D: Deserializer<'de>>(deserializer: D) -> Result<CompactString, D::Error> {
    let BorrowedStr(path) = BorrowedStr::deserialize(deserializer)?;
    // A password can contain the characters that start a query, so the user information goes first.
    let path = remove_user_info(&path);
    Ok(text::to_printable(path.split(['?', '#', ';']).next().unwrap_or_default()).into())
}

#[derive(Serialize)]
pub struct Waiting {
    reason: CompactString,
    message: String,
}

impl<'de> Deserialize<'de> for Waiting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Raw<'a> {
            reason: Option<CompactString>,
            #[serde(borrow)]
            message: Option<BorrowedStr<'a>>,
        }
        let Raw { reason, message } = Raw::deserialize(deserializer)?;
        let (mut waiting, message) = (
            Self { reason: reason.unwrap_or_default(), message: String::new() },
            message.map(|message| message.0).unwrap_or_default(),
        );
        if waiting.is_for_image() {
            waiting.message.extend(classify_pull_error(&message).map(|(_, recorded_text)| recorded_text));
        } else if waiting.is_for_config() {
            waiting.message = redact_message(&message);
        }
        Ok(waiting)
    }
}

impl Waiting {
    fn is_for_image(&self) -> bool {
        matches!(
            self.reason.as_str(),
            "ErrImagePull"
                | "ImagePullBackOff"
                | "InvalidImageName"
                | "ErrImageNeverPull"
                | "ImageInspectError"
                | "RegistryUnavailable"
        )
    }

    fn is_for_config(&self) -> bool {
        matches!(self.reason.as_str(), "CreateContainerConfigError" | "CreateContainerError")
    }

    fn to_cause(&self, container_label: &str, image: &str) -> Option<Cause> {
        if self.is_for_config() {
            let is_missing = self.message.contains("not found") || self.message.contains("couldn't find key");
            let is_config = is_missing && self.reason == "CreateContainerConfigError";
            return Some(
                Reason::ConfigError
                    .to_cause(format!("{container_label}: {}", self.message))
                    .with_fault_source(is_config.then_some(FaultSource::Config)),
            );
        }
        let error = match self.reason.as_str() {
            _ if !self.is_for_image() => return None,
            "InvalidImageName" => Some(PullError::InvalidName),
            "ErrImageNeverPull" => Some(PullError::NeverPull),
            _ => classify_pull_error(&self.message).map(|(error, _)| error),
        };
        Some(Cause::from_pull_error(image, error))
    }
}

pub fn build_port_map<'a>(ports: impl Iterator<Item = &'a Port>) -> Labels {
    ports.map(|port| (&port.name, compact_str::format_compact!("{}", port.container_port))).collect()
}

impl Amounts {
    pub fn entries(&self) -> impl Iterator<Item = (&'static str, &IntOrString)> {
        [("cpu", &self.cpu), ("memory", &self.memory), ("ephemeral-storage", &self.ephemeral_storage)]
            .into_iter()
            .filter_map(|(name, amount)| Some((name, amount.as_ref()?)))
    }
}

impl Probe {
    fn describe_request(&self) -> String {
        let port = |endpoint: &Endpoint| endpoint.port.as_ref().map(ToString::to_string).unwrap_or_default();
        match (&self.http_get, &self.tcp_socket, &self.grpc) {
            (Some(http), ..) => {
                format!("GET {} on port {}", if http.path.is_empty() { "/" } else { &http.path }, port(http))
            }
            (_, Some(tcp), _) => format!("TCP port {}", port(tcp)),
            (.., Some(grpc)) => format!("gRPC port {}", port(grpc)),
            _ => "a command".into(),
        }
    }

    /// Returns text such as `GET /ready on port 80, after 5s, every 10s, timeout 1s, 3 failures`.
    pub fn describe_settings(&self) -> String {
        let delay = if self.initial_delay_seconds > 0 {
            format!(", after {}s", self.initial_delay_seconds)
        } else {
            String::new()
        };
        let (timeout, failures) =
            (self.timeout_seconds.unwrap_or(1), text::format_count(self.effective_failure_threshold(), "failure"));
        format!("{}{delay}, every {}s, timeout {timeout}s, {failures}", self.describe_request(), self.period())
    }

    fn period(&self) -> i64 {
        self.period_seconds.unwrap_or(10)
    }

    fn effective_failure_threshold(&self) -> i64 {
        self.failure_threshold.unwrap_or(3)
    }

    /// The minimum time that a container runs before this probe can kill it.
    fn min_time_to_kill(&self) -> TimeDelta {
        let failing_seconds = self.period().saturating_mul(self.effective_failure_threshold().saturating_sub(1));
        TimeDelta::secs(self.initial_delay_seconds.saturating_add(failing_seconds).saturating_sub(1))
    }
}

/// One container's spec and status.
pub struct ContainerView<'a> {
    /// `None` in a hand-written pod.
    pub spec: Option<&'a Container>,
    pub status: &'a ContainerStatus,
    pub is_init: bool,
}

impl ContainerView<'_> {
    /// After an update in place, the status still names the old image.
    pub fn desired_image(&self) -> &str {
        &self.spec.map_or(&self.status.image, |spec| &spec.image).0
    }

    fn last_termination(&self) -> Option<&Terminated> {
        self.status.state.terminated.as_ref().or(self.status.last_state.terminated.as_ref())
    }

    /// Returns the probes that can explain its state. If `has_crashed`, omits those too slow to have killed it.
    pub fn list_relevant_probes(&self, has_crashed: bool) -> Vec<(HintTopic, String)> {
        let run_duration =
            self.last_termination().and_then(|termination| Some(termination.finished_at? - termination.started_at?));
        let is_relevant = |probe: &Probe| {
            !has_crashed || run_duration.is_none_or(|run_duration| run_duration >= probe.min_time_to_kill())
        };
        let probes = [HintTopic::Readiness, HintTopic::Liveness, HintTopic::Startup].into_iter().filter_map(|topic| {
            let probe = self.spec.and_then(|spec| match topic {
                HintTopic::Readiness => spec.readiness_probe.as_ref(),
                HintTopic::Liveness => spec.liveness_probe.as_ref(),
                _ => spec.startup_probe.as_ref(),
            });
            // A trimmed spec may lack the probe, so keep the topic in case an Event reports it.
            probe.map_or(Some((topic, String::new())), |probe| {
                is_relevant(probe).then(|| (topic, probe.describe_request()))
            })
        });
        probes.collect()
    }

    pub fn detect_fault(&self, unready_since: Time, created: Time) -> Option<Fault> {
        let (status, waiting) = (self.status, self.status.state.waiting.as_ref());
        if waiting.is_none() && self.last_termination().is_none() {
            return None;
        }
        let container_label = format!("{}container {}", if self.is_init { "init " } else { "" }, status.name);
        if let Some(cause) = waiting.and_then(|waiting| waiting.to_cause(&container_label, self.desired_image())) {
            return Some(Fault::new(cause, unready_since));
        }
        let termination = self.last_termination()?;
        let crashed_at = termination.finished_at.unwrap_or(unready_since);
        let running_again = match (&status.state.terminated, &status.state.running) {
            (Some(termination), _) if termination.exit_code == 0 && self.is_init => return None,
            // A requested stop, as in an in-place update, is not yet a crash.
            (Some(termination), _)
                if matches!(termination.exit_code, 0 | 137 | 143)
                    && termination.reason != "OOMKilled"
                    && status.restart_count == 0 =>
            {
                return None;
            }
            (None, Some(running)) => {
                let run_duration = termination.started_at.map_or(TimeDelta(0), |started| crashed_at - started);
                Some(CrashRecovery::from_crash(run_duration, crashed_at, running.started_at.unwrap_or(crashed_at)))
            }
            (None, None)
                if waiting.is_none_or(|waiting| {
                    matches!(waiting.reason.as_str(), "ContainerCreating" | "PodInitializing")
                }) =>
            {
                return None;
            }
            _ => None,
        };
        // The kubelet backs off only after a second crash, so the last run began when the loop was already under way.
        let began_after_a_crash = |started: &Time| status.restart_count > 0 && crashed_at - *started < BACK_OFF_RESET;
        let since = match waiting.is_some_and(|waiting| waiting.reason == "CrashLoopBackOff") {
            // Back-off doubles from 10 s, so the restart count dates the loop even if the pod turns ready between crashes.
            true => unready_since
                .min(crashed_at - TimeDelta::secs(5 << status.restart_count.min(8)) + TimeDelta::secs(10))
                .min(termination.started_at.filter(began_after_a_crash).unwrap_or(crashed_at))
                .min(crashed_at)
                .max(created),
            false if running_again.is_some() => crashed_at,
            false => unready_since.min(crashed_at),
        };
        Some(Fault {
            cause: self.diagnose_termination(&container_label, termination),
            since,
            crash_recovery: running_again,
        })
    }

    fn diagnose_termination(&self, container_label: &str, termination: &Terminated) -> Cause {
        let (code, limit) = (termination.exit_code, self.spec.and_then(|spec| spec.resources.limits.memory.as_ref()));
        match (termination.reason.as_str(), limit) {
            ("OOMKilled", Some(limit)) => Reason::OomKilled
                .to_cause(format!("{container_label} is killed for exceeding its memory limit of {limit}")),
            ("OOMKilled", None) => Reason::OomKilled
                .to_cause(format!("{container_label} is killed for lack of memory, and has no memory limit")),
            ("StartError" | "ContainerCannotRun", _) => {
                Reason::CrashLoop.to_cause(format!("{container_label} cannot start its command (exit code {code})"))
            }
            _ => Reason::CrashLoop.to_cause(format!("{container_label} exits with code {code}")),
        }
    }
}
