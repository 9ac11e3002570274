//! Argo Rollouts. A revision's hash is its image tag.

use crate::{controllers::*, kubelet::*, simulated_cluster::*};
use serde_json::{Value, json};

const WEB: &str = "Rollout/web";
const HASH_LABEL: &str = "rollouts-pod-template-hash";
const REVISION: &str = "rollout.argoproj.io/revision";
const EXPERIMENT: &str = "Experiment/trial";
const REFERENCED: &str = "Deployment/web";

fn build_canary_spec(steps: Value) -> Value {
    json!({"progressDeadlineSeconds": 90, "strategy": {"canary": {"steps": steps}}})
}

fn build_pause_spec(pause: Value) -> Value {
    build_canary_spec(json!([{"setWeight": 30}, {"pause": pause}]))
}

fn build_basic_spec(spec: Value) -> Value {
    merge_patch(build_pause_spec(json!({})), spec)
}

fn build_routed_spec(options: Value) -> Value {
    let routing = json!({"stableService": "web", "trafficRouting": {"nginx": {}}});
    build_basic_spec(json!({"strategy": {"canary": merge_patch(routing, options)}}))
}

fn build_blue_green_spec(options: Value) -> Value {
    json!({"progressDeadlineSeconds": 90, "strategy": {"blueGreen": merge_patch(json!({"activeService": "web"}), options)}})
}

fn create_rollout(spec: Value) -> SimulatedCluster {
    let mut cluster = SimulatedCluster::default();
    cluster.deploy(WEB, spec).complete_first_deploy();
    cluster.start_watching_after_idle()
}

/// A Rollout that has taken over from a Deployment.
fn create_workload_ref_rollout(scale_down: &str) -> SimulatedCluster {
    let mut cluster = apply_workload_ref_rollout(scale_down);
    cluster.complete_first_deploy();
    cluster
}

fn apply_workload_ref_rollout(scale_down: &str) -> SimulatedCluster {
    let mut cluster = SimulatedCluster::with_workload(REFERENCED, json!({}));
    let workload = merge_patch(build_reference(REFERENCED), json!({"scaleDown": scale_down}));
    cluster.apply(WEB, build_basic_spec(json!({"replicas": 3, "workloadRef": workload})));
    cluster
}

impl SimulatedCluster {
    /// Writes the Rollout's status fields that are derived from its ReplicaSets.
    pub fn update_rollout_counts(&mut self, rollout: &Value) {
        let (rollout_id, status) = (id(rollout), &rollout["status"]);
        let sets = self.list_children(&rollout_id, "ReplicaSet");
        let sets_with_hash = |hash: &Value| {
            sets.iter().filter(|set| set["metadata"]["labels"][HASH_LABEL] == *hash).cloned().collect::<Vec<_>>()
        };
        let active = Some(sets_with_hash(&status["blueGreen"]["activeSelector"]))
            .filter(|sets| !sets.is_empty())
            .unwrap_or(sets.clone());
        let referenced = self.get(REFERENCED)["metadata"]["generation"].as_i64().map(|number| number.to_string());
        self.set_status(&rollout_id, json!({
            "observedGeneration": rollout["metadata"]["generation"].to_string(), "workloadObservedGeneration": referenced,
            "replicas": sum_status_field(&sets, "replicas"), "updatedReplicas": sum_status_field(&sets_with_hash(&status["currentPodHash"]), "replicas"),
            "readyReplicas": sum_status_field(&active, "readyReplicas"), "availableReplicas": sum_status_field(&active, "availableReplicas"),
        }));
    }

    fn set_phase(&mut self, phase: &str, [status, reason, message]: [&str; 3], mut extra_status: Value) -> &mut Self {
        let conditions = self.build_conditions(WEB, ["Progressing", status, reason, message]);
        let generation = self.get(WEB)["metadata"]["generation"].to_string();
        (extra_status["phase"], extra_status["message"]) = (phase.into(), message.into());
        (extra_status["conditions"], extra_status["observedGeneration"]) = (conditions, generation.into());
        self.set_status(WEB, extra_status)
    }

    fn set_progressing(&mut self, extra_status: Value) -> &mut Self {
        self.set_phase("Progressing", ["True", "ReplicaSetUpdated", ""], extra_status)
    }

    fn set_healthy(&mut self) -> &mut Self {
        self.set_status(
            WEB,
            json!({"conditions": self.build_conditions(WEB, ["Healthy", "True", "RolloutHealthy", ""])}),
        );
        self.set_phase(
            "Healthy",
            ["True", "NewReplicaSetAvailable", ""],
            json!({"controllerPause": null, "promoteFull": null}),
        )
    }

    fn scale_revision(&mut self, tag: &str, replicas: i64) -> &mut Self {
        self.upsert_replica_set(WEB, (HASH_LABEL, tag), &build_template("web", tag), replicas);
        self
    }

