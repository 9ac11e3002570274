//! Flagger scenarios. The analysis interval is 10 s unless a scenario overrides it.

use crate::{builtin::build_recreate_spec, kubelet::*, simulated_cluster::*};
use serde_json::{Value, json};

const CANARY: &str = "Canary/web";
const TARGET: &str = "Deployment/web";
const AGENT: &str = "DaemonSet/web";

fn build_mesh_spec() -> Value {
    json!({"provider": "istio", "analysis": {"iterations": null, "stepWeight": 20, "maxWeight": 40}})
}

fn adopt_target(cluster: &mut SimulatedCluster, target: &str, spec: Value) {
    let analysis = json!({"interval": "10s", "threshold": 2, "iterations": 2});
    let defaults = json!({"provider": "kubernetes", "targetRef": build_reference(target), "progressDeadlineSeconds": 90, "analysis": analysis});
    cluster.apply(CANARY, merge_patch(defaults, spec)).enter_phase("Initializing").wait(10).copy_to_primary().wait(10);
    cluster.write("Service/web", with_owner(CANARY, json!({"spec": {"selector": {"app": "web-primary"}}})));
    cluster.record_spec_hash("lastAppliedSpec").set_succeeded("Initialized");
}

fn create_canary_for(target: &str, target_spec: Value, spec: Value) -> SimulatedCluster {
    let mut cluster = SimulatedCluster::default();
    adopt_target(cluster.deploy(target, target_spec), target, spec);
    cluster.start_watching_after_idle()
}

fn create_canary(spec: Value) -> SimulatedCluster {
    create_canary_for(TARGET, json!({}), spec)
}

impl SimulatedCluster {
    fn target(&self) -> String {
        format!("{}/web", as_text(&self.get(CANARY)["spec"]["targetRef"]["kind"]))
    }

    fn write_tick_status(&mut self, status: Value) -> &mut Self {
        self.set_status(CANARY, merge_patch(status, json!({"lastTransitionTime": format_timestamp(self.now)})))
    }

    fn enter_phase(&mut self, phase: &str) -> &mut Self {
        let promoted = match phase {
            "Initialized" | "Succeeded" => "True",
            "Failed" => "False",
            _ => "Unknown",
        };
        let conditions = self.build_conditions(CANARY, ["Promoted", promoted, phase, ""]);
        self.write_tick_status(json!({"phase": phase, "conditions": conditions, "iterations": 0, "failedChecks": 0}))
    }

    fn record_spec_hash(&mut self, field: &str) -> &mut Self {
        self.set_status(CANARY, json!({field: get_image(&self.get(&self.target())["spec"]["template"])}))
    }

    fn set_target_parked(&mut self, parked: bool) -> &mut Self {
        let selector = json!({"flagger.app/scale-to-zero": parked.then_some("true")});
        match self.target().as_str() {
            AGENT => self.write(AGENT, json!({"spec": {"template": {"spec": {"nodeSelector": selector}}}})),
            target => self.scale_as("flagger", target, if parked { 0 } else { 3 }),
        }
    }

    fn start_run(&mut self) -> &mut Self {
        let hash = json!({"lastAppliedSpec": get_image(&self.get(&self.target())["spec"]["template"])});
        let conditions = self.build_conditions(CANARY, ["Promoted", "Unknown", "Progressing", ""]);
        self.set_target_parked(false).write_tick_status(merge_patch(
            hash,
            json!({"phase": "Progressing", "conditions": conditions, "iterations": 0, "canaryWeight": 0}),
        ))
    }

    /// The run starts at second 10.
    fn release_and_start_run(&mut self, tag: &str) -> &mut Self {
        self.release_tag(&self.target(), tag).wait(10).start_run()
    }

    /// Takes 30 s.
    fn run_analysis(&mut self) -> &mut Self {
        let weighted = self.get(CANARY)["spec"]["analysis"]["iterations"].is_null();
        for step in 1..=2 {
            self.wait(10).write_tick_status(if weighted {
                json!({"canaryWeight": 20 * step})
            } else {
                json!({"iterations": step})
            });
        }
        self.wait(10)
    }

