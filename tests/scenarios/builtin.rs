//! Deployments, StatefulSets and DaemonSets, and behavior common to all workloads.

use crate::{kubelet::*, simulated_cluster::*, support::summarize_findings};
use serde_json::{Value, json};

pub const WEB: &str = "Deployment/web";
pub const DB: &str = "StatefulSet/db";
const AGENT: &str = "DaemonSet/agent";

fn create_default_cluster(id: &str) -> SimulatedCluster {
    SimulatedCluster::with_workload(id, json!({}))
}

pub fn build_recreate_spec() -> Value {
    json!({"strategy": {"type": "Recreate"}})
}

mod legitimate {
    use super::*;

    #[test]
    fn a_first_deploy_and_an_update_with_slow_starters() {
        for id in [WEB, DB, AGENT] {
            let mut cluster = SimulatedCluster::default().start_watching();
            cluster.set_pod_behavior("app", PodBehavior::ReadyAfter(500)).deploy(id, json!({})).wait(1600);
            cluster.release_tag(id, "v2").wait(1600).assert_no_findings();
        }
    }

    #[test]
    fn a_long_min_ready_seconds() {
        for (id, seconds) in [(WEB, 400), (DB, 900), (AGENT, 900)] {
            SimulatedCluster::with_workload(id, json!({"minReadySeconds": seconds}))
                .release_tag(id, "v2")
                .wait(3 * seconds)
                .assert_no_findings();
        }
    }

    #[test]
    fn planned_downtime() {
        for (id, spec) in [(WEB, build_recreate_spec()), (DB, json!({"replicas": 1})), (AGENT, json!({"replicas": 1}))]
        {
            SimulatedCluster::with_workload(id, spec)
                .set_pod_behavior("v2", PodBehavior::ReadyAfter(400))
                .release_tag(id, "v2")
                .assert_no_findings();
        }
    }

    #[test]
    fn an_autoscaler_that_scales_continuously() {
        let mut cluster = create_default_cluster(WEB);
        cluster.release_tag(WEB, "v2");
        for replicas in [6, 2].repeat(12) {
            cluster.scale_as("kube-controller-manager", WEB, replicas).wait(15);
        }
        cluster.assert_no_findings();
    }

    #[test]
    fn keda_to_zero_and_slowly_back() {
        let mut cluster = create_default_cluster(WEB);
        cluster.release_tag(WEB, "v2").wait(30);
        for _ in 0..8 {
            cluster.scale_as("keda", WEB, 0).wait(20).scale_as("keda", WEB, 1).wait(10);
            cluster.scale_as("kube-controller-manager", WEB, 2).wait(10);
        }
        cluster
            .scale_as("keda", WEB, 0)
            .wait(200)
            .set_pod_behavior("v2", PodBehavior::ReadyAfter(200))
            .scale_as("keda", WEB, 1)
            .assert_no_findings();
    }

    #[test]
    fn a_drain_of_every_node_after_an_update() {
        for (id, pods) in [(WEB, "web"), (DB, "db")] {
            let mut cluster = SimulatedCluster::with_workload(id, json!({"replicas": 12}));
            cluster.release_tag(id, "v2").wait(100);
            for _ in 0..15 {
                cluster.evict_pod(pods).wait(10);
            }
            cluster.assert_no_findings();
        }
    }

    #[test]
    fn an_evicted_pod_that_lingers() {
        let mut cluster = create_default_cluster(WEB);
        let pod = cluster.release_tag(WEB, "v2").wait(30).list_objects("Pod").remove(0);
        cluster.set_pod_behavior(name(&pod), PodBehavior::Evicted).wait(30).release_tag(WEB, "v3").assert_no_findings();
    }

    #[test]
    fn a_pause_before_and_during_an_update() {
        let mut cluster = create_default_cluster(WEB);
        let pause = |paused| json!({"paused": paused});
        cluster
            .apply(WEB, pause(true))
            .wait(2 * DAY)
            .release_tag(WEB, "v2")
            .wait(HOUR)
            .apply(WEB, pause(false))
            .wait(3);
        cluster.apply(WEB, pause(true)).wait(HOUR).apply(WEB, pause(false)).assert_no_findings();
    }