    fn start_revision(&mut self, tag: &str, replicas: i64) -> &mut Self {
        self.scale_revision(tag, replicas).assign_next_revision(WEB, &format!("ReplicaSet/web-{tag}"), REVISION);
        let step_index = self.get(WEB)["spec"]["strategy"]["canary"].is_object().then_some(0);
        self.set_progressing(json!({"currentPodHash": tag, "currentStepIndex": step_index, "abort": null, "abortedAt": null, "pauseConditions": null, "controllerPause": null}))
    }

    fn complete_first_deploy(&mut self) -> &mut Self {
        self.start_revision("v1", get_desired_replicas(self.get(WEB)))
            .set_status(WEB, json!({"stableRS": "v1"}))
            .wait(100)
            .promote("v1")
    }

    fn start_update(&mut self, tag: &str, replicas: i64) -> &mut Self {
        self.release_tag(WEB, tag).start_revision(tag, replicas)
    }

    fn set_step(&mut self, index: i64) -> &mut Self {
        self.set_progressing(json!({"currentStepIndex": index, "pauseConditions": null, "controllerPause": null}))
    }

    fn pause(&mut self, reason: &str) -> &mut Self {
        let pause = json!({"controllerPause": true, "pauseConditions": [{"reason": reason, "startTime": format_timestamp(self.now)}]});
        self.set_phase("Paused", ["Unknown", "RolloutPaused", ""], pause)
    }

    /// At second 5, a canary with one pod on `v2` reaches its pause step.
    fn pause_canary(&mut self) -> &mut Self {
        self.start_update("v2", 1).wait(5).set_step(1).pause("CanaryPauseStep")
    }

    fn switch_service(&mut self, tag: &str) -> &mut Self {
        let strategy = self.get(WEB)["spec"]["strategy"].clone();
        if strategy["blueGreen"].is_object() {
            self.set_status(WEB, json!({"blueGreen": {"activeSelector": tag}}));
        } else if strategy["canary"]["trafficRouting"].is_null() {
            return self;
        }
        self.set_service("web", json!({HASH_LABEL: tag}))
    }

    fn set_canary_weight(&mut self, canary_weight: i64) -> &mut Self {
        let status = &self.get(WEB)["status"];
        let build_weight = |weight: i64, hash: &str| json!({"weight": weight, "podTemplateHash": status[hash]});
        self.set_status(WEB, json!({"canary": {"weights": {"canary": build_weight(canary_weight, "currentPodHash"), "stable": build_weight(100 - canary_weight, "stableRS")}}}))
    }

    fn promote(&mut self, tag: &str) -> &mut Self {
        let steps = self.get(WEB)["spec"]["strategy"]["canary"]["steps"].as_array().map(Vec::len);
        self.switch_service(tag)
            .set_status(WEB, json!({"stableRS": tag, "currentStepIndex": steps, "canary": null}))
            .set_healthy()
    }

    /// Skips the remaining steps of the update from `v1`, and promotes `tag`.
    fn finish_update(&mut self, tag: &str) -> &mut Self {
        let replicas = get_desired_replicas(self.get(WEB));
        self.set_step(9).scale_revision(tag, replicas).wait(5).scale_revision("v1", 0).wait(1).promote(tag)
    }

    fn abort(&mut self, message_suffix: &str) -> &mut Self {
        let message = format!("Rollout aborted update to revision 2{message_suffix}");
        let status = json!({"abort": true, "abortedAt": format_timestamp(self.now), "currentStepIndex": 0, "pauseConditions": null, "controllerPause": null});
        self.set_phase("Degraded", ["False", "RolloutAborted", &message], status)
    }

    fn request_abort(&mut self) -> &mut Self {
        self.set_status(WEB, json!({"abort": true}))
    }

    fn time_out(&mut self) -> &mut Self {
        self.set_phase(
            "Degraded",
            ["False", "ProgressDeadlineExceeded", "ReplicaSet has timed out progressing."],
            json!({}),
        )
    }

    fn set_invalid_spec(&mut self) -> &mut Self {
        let conditions =
            self.build_conditions(WEB, ["InvalidSpec", "True", "InvalidSpec", "service \"web\" not found"]);
        self.set_status(WEB, json!({"phase": "Degraded", "conditions": conditions}))
    }

    fn clear_invalid_spec(&mut self) -> &mut Self {
        self.set_status(WEB, json!({"conditions": null}))
    }

    fn set_scale_down_delay(&mut self, tag: &str, delay: i64) -> &mut Self {
        self.annotate(&format!("ReplicaSet/web-{tag}"), "scale-down-deadline", format_timestamp(self.now + delay))
    }

    fn stop_reconciling(&mut self) -> &mut Self {
        self.ignored.insert(WEB.into());
        self
    }

    fn request_restart(&mut self, after: i64) -> &mut Self {
        self.write(WEB, json!({"spec": {"restartAt": format_timestamp(self.now + after)}})).set_progressing(json!({}))
    }