    fn copy_to_primary(&mut self) -> &mut Self {
        let metadata =
            json!({"labels": {"app": "web-primary"}, "annotations": {"flagger-id": self.event_count().to_string()}});
        let spec = merge_patch(
            self.get(&self.target())["spec"].clone(),
            json!({"replicas": 3, "template": {"metadata": metadata}}),
        );
        self.write(&format!("{}-primary", self.target()), with_owner(CANARY, json!({"spec": spec})))
    }

    fn begin_promotion(&mut self) -> &mut Self {
        self.copy_to_primary().enter_phase("Promoting")
    }

    /// From second 40, the primary's new pods follow `behavior`.
    fn promote_with_behavior(&mut self, behavior: PodBehavior) -> &mut Self {
        self.release_and_start_run("v2").run_analysis().begin_promotion();
        let old: Vec<_> = self.list_objects("Pod").iter().map(|pod| name(pod).to_owned()).collect();
        self.set_pod_behavior("web-primary", behavior);
        for pod in old {
            self.set_pod_behavior(&pod, PodBehavior::ReadyAfter(0));
        }
        self
    }

    fn set_succeeded(&mut self, phase: &str) -> &mut Self {
        self.set_target_parked(true)
            .set_status(CANARY, json!({"canaryWeight": 0}))
            .record_spec_hash("lastPromotedSpec")
            .enter_phase(phase)
    }

    fn complete_promotion(&mut self) -> &mut Self {
        self.begin_promotion().wait(20).enter_phase("Finalising").wait(10).set_succeeded("Succeeded")
    }

    fn set_failed(&mut self) -> &mut Self {
        self.set_target_parked(true).set_status(CANARY, json!({"canaryWeight": 0})).enter_phase("Failed")
    }

    fn fail_checks(&mut self) -> &mut Self {
        for failed in 1..=2 {
            self.wait(10).emit_warning(CANARY, "Synced", "Halt web.shop advancement success rate 42.00% < 99%");
            self.write_tick_status(json!({"failedChecks": failed}));
        }
        self.wait(10).set_failed()
    }

    /// How Flagger 1.44 ends a failed promotion.
    fn fail_keeping_target(&mut self) -> &mut Self {
        self.set_status(CANARY, json!({"canaryWeight": 100})).enter_phase("Failed")
    }
}

mod legitimate {
    use super::*;

    #[test]
    fn adopting_a_deployment_and_releasing_several_times() {
        for (target, spec) in [(TARGET, json!({})), (TARGET, build_mesh_spec()), (AGENT, json!({}))] {
            let mut cluster = SimulatedCluster::with_workload(target, json!({}));
            adopt_target(&mut cluster, target, spec);
            for tag in ["v2", "v3", "v2"] {
                cluster.wait(60).release_and_start_run(tag).run_analysis().complete_promotion();
            }
            cluster.assert_no_findings();
        }
    }

    #[test]
    fn gates_that_stay_closed_for_hours() {
        let mut cluster = create_canary(json!({}));
        cluster
            .release_tag(TARGET, "v2")
            .wait(10)
            .enter_phase("Waiting")
            .wait(5 * HOUR)
            .start_run()
            .run_analysis()
            .enter_phase("WaitingPromotion");
        for tick in 0..200 {
            cluster.wait(10).write_tick_status(json!({"iterations": 1 + tick % 2}));
        }
        cluster.complete_promotion().assert_no_findings();
        let mut cluster = create_canary(merge_patch(
            build_mesh_spec(),
            json!({"analysis": {"webhooks": [{"type": "confirm-traffic-increase"}]}}),
        ));
        cluster.release_and_start_run("v2").wait(5 * HOUR).run_analysis().complete_promotion().assert_no_findings();
    }

