//! A simulated kubelet, which writes each pod's status according to its `PodBehavior`.

use crate::simulated_cluster::*;
use serde_json::{Value, json};

const GRACE_PERIOD_SECONDS: i64 = 30;

#[derive(Clone, Copy, PartialEq)]
pub enum PodBehavior {
    ReadyAfter(i64),
    Unready,
    /// `(seconds, reason, exit code)`: runs and is ready for that many seconds, then terminates.
    Crashes(i64, &'static str, i64),
    InitCrashes,
    SidecarCrashes,
    Waits(&'static str, &'static str),
    Unscheduled(&'static str, &'static str),
    Evicted,
    /// Unready, and stays terminating forever once deleted.
    NodeLost,
}

pub const CRASHES: PodBehavior = PodBehavior::Crashes(0, "Error", 3);
pub const IMAGE_NOT_FOUND: PodBehavior = PodBehavior::Waits("ImagePullBackOff", "Back-off pulling image: not found");

pub fn is_live(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_null() && pod["status"]["phase"] != "Failed"
}

pub fn is_ready(pod: &Value) -> bool {
    is_live(pod) && find_condition(pod, "Ready")["status"] == "True"
}

pub fn get_image(pod: &Value) -> &str {
    as_text(&pod["spec"]["containers"][0]["image"])
}

fn build_waiting_status(reason: &str, message: &str) -> Value {
    json!({"state": {"waiting": {"reason": reason, "message": message}}})
}

fn build_running_status(since: i64) -> Value {
    json!({"state": {"running": {"startedAt": format_timestamp(since)}}})
}

fn with_restarts(state: Value, count: i64, (reason, code): (&str, i64), [start, end]: [i64; 2]) -> Value {
    let end = json!({"reason": reason, "exitCode": code, "startedAt": format_timestamp(start), "finishedAt": format_timestamp(end)});
    merge_patch(state, json!({"restartCount": count, "lastState": {"terminated": end}}))
}

impl SimulatedCluster {
    pub fn set_pod_behavior(&mut self, pod_pattern: &str, behavior: PodBehavior) -> &mut Self {
        self.pod_behaviors.push((pod_pattern.into(), behavior, self.now));
        self
    }

    pub fn terminate_pod(&mut self, pod: &Value) {
        if is_live(pod) {
            self.write(
                &id(pod),
                json!({"metadata": {"deletionTimestamp": format_timestamp(self.now + GRACE_PERIOD_SECONDS)}}),
            );
        }
    }

    /// Evicts the oldest pod whose name contains `pod_pattern`.
    pub fn evict_pod(&mut self, pod_pattern: &str) -> &mut Self {
        let matching =
            self.list_objects("Pod").into_iter().filter(|pod| is_live(pod) && name(pod).contains(pod_pattern));
        self.terminate_pod(&matching.min_by_key(|pod| parse_seconds(&pod["metadata"]["creationTimestamp"])).unwrap());
        self
    }

    /// Returns the container's status and whether it runs. The first restart is immediate; back-off doubles from 10 s.
    fn simulate_crash_loop(&mut self, mut start: i64, run_seconds: i64, end: (&str, i64)) -> (Value, bool) {
        let mut state = build_running_status(start);
        for restarts in 0.. {
            let run = [start, start + run_seconds];
            if !self.check_timer(run[1]) {
                break;
            }
            start = run[1] + if restarts == 0 { 1 } else { (5 << restarts.min(6)).min(300) };
            if !self.check_timer(start) {
                return (with_restarts(build_waiting_status("CrashLoopBackOff", ""), restarts, end, run), false);
            }
            state = with_restarts(build_running_status(start), restarts + 1, end, run);
        }
        (state, true)
    }

    pub fn run_pod(&mut self, pod: &Value) {
        let (pod_id, created) = (id(pod), parse_seconds(&pod["metadata"]["creationTimestamp"]));
        let description = format!("{} {}", name(pod), get_image(pod));
        let matching_rule = self.pod_behaviors.iter().rfind(|(pod_pattern, ..)| description.contains(pod_pattern));
        let (behavior, since) = matching_rule
            .map_or((PodBehavior::ReadyAfter(2), created), |(_, behavior, since)| (*behavior, created.max(*since)));
        if !pod["metadata"]["deletionTimestamp"].is_null() {
            if behavior != PodBehavior::NodeLost
                && self.check_timer(parse_seconds(&pod["metadata"]["deletionTimestamp"]) - GRACE_PERIOD_SECONDS + 1)
            {
                self.delete(&pod_id);
            }
            return;
        }
        // `patched` is a test-only list of in-place update times. The container stops one second after each.
        let patches: Vec<_> = as_items(&pod["metadata"]["patched"]).iter().map(|time| as_number(time) + 1).collect();
        if patches.last().is_some_and(|time| !self.check_timer(*time)) {
            return;
        }
        let started = patches.last().copied().unwrap_or(created);
        let since = since.max(started);
        let (mut phase, mut ready, mut init) = ("Running", false, Value::Null);
        let mut container = match behavior {
            PodBehavior::ReadyAfter(delay) => {
                ready = self.check_timer(since + delay);
                build_running_status(started)
            }
            PodBehavior::Unready | PodBehavior::NodeLost => build_running_status(started),
            PodBehavior::Crashes(run_seconds, reason, code) => {
                let container;
                (container, ready) = self.simulate_crash_loop(since, run_seconds, (reason, code));
                container
            }
            PodBehavior::InitCrashes | PodBehavior::SidecarCrashes => {
                init =
                    json!([merge_patch(self.simulate_crash_loop(since, 0, ("Error", 7)).0, json!({"name": "helper"}))]);
                if behavior == PodBehavior::InitCrashes {
                    phase = "Pending";
                    build_waiting_status("PodInitializing", "")
                } else {
                    build_running_status(started)
                }
            }
            PodBehavior::Waits(reason, message) => {
                phase = if patches.is_empty() { "Pending" } else { phase };
                build_waiting_status(reason, message)
            }
            PodBehavior::Unscheduled(reason, message) => {
                if find_condition(pod, "PodScheduled").is_null() {
                    let conditions = self.build_conditions(&pod_id, ["PodScheduled", "False", reason, message]);
                    self.set_status(&pod_id, json!({"phase": "Pending", "conditions": conditions}));
                }
                return;
            }
            PodBehavior::Evicted => {
                phase = "Failed";
                json!({"state": {"terminated": {"reason": "ContainerStatusUnknown", "exitCode": 137}}})
            }
        };
        if !patches.is_empty() && container["lastState"].is_null() {
            let previous_start = patches.iter().rev().nth(1).copied().unwrap_or(created);
            container = with_restarts(container, patches.len() as i64, ("Error", 143), [previous_start, started]);
        }
        let (status, ready_condition) = (if ready { "True" } else { "False" }, find_condition(pod, "Ready"));
        let transition_time = if ready_condition["status"] == status {
            parse_seconds(&ready_condition["lastTransitionTime"])
        } else {
            self.now
        };
        let conditions =
            json!([{"type": "Ready", "status": status, "lastTransitionTime": format_timestamp(transition_time)}]);
        let containers = [merge_patch(container, json!({"name": "app", "image": get_image(pod)}))];
        self.set_status(&pod_id, json!({"phase": phase, "conditions": conditions, "initContainerStatuses": init, "containerStatuses": containers}));
    }
}