    fn set_restarted(&mut self) -> &mut Self {
        self.set_status(WEB, json!({"restartedAt": self.get(WEB)["spec"]["restartAt"]}))
    }

    fn start_analysis(&mut self, [strategy, status_field]: [&str; 2]) -> &mut Self {
        let metadata = json!({"annotations": {REVISION: "2"}});
        let run = json!({"metadata": metadata, "spec": {"metrics": [{"name": "errors", "interval": "5m"}]}, "status": {"phase": "Running"}});
        self.write("AnalysisRun/check", with_owner(WEB, run));
        self.set_status(WEB, json!({strategy: {status_field: {"name": "check", "status": "Running"}}}))
    }

    fn add_measurement(&mut self, phase: &str, measurement: Value) -> &mut Self {
        let results = json!([{"name": "errors", "phase": phase, "measurements": [measurement]}]);
        self.set_status(
            "AnalysisRun/check",
            json!({"phase": phase, "message": format!("Metric errors assessed {phase}"), "metricResults": results}),
        )
    }

    fn add_finished_measurement(&mut self, phase: &str) -> &mut Self {
        self.add_measurement(phase, json!({"value": "[0.42]", "finishedAt": format_timestamp(self.now)}))
    }

    /// Two more ReplicaSets run `v2` for twenty minutes.
    fn with_experiment() -> Self {
        let mut cluster = create_rollout(build_canary_spec(json!([{"experiment": {}}])));
        let status = json!({"phase": "Running", "availableAt": format_timestamp(cluster.now)});
        cluster
            .start_update("v2", 0)
            .write(EXPERIMENT, with_owner(WEB, json!({"spec": {"duration": "20m"}, "status": status})));
        cluster.annotate(EXPERIMENT, REVISION, "2").set_status(WEB, json!({"canary": {"currentExperiment": "trial"}}));
        for hash in ["a", "b"] {
            cluster.upsert_replica_set(EXPERIMENT, (HASH_LABEL, hash), &build_template("web", "v2"), 1);
        }
        cluster
    }

    /// At second 5, a canary with one pod on `v2` begins its analysis step.
    fn with_analysis() -> Self {
        let mut cluster = create_rollout(build_canary_spec(json!([{"setWeight": 30}, {"analysis": {}}])));
        cluster.start_update("v2", 1).wait(5).set_step(1).start_analysis(["canary", "currentStepAnalysisRunStatus"]);
        cluster
    }
}

mod legitimate {
    use super::*;

    #[test]
    fn a_manual_gate_opens_no_finding_for_a_day_and_counts_as_waiting() {
        for (spec, reason) in [
            (build_basic_spec(json!({})), "CanaryPauseStep"),
            (build_basic_spec(json!({})), "InconclusiveAnalysisRun"),
            (
                build_blue_green_spec(json!({"autoPromotionEnabled": false, "autoPromotionSeconds": 30})),
                "BlueGreenPause",
            ),
        ] {
            let mut cluster = create_rollout(spec);
            cluster.start_update("v2", 1).wait(5).pause(reason).wait(DAY + 60).finish_update("v2").wait(100);
            cluster.assert_findings(&[("long-hold web gate", DAY + 5)]);
            assert_eq!(cluster.list_attempts("web")[0]["waiting_seconds"], (DAY + 60) as f64);
        }
    }

    #[test]
    fn timed_pauses_longer_than_the_deadline() {
        for duration in [json!(5400), json!("5400"), json!("1h30m")] {
            create_rollout(build_pause_spec(json!({"duration": duration})))
                .pause_canary()
                .wait(5400)
                .finish_update("v2")
                .assert_no_findings();
        }
        let mut cluster = create_rollout(build_blue_green_spec(json!({"autoPromotionSeconds": 600})));
        cluster
            .start_update("v2", 3)
            .wait(5)
            .pause("BlueGreenPause")
            .wait(600)
            .finish_update("v2")
            .assert_no_findings();
    }

    #[test]
    fn many_steps() {
        let mut cluster = create_rollout(build_canary_spec(vec![json!({"pause": {"duration": 10}}); 15].into()));
        cluster.start_update("v2", 1);
        for index in 0..15 {
            cluster.set_step(index).pause("CanaryPauseStep").wait(10);
        }
        cluster.finish_update("v2").assert_no_findings();
    }

    #[test]
    fn a_first_step_whose_pods_start_one_by_one() {
        let mut cluster = create_rollout(build_canary_spec(json!([{"setWeight": 100}])));
        cluster.set_pod_behavior("v2", PodBehavior::ReadyAfter(70)).start_update("v2", 1);
        for ready in 1..=3 {
            cluster
                .wait(70)
                .set_progressing(json!({}))
                .scale_revision("v1", 3 - ready)
                .scale_revision("v2", (ready + 1).min(3));
        }
        cluster.finish_update("v2").assert_no_findings();
    }