    #[test]
    fn a_suspension_in_mid_run_or_with_a_change_waiting() {
        let suspend = |is_suspended| json!({"suspend": is_suspended});
        let mut cluster = create_canary(suspend(true));
        cluster.release_tag(TARGET, "v2").wait(HOUR).apply(CANARY, suspend(false)).wait(10).start_run().wait(10);
        cluster
            .apply(CANARY, suspend(true))
            .wait(HOUR)
            .apply(CANARY, suspend(false))
            .run_analysis()
            .complete_promotion()
            .assert_no_findings();
    }

    #[test]
    fn a_long_interval_with_replicas_in_the_manifest() {
        let mut cluster = create_canary(json!({"analysis": {"interval": "10m"}}));
        cluster
            .release_tag(TARGET, "v2")
            .scale(TARGET, 3)
            .wait(590)
            .start_run()
            .wait(600)
            .write_tick_status(json!({"iterations": 1}));
        cluster
            .wait(600)
            .begin_promotion()
            .wait(600)
            .enter_phase("Finalising")
            .wait(600)
            .set_succeeded("Succeeded")
            .assert_no_findings();
    }

    #[test]
    fn iterations_although_the_plan_has_weights() {
        for spec in [
            merge_patch(build_mesh_spec(), json!({"provider": null})),
            merge_patch(build_mesh_spec(), json!({"analysis": {"iterations": 20}})),
        ] {
            let mut cluster = create_canary(spec);
            cluster.release_and_start_run("v2");
            for iteration in 1..=20 {
                cluster.wait(10).write_tick_status(json!({"iterations": iteration}));
            }
            cluster.complete_promotion().assert_no_findings();
        }
    }

    #[test]
    fn traffic_that_returns_to_the_primary_in_steps() {
        let mut cluster =
            create_canary(merge_patch(build_mesh_spec(), json!({"analysis": {"stepWeightPromotion": 2}})));
        cluster.release_and_start_run("v2").run_analysis().begin_promotion();
        for step in (0..20).rev() {
            cluster.wait(10).write_tick_status(json!({"canaryWeight": 2 * step}));
        }
        cluster.enter_phase("Finalising").wait(10).set_succeeded("Succeeded").assert_no_findings();
    }

    #[test]
    fn a_failed_check_and_a_restarted_analysis() {
        let mut cluster = create_canary(json!({}));
        cluster
            .release_and_start_run("v2")
            .wait(10)
            .write_tick_status(json!({"failedChecks": 1}))
            .run_analysis()
            .release_and_start_run("v3")
            .run_analysis()
            .complete_promotion()
            .assert_no_findings();
    }

    #[test]
    fn a_change_during_promotion_is_queued() {
        let mut cluster = create_canary(json!({}));
        cluster
            .promote_with_behavior(PodBehavior::ReadyAfter(60))
            .wait(5)
            .release_tag(TARGET, "v3")
            .wait(185)
            .enter_phase("Finalising")
            .wait(10);
        cluster
            .set_target_parked(true)
            .enter_phase("Succeeded")
            .set_pod_behavior("v3", PodBehavior::ReadyAfter(2))
            .wait(10)
            .start_run()
            .run_analysis()
            .complete_promotion()
            .assert_no_findings();
    }

    #[test]
    fn a_rotated_secret_starts_a_run() {
        let mut cluster = create_canary(json!({}));
        let tracked = |digest| json!({"trackedConfigs": {"secret/token": digest}});
        cluster
            .release_and_start_run("v2")
            .set_status(CANARY, tracked("aa"))
            .run_analysis()
            .complete_promotion()
            .wait(600);
        cluster.set_status(CANARY, tracked("bb")).start_run().run_analysis().complete_promotion().assert_no_findings();
        assert_eq!(cluster.list_attempts("web").last().unwrap()["what"], "secret/token changed");
    }

    #[test]
    fn a_manual_rollback() {
        create_canary(json!({}))
            .release_and_start_run("v2")
            .wait(10)
            .emit_warning(CANARY, "Synced", "Rolling back web.shop manual webhook invoked")
            .set_failed()
            .assert_no_findings();
    }