    #[test]
    fn old_pods_that_the_strategy_keeps() {
        let (partition, on_delete) = (json!({"rollingUpdate": {"partition": 2}}), json!({"type": "OnDelete"}));
        for (id, strategy) in [(DB, &partition), (DB, &on_delete), (AGENT, &on_delete)] {
            let mut cluster = SimulatedCluster::with_workload(id, json!({"updateStrategy": strategy}));
            cluster
                .release_tag(id, "v2")
                .wait(2 * DAY)
                .evict_pod("-2")
                .wait(HOUR)
                .apply(id, json!({"updateStrategy": null}))
                .assert_no_findings();
        }
    }

    #[test]
    fn a_daemon_set_with_no_nodes() {
        SimulatedCluster::with_workload(AGENT, json!({"replicas": 0})).release_tag(AGENT, "v2").assert_no_findings();
    }

    #[test]
    fn a_quick_undo_of_a_bad_release() {
        for id in [WEB, AGENT] {
            create_default_cluster(id)
                .set_pod_behavior("v2", CRASHES)
                .release_tag(id, "v2")
                .wait(40)
                .release_tag(id, "v1")
                .assert_no_findings();
        }
    }

    #[test]
    fn failures_long_after_any_rollout() {
        for id in [WEB, DB, AGENT] {
            create_default_cluster(id)
                .release_tag(id, "v2")
                .wait(HOUR)
                .set_pod_behavior("v2", CRASHES)
                .assert_no_findings();
        }
    }

    #[test]
    fn deleting_an_application_in_mid_update() {
        for id in [WEB, DB, AGENT] {
            create_default_cluster(id)
                .set_pod_behavior("v2", PodBehavior::Unready)
                .release_tag(id, "v2")
                .wait(30)
                .delete(id)
                .assert_no_findings();
        }
    }
}

mod faults {
    use super::*;

    #[test]
    fn a_pod_that_keeps_clearing_the_verdict_opens_each_finding_once() {
        let mut cluster =
            SimulatedCluster::with_workload(WEB, json!({"progressDeadlineSeconds": 90, "minReadySeconds": 30}));
        let findings = cluster
            .set_pod_behavior("v2", PodBehavior::Crashes(5, "Error", 1))
            .release_tag(WEB, "v2")
            .wait(1500)
            .list_findings();
        let kinds = ["flapping", "revision-failing", "rollout-failed", "stuck"];
        assert_eq!(summarize_findings(&findings), kinds.map(|kind| format!("{kind} web crash-loop")));
    }

    #[test]
    fn a_deadline_is_one_finding_although_the_failed_pods_stay() {
        create_default_cluster(WEB)
            .set_pod_behavior("v2", PodBehavior::Unready)
            .release_tag(WEB, "v2")
            .wait(1500)
            .assert_findings(&[("rollout-failed web not-ready", 605)]);
    }

    #[test]
    fn a_stateful_set_whose_new_pod_is_never_ready() {
        create_default_cluster(DB)
            .set_pod_behavior("v2", PodBehavior::Unready)
            .release_tag(DB, "v2")
            .wait(1500)
            .assert_findings(&[("stuck db not-ready", 630)]);
    }

    #[test]
    fn a_fix_never_reaches_the_broken_stateful_pod() {
        let mut cluster = create_default_cluster(DB);
        cluster.set_pod_behavior("v2", CRASHES).release_tag(DB, "v2").wait(200).release_tag(DB, "v3").wait(1500);
        let findings = cluster
            .assert_findings(&[("revision-failing db crash-loop", 60), ("blocked-by-old-pod db crash-loop", 320)]);
        assert_mentions(&findings[1]["next_step"], "delete pod db-2");
    }

    #[test]
    fn a_dead_node_halts_a_daemon_set() {
        let mut cluster = create_default_cluster(AGENT);
        cluster.set_pod_behavior("agent-1", PodBehavior::NodeLost).wait(100).release_tag(AGENT, "v2").wait(1500);
        cluster.assert_findings(&[("blocked-by-old-pod agent terminating", 250)]);
    }