    #[test]
    fn spec_paused_stops_scaling_and_clean_up() {
        let mut cluster = create_rollout(build_basic_spec(json!({})));
        cluster.pause_canary().start_update("v3", 1).apply(WEB, json!({"paused": true}));
        cluster.set_phase("Paused", ["Unknown", "RolloutPaused", ""], json!({})).scale(WEB, 6).assert_no_findings();
    }

    #[test]
    fn a_long_analysis() {
        let mut cluster = SimulatedCluster::with_analysis();
        for _ in 0..5 {
            cluster.add_finished_measurement("Running").wait(300);
        }
        cluster.add_finished_measurement("Successful").finish_update("v2").assert_no_findings();
    }

    #[test]
    fn a_long_experiment() {
        SimulatedCluster::with_experiment()
            .wait(1200)
            .scale("ReplicaSet/trial-a", 0)
            .scale("ReplicaSet/trial-b", 0)
            .finish_update("v2")
            .assert_no_findings();
    }

    #[test]
    fn a_long_scale_down_delay() {
        let mut cluster = create_rollout(build_blue_green_spec(json!({"scaleDownDelaySeconds": DAY})));
        cluster
            .start_update("v2", 3)
            .wait(5)
            .promote("v2")
            .set_scale_down_delay("v1", DAY)
            .wait(DAY)
            .scale_revision("v1", 0)
            .assert_no_findings();
    }

    #[test]
    fn a_promoted_preview_that_scales_up_slowly_and_is_then_analysed() {
        let mut cluster =
            create_rollout(build_blue_green_spec(json!({"autoPromotionEnabled": false, "previewReplicaCount": 1})));
        cluster.set_pod_behavior("v2", PodBehavior::ReadyAfter(80)).set_service("preview", json!({HASH_LABEL: "v2"}));
        cluster.start_update("v2", 1).wait(80).pause("BlueGreenPause").wait(300);
        // `controllerPause` stays set until the promotion is complete.
        cluster
            .set_status(WEB, json!({"pauseConditions": null}))
            .set_progressing(json!({}))
            .scale_revision("v2", 3)
            .wait(80);
        cluster
            .switch_service("v2")
            .start_analysis(["blueGreen", "postPromotionAnalysisRunStatus"])
            .add_finished_measurement("Running");
        cluster.wait(300).add_finished_measurement("Successful").finish_update("v2").assert_no_findings();
    }

    #[test]
    fn an_abort_with_a_delay_or_with_none_for_ever() {
        let abort_with_delay = |delay: i64| {
            let mut cluster = create_rollout(build_blue_green_spec(json!({"abortScaleDownDelaySeconds": delay})));
            cluster
                .set_service("preview", json!({HASH_LABEL: "v2"}))
                .start_update("v2", 3)
                .wait(5)
                .request_abort()
                .abort("");
            cluster
        };
        abort_with_delay(600).set_scale_down_delay("v2", 600).wait(600).scale_revision("v2", 0).assert_no_findings();
        abort_with_delay(0).assert_no_findings();
    }

    #[test]
    fn an_abort_that_waits_for_stable_pods_to_be_available_and_a_retry() {
        let mut cluster = create_rollout(build_basic_spec(json!({"minReadySeconds": 60})));
        cluster.start_update("v2", 1).wait(65).scale_revision("v1", 2).set_step(1).pause("CanaryPauseStep").wait(60);
        cluster.request_abort().abort("").scale_revision("v1", 3).wait(63).scale_revision("v2", 0).wait(HOUR);
        cluster.start_revision("v2", 3).wait(65).finish_update("v2").assert_no_findings();
        let attempts = cluster.list_attempts("web");
        assert_eq!([&attempts[0]["outcome"], &attempts[1]["trigger"]], ["aborted", "retry"]);
    }

    #[test]
    fn every_retry_has_a_trace_of_its_own() {
        let mut cluster = create_rollout(build_basic_spec(json!({})));
        cluster.start_update("v2", 1);
        for _ in 0..12 {
            cluster.wait(20).request_abort().abort("").scale_revision("v2", 0).wait(20).start_revision("v2", 1);
        }
        let ids: Vec<_> =
            cluster.wait(20).list_attempts("web").iter().map(|attempt| attempt["id"].to_string()).collect();
        assert_eq!((ids.len(), ids.iter().collect::<std::collections::BTreeSet<_>>().len()), (13, 13));
    }

    #[test]
    fn a_second_release_that_lands_before_the_status_of_the_first() {
        let mut cluster = create_rollout(build_basic_spec(json!({})));
        cluster
            .release_tag(WEB, "v2")
            .release_tag(WEB, "v3")
            .start_revision("v2", 0)
            .start_revision("v3", 3)
            .wait(5)
            .finish_update("v3");
        cluster.assert_no_findings();
    }