    #[test]
    fn deleting_the_canary_with_revert_on_deletion_or_with_its_target() {
        create_canary(json!({}))
            .enter_phase("Terminating")
            .set_target_parked(false)
            .wait(10)
            .delete(CANARY)
            .assert_no_findings();
        create_canary(json!({})).delete(CANARY).wait(10).delete(TARGET).assert_no_findings();
    }

    #[test]
    fn a_release_moments_after_the_first_deploy() {
        let mut cluster = SimulatedCluster::default().start_watching();
        adopt_target(cluster.deploy(TARGET, json!({})), TARGET, json!({}));
        cluster.wait(2).release_and_start_run("v2").run_analysis().complete_promotion().assert_no_findings();
    }
}

mod faults {
    use super::*;

    #[test]
    fn a_rollback_is_one_finding_however_long_it_stays_failed() {
        let mut cluster = create_canary(build_mesh_spec());
        cluster.release_and_start_run("v2").fail_checks();
        for _ in 0..500 {
            cluster.wait(10).write_tick_status(json!({}));
        }
        assert_mentions(
            &cluster.assert_findings(&[("rollout-failed web analysis", 45)])[0]["cause"],
            "success rate 42.00% < 99%",
        );
    }

    #[test]
    fn a_failed_release_that_is_reverted_and_released_again_is_explained() {
        let mut cluster = create_canary(json!({}));
        cluster
            .release_and_start_run("v2")
            .fail_checks()
            .wait(60)
            .release_tag(TARGET, "v1")
            .wait(10)
            .record_spec_hash("lastAppliedSpec")
            .wait(300);
        cluster
            .release_and_start_run("v2")
            .run_analysis()
            .complete_promotion()
            .wait(300)
            .assert_findings(&[("rollout-failed web analysis", 45)]);
    }

    #[test]
    fn a_run_although_nothing_changed() {
        let mut cluster = create_canary(json!({}));
        cluster
            .start_run()
            .run_analysis()
            .complete_promotion()
            .wait(300)
            .assert_findings(&[("unexplained-rollout web unknown", 5)]);
        assert_eq!(cluster.list_attempts("web")[0]["what"], "nothing changed");
    }

    #[test]
    fn max_unavailable_hides_a_broken_target_from_the_deadline() {
        let mut cluster =
            create_canary_for(TARGET, json!({"strategy": {"rollingUpdate": {"maxUnavailable": 3}}}), json!({}));
        cluster.set_pod_behavior("v2", CRASHES).release_and_start_run("v2").wait(1500);
        cluster.assert_findings(&[("revision-failing web crash-loop", 70), ("stuck web crash-loop", 130)]);
    }

    #[test]
    fn a_broken_daemon_set_target() {
        let mut cluster = create_canary_for(AGENT, json!({}), json!({}));
        cluster.set_pod_behavior("v2", CRASHES).release_and_start_run("v2").wait(100).set_failed().wait(600);
        cluster.assert_findings(&[("revision-failing web crash-loop", 70), ("rollout-failed web crash-loop", 115)]);
    }

    #[test]
    fn a_failed_promotion_of_a_daemon_set() {
        let mut cluster = create_canary_for(AGENT, json!({}), json!({}));
        cluster
            .promote_with_behavior(PodBehavior::Unready)
            .set_pod_behavior("web-primary-2", PodBehavior::Unready)
            .wait(100)
            .set_failed()
            .wait(600);
        cluster.assert_findings(&[("failed-promotion web not-ready", 145), ("orphaned-replicas web not-ready", 260)]);
    }

    #[test]
    fn old_versions_hang_in_promoting() {
        create_canary(json!({}))
            .promote_with_behavior(PodBehavior::Unready)
            .wait(500)
            .assert_findings(&[("stuck web not-ready", 160)]);
    }

    #[test]
    fn a_hang_in_finalising() {
        create_canary(json!({}))
            .release_and_start_run("v2")
            .run_analysis()
            .begin_promotion()
            .wait(20)
            .enter_phase("Finalising")
            .wait(500)
            .assert_findings(&[("stuck web unknown", 180)]);
    }