    #[test]
    fn recreate_waits_for_a_pod_that_never_terminates() {
        let mut cluster = SimulatedCluster::with_workload(WEB, build_recreate_spec());
        let pod = cluster.list_objects("Pod").remove(0);
        cluster.set_pod_behavior(name(&pod), PodBehavior::NodeLost).release_tag(WEB, "v2").wait(1500);
        cluster.assert_findings(&[
            ("blocked-by-old-pod web terminating", 150),
            ("not-serving web terminating", 600),
            ("rollout-failed web terminating", 605),
        ]);
    }

    #[test]
    fn planned_downtime_counts_once_the_pods_fail() {
        for (id, spec, name) in [(WEB, build_recreate_spec(), "web"), (DB, json!({"replicas": 1}), "db")] {
            let mut cluster = SimulatedCluster::with_workload(id, spec);
            cluster.set_pod_behavior("v2", CRASHES).release_tag(id, "v2").wait(500);
            cluster.assert_findings(&[
                (&format!("not-serving {name} crash-loop"), 60),
                (&format!("revision-failing {name} crash-loop"), 60),
            ]);
        }
    }

    #[test]
    fn a_service_that_no_longer_selects_the_new_pods() {
        let mut cluster = create_default_cluster(WEB);
        cluster.set_service("web", json!({"tier": "front"}));
        let label = |tier| json!({"template": {"metadata": {"labels": {"tier": tier}}}});
        cluster.apply(WEB, label("front")).wait(100).apply(WEB, label("back")).wait(300);
        assert_mentions(
            &cluster.assert_findings(&[("not-serving web config-error", 166)])[0]["cause"],
            "Service web selects none",
        );
    }

    #[test]
    fn three_ignored_workloads_are_one_finding() {
        let (mut cluster, ids) = (SimulatedCluster::default(), ["Deployment/a", "StatefulSet/b", "DaemonSet/c"]);
        for id in ids {
            cluster.deploy(id, json!({}));
        }
        let mut cluster = cluster.start_watching_after_idle();
        for id in ids {
            cluster.ignored.insert(id.into());
            cluster.release_tag(id, "v2").wait(5);
        }
        cluster.wait(1000).ignored.clear();
        assert!(cluster.wait(300).assert_findings(&[("controller-down - unknown", 70)])[0]["resolved_at"].is_string());
    }

    #[test]
    fn a_status_that_is_stale_relative_to_its_pods() {
        let mut cluster = create_default_cluster(WEB);
        cluster.ignored.insert(WEB.into());
        cluster
            .set_pod_behavior("v1", PodBehavior::Unready)
            .wait(600)
            .assert_findings(&[("status-mismatch web not-ready", 120)]);
    }

    #[test]
    fn two_writers_compete_over_the_replica_count() {
        let mut cluster = create_default_cluster(WEB);
        for _ in 0..20 {
            cluster.scale_as("kube-controller-manager", WEB, 5).wait(20).scale_as("argocd-controller", WEB, 3).wait(20);
        }
        let findings = cluster.assert_findings(&[("churn web competing-writers", 200)]);
        assert_mentions(&findings[0]["cause"], "argocd-controller wants 3, kube-controller-manager wants 5");
    }

    #[test]
    fn one_pod_is_recreated_over_and_over() {
        let mut cluster = create_default_cluster(DB);
        for _ in 0..30 {
            cluster.evict_pod("db-1").wait(20);
        }
        cluster.assert_findings(&[("churn db unknown", 180)]);
    }

    #[test]
    fn a_pod_is_rewritten_in_a_loop() {
        let mut cluster = create_default_cluster(DB);
        for write in 0..400 {
            cluster.annotate("Pod/db-0", "turn", write.to_string()).wait(write % 2);
        }
        cluster.assert_findings(&[("churn db unknown", 30)]);
    }

    #[test]
    fn a_forgotten_pause() {
        let mut cluster = create_default_cluster(WEB);
        cluster.release_tag(WEB, "v2").wait(1).apply(WEB, json!({"paused": true})).wait(2 * DAY);
        assert_mentions(&cluster.assert_findings(&[("long-hold web gate", DAY)])[0]["next_step"], "rollout resume");
    }