    #[test]
    fn dynamic_stable_scale_and_its_staged_abort() {
        let mut cluster = create_rollout(build_routed_spec(json!({"dynamicStableScale": true})));
        cluster
            .pause_canary()
            .scale_revision("v2", 3)
            .wait(5)
            .set_canary_weight(100)
            .scale_revision("v1", 0)
            .wait(600)
            .request_abort()
            .abort("");
        cluster.set_pod_behavior("v1", PodBehavior::ReadyAfter(200));
        for stable in 1..=3 {
            cluster
                .scale_revision("v1", stable)
                .wait(201)
                .set_canary_weight(99 - 33 * stable)
                .scale_revision("v2", 3 - stable);
        }
        cluster.assert_no_findings();
    }

    #[test]
    fn a_canary_whose_size_is_unrelated_to_its_weight() {
        for replicas in [0, 6] {
            create_rollout(build_routed_spec(json!({})))
                .pause_canary()
                .set_canary_weight(0)
                .scale_revision("v2", replicas)
                .assert_no_findings();
        }
    }

    #[test]
    fn ping_pong_leaves_the_other_services_alone() {
        let mut cluster =
            create_rollout(build_routed_spec(json!({"pingPong": {"pingService": "ping", "pongService": "pong"}})));
        cluster
            .pause_canary()
            .finish_update("v2")
            .set_canary_weight(0)
            .set_service("web", json!({HASH_LABEL: "v1"}))
            .assert_no_findings();
    }

    #[test]
    fn autoscaling_and_evictions_after_an_update() {
        let mut cluster = create_rollout(build_basic_spec(json!({})));
        cluster.pause_canary().finish_update("v2");
        for replicas in [5, 3].repeat(7) {
            cluster
                .scale_as("kube-controller-manager", WEB, replicas)
                .scale_revision("v2", replicas)
                .set_progressing(json!({}));
            cluster.wait(5).set_healthy().wait(5);
        }
        for _ in 0..7 {
            cluster.evict_pod("web").set_progressing(json!({})).wait(5).set_healthy().wait(5);
        }
        cluster.assert_no_findings();
    }

    #[test]
    fn an_update_at_zero_replicas() {
        create_rollout(build_basic_spec(json!({"replicas": 0})))
            .start_update("v2", 0)
            .set_step(1)
            .pause("CanaryPauseStep")
            .wait(300)
            .finish_update("v2")
            .assert_no_findings();
    }

    #[test]
    fn a_return_to_a_revision_that_is_still_in_its_delay() {
        let mut cluster = create_rollout(build_blue_green_spec(json!({"scaleDownDelaySeconds": 600})));
        cluster.start_update("v2", 3).wait(5).promote("v2").set_scale_down_delay("v1", 600).wait(300);
        cluster
            .start_update("v1", 3)
            .promote("v1")
            .set_scale_down_delay("v2", 600)
            .wait(600)
            .scale_revision("v2", 0)
            .assert_no_findings();
    }

    #[test]
    fn a_slow_restart_of_a_single_pod_that_was_planned_ahead() {
        let mut cluster = create_rollout(build_basic_spec(json!({"replicas": 1})));
        cluster.request_restart(600).wait(600).evict_pod("web").set_restarted().wait(0);
        cluster.set_pod_behavior("v1", PodBehavior::ReadyAfter(80)).wait(81).set_healthy().assert_no_findings();
    }

    #[test]
    fn a_slow_restart_of_a_single_pod() {
        let mut cluster = create_rollout(build_basic_spec(json!({"replicas": 1})));
        cluster
            .request_restart(0)
            .evict_pod("web")
            .set_restarted()
            .set_healthy()
            .set_pod_behavior("v1", PodBehavior::ReadyAfter(80));
        cluster.set_progressing(json!({})).wait(81).set_healthy().assert_no_findings();
    }

    #[test]
    fn a_new_template_in_mid_update() {
        let mut cluster = create_rollout(build_basic_spec(json!({})));
        cluster
            .pause_canary()
            .wait(600)
            .start_update("v3", 1)
            .wait(5)
            .scale_revision("v2", 0)
            .finish_update("v3")
            .assert_no_findings();
    }

    #[test]
    fn a_first_deploy_whose_service_comes_a_little_later() {
        SimulatedCluster::default()
            .start_watching()
            .deploy(WEB, build_basic_spec(json!({"progressDeadlineSeconds": 600})))
            .set_invalid_spec()
            .wait(20)
            .clear_invalid_spec()
            .complete_first_deploy()
            .assert_no_findings();
    }

    #[test]
    fn a_referenced_deployment_that_is_parked_or_need_not_be() {
        create_workload_ref_rollout("never").assert_no_findings();
        create_workload_ref_rollout("onsuccess")
            .scale(REFERENCED, 0)
            .wait(60)
            .release_tag(REFERENCED, "v2")
            .start_revision("v2", 1)
            .finish_update("v2")
            .assert_no_findings();
    }