    #[test]
    fn a_failed_promotion_without_a_mesh_routes_nothing_to_the_target() {
        let mut cluster = create_canary_for(TARGET, build_recreate_spec(), json!({}));
        cluster.promote_with_behavior(PodBehavior::Unready).wait(100).fail_keeping_target().wait(400);
        cluster.assert_findings(&[
            ("not-serving web not-ready", 130),
            ("failed-promotion web not-ready", 145),
            ("orphaned-replicas web not-ready", 260),
        ]);
    }

    #[test]
    fn a_failed_promotion_with_a_mesh_leaves_users_on_the_target() {
        for spec in [build_mesh_spec(), json!({"provider": "istio"})] {
            create_canary(spec)
                .promote_with_behavior(PodBehavior::Unready)
                .wait(100)
                .fail_keeping_target()
                .wait(400)
                .assert_findings(&[
                    ("failed-promotion web not-ready", 145),
                    ("failed-revision-live web left-behind", 170),
                    ("orphaned-replicas web not-ready", 260),
                ]);
        }
    }

    #[test]
    fn a_release_that_fails_on_target_and_primary_is_one_finding() {
        let mut cluster = create_canary(json!({"progressDeadlineSeconds": 600}));
        cluster.release_and_start_run("v2").run_analysis().begin_promotion().set_pod_behavior("v2", CRASHES).wait(400);
        cluster.assert_findings(&[("revision-failing web crash-loop", 100)]);
    }

    #[test]
    fn skip_analysis_hides_a_broken_primary() {
        let mut cluster = create_canary(json!({"skipAnalysis": true}));
        cluster
            .release_and_start_run("v2")
            .wait(10)
            .copy_to_primary()
            .set_succeeded("Succeeded")
            .set_pod_behavior("v2", CRASHES)
            .wait(500);
        cluster.assert_findings(&[("revision-failing web crash-loop", 80), ("status-mismatch web crash-loop", 140)]);
    }

    #[test]
    fn a_fix_pushed_while_the_primary_is_unready() {
        let mut cluster = create_canary(json!({}));
        cluster.set_pod_behavior("web-primary", CRASHES).wait(100).release_tag(TARGET, "v2").wait(1000);
        cluster.assert_findings(&[("request-ignored web crash-loop", 160), ("blocked-by-old-pod web crash-loop", 220)]);
    }

    #[test]
    fn a_fix_pushed_after_a_failed_promotion() {
        let mut cluster = create_canary(json!({}));
        cluster
            .promote_with_behavior(PodBehavior::Unready)
            .wait(100)
            .set_failed()
            .wait(160)
            .release_tag(TARGET, "v3")
            .wait(10);
        cluster.record_spec_hash("lastAppliedSpec").wait(200).assert_findings(&[
            ("failed-promotion web not-ready", 145),
            ("orphaned-replicas web not-ready", 260),
            ("rollout-failed web not-ready", 315),
        ]);
        let advice = &cluster.list_findings()[0]["next_step"];
        assert_mentions(advice, "rollout undo deployment/web-primary");
        assert_mentions(advice, "rollout restart deployment/web ");
    }

    #[test]
    fn a_target_that_something_scales_up_again() {
        create_canary(json!({}))
            .scale(TARGET, 2)
            .wait(600)
            .assert_findings(&[("orphaned-replicas web left-behind", 120)]);
    }

    #[test]
    fn a_canary_that_is_never_picked_up() {
        let mut cluster = SimulatedCluster::with_workload(TARGET, json!({}));
        cluster
            .apply(CANARY, json!({"targetRef": build_reference(TARGET)}))
            .wait(1500)
            .assert_findings(&[("request-ignored web unknown", 120)]);
    }

    #[test]
    fn a_primary_that_is_deleted_after_a_release() {
        let mut cluster = create_canary(json!({}));
        cluster
            .release_and_start_run("v2")
            .run_analysis()
            .complete_promotion()
            .wait(30)
            .delete("Deployment/web-primary")
            .wait(300);
        cluster.assert_findings(&[("not-serving web unknown", 160)]);
    }
}