    #[test]
    fn a_controller_with_no_ready_pod_is_one_finding_for_its_workloads() {
        let mut cluster = SimulatedCluster::default();
        let controller = json!({"spec": {"containers": [{"name": "app", "image": "apecloud/kubeblocks:1.0.2"}]}});
        cluster.deploy("Deployment/operator", json!({"template": controller})).deploy("InstanceSet/db", json!({}));
        let mut cluster = cluster.start_watching_after_idle();
        cluster.scale("Deployment/operator", 0).ignored.insert("InstanceSet/db".into());
        cluster
            .release_tag("InstanceSet/db", "v2")
            .wait(1500)
            .assert_findings(&[("controller-down - config-error", 60)]);
    }
}

#[test]
fn workloads_that_were_broken_before_the_first_start_are_preexisting() {
    let mut cluster = SimulatedCluster::default();
    let ids: Vec<_> = (0..40).map(|index| format!("{}/app{index}", ["Deployment", "StatefulSet"][index % 2])).collect();
    for id in &ids {
        cluster.deploy(id, json!({"replicas": 2}));
    }
    cluster.wait(60).set_pod_behavior("v2", IMAGE_NOT_FOUND);
    for id in &ids {
        cluster.release_tag(id, "v2");
    }
    let findings = cluster.start_watching_after_idle().wait(900).list_findings();
    let names: std::collections::BTreeSet<_> =
        findings.iter().map(|finding| as_text(&finding["workload"]["name"])).collect();
    assert_eq!(names.len(), 40 + 1, "each workload, and their mass failure");
    assert!(findings.iter().all(|finding| finding["preexisting"] == true), "{findings:?}");
}

#[test]
fn attempts_say_what_started_them() {
    let mut cluster = create_default_cluster(WEB);
    let restart = |at: Value| json!({"template": {"metadata": {"annotations": at}}});
    cluster.release_tag(WEB, "v2").wait(60).release_tag(WEB, "v1").wait(60);
    cluster.apply(WEB, restart(json!({"kubectl.kubernetes.io/restartedAt": "now"}))).wait(60);
    let causes: Vec<_> =
        cluster.list_attempts("web").iter().map(|attempt| as_text(&attempt["what"]).to_owned()).collect();
    assert_eq!(causes, ["image app: shop/app:v1 → shop/app:v2", "rollback to revision 1", "restart"]);
}

mod annotations {
    use super::*;

    fn create_stuck_cluster(key: &str, value: &str) -> SimulatedCluster {
        let mut cluster = create_default_cluster(DB);
        cluster.annotate(DB, key, value).set_pod_behavior("v2", PodBehavior::Unready).release_tag(DB, "v2").wait(HOUR);
        cluster
    }

    #[test]
    fn set_a_deadline() {
        create_stuck_cluster("rollout-audit/stuck.deadline", "20m").assert_findings(&[("stuck db not-ready", 1230)]);
        create_stuck_cluster("rollout-audit/stuck.deadline", "soon").assert_findings(&[("stuck db not-ready", 630)]);
    }

    #[test]
    fn switch_a_kind_off() {
        create_stuck_cluster("rollout-audit/stuck.enabled", "false").assert_no_findings();
    }

    #[test]
    fn mute_without_hiding() {
        let findings = create_stuck_cluster("rollout-audit/mute-until", "2030-01-01T00:00:00Z")
            .assert_findings(&[("stuck db not-ready", 630)]);
        assert_mentions(&findings[0]["muted_until"], "2030-01-01");
    }

    #[test]
    fn gitops_metadata_advises_a_revert_in_git() {
        for metadata in [
            json!({"annotations": {"argocd.argoproj.io/tracking-id": "store:apps/Deployment:shop/web"}}),
            json!({"labels": {"kustomize.toolkit.fluxcd.io/name": "store"}}),
            json!({"labels": {"helm.toolkit.fluxcd.io/name": "store"}}),
        ] {
            let mut cluster = create_default_cluster(WEB);
            cluster
                .write(WEB, json!({"metadata": metadata}))
                .set_pod_behavior("v2", IMAGE_NOT_FOUND)
                .release_tag(WEB, "v2")
                .wait(100);
            let next_step = &cluster.assert_findings(&[("revision-failing web image-pull", 60)])[0]["next_step"];
            ["in Git", "store"].iter().for_each(|fragment| assert_mentions(next_step, fragment));
            assert!(!as_text(next_step).contains("rollout undo"));
        }
    }
}