    #[test]
    fn deleting_the_whole_application() {
        let mut cluster = create_workload_ref_rollout("onsuccess");
        cluster
            .scale(REFERENCED, 0)
            .wait(60)
            .delete(WEB)
            .wait(10)
            .delete(REFERENCED)
            .delete("Service/web")
            .assert_no_findings();
    }

    #[test]
    fn a_slow_undo_that_passes_through_an_earlier_size() {
        let mut cluster = create_rollout(build_basic_spec(json!({})));
        cluster
            .scale(WEB, 4)
            .scale_revision("v1", 4)
            .wait(60)
            .pause_canary()
            .scale_revision("v2", 2)
            .scale_revision("v1", 2)
            .wait(60);
        cluster
            .start_update("v1", 3)
            .scale_revision("v2", 1)
            .wait(80)
            .scale_revision("v1", 4)
            .wait(5)
            .scale_revision("v2", 0)
            .promote("v1")
            .assert_no_findings();
    }
}

mod faults {
    use super::*;

    #[test]
    fn an_abort_that_leaves_the_active_service_on_the_new_revision() {
        let mut cluster = create_rollout(build_blue_green_spec(json!({"abortScaleDownDelaySeconds": 0})));
        cluster.start_update("v2", 3).wait(5).switch_service("v2").wait(15).abort(": analysis failed").wait(600);
        cluster.assert_findings(&[("rollout-failed web analysis", 25), ("failed-revision-live web left-behind", 50)]);
    }

    #[test]
    fn an_abort_that_never_scales_stable_back_up() {
        let mut cluster = create_rollout(build_basic_spec(json!({})));
        cluster.pause_canary().scale_revision("v1", 2).wait(95).request_abort().abort("").wait(600);
        cluster.assert_findings(&[
            ("failed-revision-live web left-behind", 130),
            ("orphaned-replicas web left-behind", 220),
        ]);
    }

    #[test]
    fn a_superseded_canary_that_stays_through_a_pause() {
        let mut cluster = create_rollout(build_basic_spec(json!({})));
        cluster.pause_canary().wait(95).start_update("v3", 1).wait(5).set_step(1).pause("CanaryPauseStep").wait(600);
        assert_eq!(cluster.assert_findings(&[("orphaned-replicas web left-behind", 222)])[0]["revision"], "2");
    }

    #[test]
    fn all_traffic_goes_to_a_canary_that_has_died() {
        let mut cluster = create_rollout(build_routed_spec(json!({})));
        cluster
            .pause_canary()
            .set_canary_weight(100)
            .wait(95)
            .set_pod_behavior("v2", PodBehavior::Unready)
            .wait(600)
            .assert_findings(&[("not-serving web not-ready", 160)]);
    }

    #[test]
    fn a_scale_that_is_observed_but_not_carried_out() {
        let findings = create_rollout(build_basic_spec(json!({})))
            .scale(WEB, 5)
            .set_progressing(json!({}))
            .wait(300)
            .assert_findings(&[("request-ignored web unknown", 60)]);
        assert_mentions(&findings[0]["summary"], "the scale requested");
    }

    #[test]
    fn readiness_that_makes_the_phase_flap() {
        let mut cluster = create_rollout(build_basic_spec(json!({})));
        let pod = cluster.list_objects("Pod").remove(0);
        for _ in 0..20 {
            cluster
                .set_pod_behavior(name(&pod), PodBehavior::ReadyAfter(20))
                .set_progressing(json!({}))
                .wait(20)
                .set_healthy()
                .wait(20);
        }
        cluster.assert_findings(&[("flapping web not-ready", 180)]);
    }

    #[test]
    fn a_leftover_scale_down_deadline_disables_the_deadline() {
        let mut cluster = create_rollout(build_blue_green_spec(json!({})));
        cluster
            .start_update("v2", 3)
            .wait(10)
            .request_abort()
            .abort("")
            .set_scale_down_delay("v2", 30)
            .wait(30)
            .scale_revision("v2", 0)
            .wait(60);
        cluster
            .set_pod_behavior("v3", PodBehavior::Unready)
            .start_update("v3", 3)
            .wait(600)
            .assert_findings(&[("stuck web not-ready", 220)]);
    }

    #[test]
    fn a_cutover_that_never_comes() {
        let mut cluster = create_rollout(build_blue_green_spec(json!({"autoPromotionEnabled": false})));
        cluster
            .start_update("v2", 3)
            .wait(20)
            .pause("BlueGreenPause")
            .wait(80)
            .set_progressing(json!({"pauseConditions": null}));
        cluster.wait(600).assert_findings(&[("stuck web unknown", 220)]);
    }

    #[test]
    fn a_timed_pause_that_never_ends() {
        create_rollout(build_pause_spec(json!({"duration": "1h"})))
            .pause_canary()
            .wait(2 * HOUR)
            .assert_findings(&[("stuck web unknown", HOUR + 125)]);
    }

    #[test]
    fn an_analysis_job_that_cannot_pull() {
        let mut cluster = SimulatedCluster::with_analysis();
        let pod = merge_patch(
            build_template("job", "missing"),
            json!({"metadata": {"labels": {"job-name": "uid.errors.1"}}}),
        );
        cluster
            .add_measurement("Running", json!({"metadata": {"job-name": "uid.errors.1"}}))
            .set_pod_behavior("missing", IMAGE_NOT_FOUND);
        cluster.write("Pod/uid.errors.1-x", with_owner("Job/uid.errors.1", pod)).wait(600);
        assert_mentions(&cluster.assert_findings(&[("stuck web analysis", 125)])[0]["cause"], "shop/app:missing");
    }

    #[test]
    fn a_failed_metric_is_named_with_its_value() {
        let mut cluster = SimulatedCluster::with_analysis();
        cluster
            .wait(25)
            .add_finished_measurement("Failed")
            .abort(": Metric errors assessed Failed")
            .scale_revision("v2", 0)
            .wait(2 * HOUR);
        let findings = cluster.assert_findings(&[("rollout-failed web analysis", 35)]);
        assert_mentions(&findings[0]["cause"], "errors assessed Failed; last value 0.42");
        assert!(findings[0]["resolved_at"].is_string());
    }

    #[test]
    fn progress_deadline_abort() {
        for message_suffix in [": ReplicaSet \"web-v2\" has timed out progressing.", ""] {
            let mut cluster = create_rollout(build_basic_spec(json!({"progressDeadlineAbort": true})));
            cluster
                .set_pod_behavior("v2", IMAGE_NOT_FOUND)
                .start_update("v2", 1)
                .wait(90)
                .abort(message_suffix)
                .scale_revision("v2", 0)
                .wait(600);
            cluster.assert_findings(&[("revision-failing web image-pull", 60), ("rollout-failed web image-pull", 95)]);
        }
    }

    #[test]
    fn an_abort_that_leaves_the_canary_serving() {
        let mut cluster = create_rollout(build_basic_spec(json!({})));
        cluster.pause_canary().wait(95).request_abort().abort("").wait(600);
        cluster.assert_findings(&[
            ("failed-revision-live web left-behind", 130),
            ("orphaned-replicas web left-behind", 220),
        ]);
    }

    #[test]
    fn a_restart_blocked_by_a_disruption_budget() {
        let mut cluster = create_rollout(build_basic_spec(json!({})));
        cluster
            .start_update("v2", 3)
            .wait(3)
            .scale_revision("v1", 0)
            .promote("v2")
            .wait(1)
            .request_restart(0)
            .wait(600);
        let findings = cluster.assert_findings(&[("request-ignored web unknown", 64), ("stuck web unknown", 124)]);
        findings.iter().for_each(|findings| assert_mentions(&findings["cause"], "PodDisruptionBudget"));
    }

    #[test]
    fn an_ignored_promotion() {
        let mut cluster = create_rollout(build_basic_spec(json!({"progressDeadlineSeconds": 600})));
        cluster.pause_canary().wait(95).set_status(WEB, json!({"pauseConditions": null})).wait(300);
        cluster.assert_findings(&[("request-ignored web unknown", 160)]);
    }

    #[test]
    fn an_ignored_scale() {
        create_rollout(build_basic_spec(json!({})))
            .stop_reconciling()
            .scale(WEB, 5)
            .wait(300)
            .assert_findings(&[("request-ignored web unknown", 60)]);
    }

    #[test]
    fn an_invalid_spec_is_one_finding_however_late_it_is_fixed() {
        let mut cluster = SimulatedCluster::default().start_watching();
        cluster
            .deploy(WEB, build_basic_spec(json!({})))
            .set_invalid_spec()
            .wait(300)
            .clear_invalid_spec()
            .complete_first_deploy()
            .wait(300);
        assert!(cluster.assert_findings(&[("rollout-failed web invalid-spec", 60)])[0]["resolved_at"].is_string());
        let mut cluster = create_rollout(build_basic_spec(json!({})));
        cluster
            .release_tag(WEB, "v2")
            .set_invalid_spec()
            .wait(300)
            .clear_invalid_spec()
            .start_revision("v2", 1)
            .finish_update("v2")
            .wait(300);
        cluster.assert_findings(&[("rollout-failed web invalid-spec", 60)]);
    }

    #[test]
    fn a_replica_set_that_cannot_be_created() {
        let mut cluster = create_rollout(build_basic_spec(json!({})));
        cluster.release_tag(WEB, "v2").set_phase(
            "Healthy",
            ["False", "ReplicaSetCreateError", "exceeded quota"],
            json!({}),
        );
        cluster
            .wait(600)
            .start_revision("v2", 1)
            .finish_update("v2")
            .wait(300)
            .assert_findings(&[("stuck web pod-refused", 120)]);
    }

    #[test]
    fn a_selector_change_releases_the_old_replica_set() {
        let mut cluster = create_rollout(build_basic_spec(json!({})));
        cluster.start_update("v2", 3).write("ReplicaSet/web-v1", json!({"metadata": {"ownerReferences": null}}));
        let findings =
            cluster.wait(5).promote("v2").wait(600).assert_findings(&[("orphaned-replicas web left-behind", 120)]);
        assert_mentions(&findings[0]["next_step"], "delete replicaset");
    }

    #[test]
    fn a_referenced_deployment_that_is_not_parked() {
        create_workload_ref_rollout("onsuccess")
            .wait(600)
            .assert_findings(&[("orphaned-replicas web left-behind", 220)]);
    }

    #[test]
    fn a_foreground_deletion_takes_the_pods_before_the_rollout() {
        let mut cluster = create_workload_ref_rollout("onsuccess");
        cluster
            .scale(REFERENCED, 0)
            .wait(HOUR)
            .write(WEB, json!({"metadata": {"deletionTimestamp": format_timestamp(0)}}));
        cluster
            .delete("ReplicaSet/web-v1")
            .wait(30)
            .delete(WEB)
            .wait(300)
            .assert_findings(&[("not-serving web config-error", HOUR + 190)]);
    }

    #[test]
    fn deleting_the_rollout_leaves_its_deployment_at_zero() {
        let mut cluster = create_workload_ref_rollout("onsuccess");
        cluster
            .scale(REFERENCED, 0)
            .wait(HOUR)
            .delete(WEB)
            .wait(300)
            .assert_findings(&[("not-serving web config-error", HOUR + 160)]);
    }

    #[test]
    fn flips_a_quarter_of_an_hour_apart_are_one_open_finding() {
        let mut cluster = create_rollout(build_blue_green_spec(json!({"autoPromotionEnabled": false})));
        cluster.start_update("v2", 3).wait(5).pause("BlueGreenPause");
        for _ in 0..6 {
            cluster.wait(900).time_out().set_phase("Paused", ["Unknown", "RolloutPaused", ""], json!({}));
        }
        assert!(cluster.wait(800).assert_findings(&[("flapping web gate", 1805)])[0]["resolved_at"].is_null());
    }

    #[test]
    fn a_status_that_is_rewritten_in_a_loop() {
        let mut cluster = create_rollout(build_basic_spec(json!({})));
        for write in 0..400 {
            cluster.set_status(WEB, json!({"message": format!("write {write}")})).wait(write % 2);
        }
        cluster.assert_findings(&[("churn web unknown", 30)]);
    }

    #[test]
    fn a_replica_set_that_is_scaled_up_and_down() {
        let mut cluster = create_rollout(build_basic_spec(json!({})));
        for replicas in [4, 3].repeat(15) {
            cluster.scale_revision("v1", replicas).wait(10);
        }
        cluster.assert_findings(&[("churn web unknown", 100)]);
    }

    #[test]
    fn a_service_selector_with_competing_writers() {
        let mut cluster = create_rollout(build_blue_green_spec(json!({})));
        for _ in 0..200 {
            cluster.set_service("web", json!({HASH_LABEL: null})).switch_service("v1").wait(1);
        }
        cluster.assert_findings(&[("churn web unknown", 30)]);
    }

    #[test]
    fn failing_experiment_pods_are_one_finding() {
        SimulatedCluster::with_experiment()
            .set_pod_behavior("v2", CRASHES)
            .wait(600)
            .assert_findings(&[("revision-failing web crash-loop", 60)]);
    }

    #[test]
    fn a_finished_experiment_that_keeps_its_pods() {
        let mut cluster = SimulatedCluster::with_experiment();
        cluster.wait(1200).set_status(EXPERIMENT, json!({"phase": "Successful"})).finish_update("v2").wait(600);
        cluster.assert_findings(&[("orphaned-replicas web left-behind", 1356)]);
    }

    #[test]
    fn a_release_that_fails_in_the_referenced_deployment_too_is_one_finding() {
        let mut cluster = create_workload_ref_rollout("never");
        cluster.set_pod_behavior("v2", IMAGE_NOT_FOUND).release_tag(REFERENCED, "v2").start_revision("v2", 1).wait(100);
        cluster.assert_findings(&[("revision-failing web image-pull", 160)]);
    }

    #[test]
    fn a_deployment_is_left_over_only_once_the_rollout_has_replaced_it() {
        let mut cluster = apply_workload_ref_rollout("onsuccess");
        cluster
            .set_pod_behavior("web-v1", PodBehavior::Unready)
            .start_revision("v1", 3)
            .set_status(WEB, json!({"stableRS": "v1"}))
            .wait(60);
        cluster
            .release_tag(REFERENCED, "v2")
            .start_revision("v2", 1)
            .wait(5)
            .pause("CanaryPauseStep")
            .wait(600)
            .finish_update("v2")
            .wait(300);
        cluster.assert_findings(&[("orphaned-replicas web left-behind", 791)]);
    }
}
