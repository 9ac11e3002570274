//! KubeBlocks InstanceSets. Images change in place; a restart annotation makes new pods.

use crate::{kubelet::*, simulated_cluster::*};
use serde_json::{Value, json};

const DB: &str = "InstanceSet/db";

fn create_database(spec: Value) -> SimulatedCluster {
    SimulatedCluster::with_workload(DB, spec)
}

fn build_restart_patch(tag: &str) -> Value {
    let annotations = (tag != "v1").then(|| json!({"kubeblocks.io/restart": tag}));
    json!({"template": merge_patch(build_template("db", tag), json!({"metadata": {"annotations": annotations}}))})
}

/// Restores the original pod template.
fn revert_template(cluster: &mut SimulatedCluster) -> &mut SimulatedCluster {
    cluster
        .apply(DB, json!({"template": {"metadata": {"annotations": null}, "spec": build_template("db", "v1")["spec"]}}))
}

fn create_database_with_roles(pods: &[&str]) -> SimulatedCluster {
    let mut cluster = create_database(json!({"roles": [{"name": "primary"}]}));
    for pod in pods {
        cluster.write(&format!("Pod/{pod}"), json!({"metadata": {"labels": {"kubeblocks.io/role": "secondary"}}}));
    }
    cluster
}

mod legitimate {
    use super::*;

    #[test]
    fn a_pause() {
        create_database(json!({"paused": true}))
            .release_tag(DB, "v2")
            .wait(HOUR)
            .apply(DB, json!({"paused": false}))
            .assert_no_findings();
    }

    #[test]
    fn stopping_and_slowly_starting_after_an_update() {
        for (stop, start) in
            [(json!({"stop": true}), json!({"stop": false})), (json!({"replicas": 0}), json!({"replicas": 3}))]
        {
            let mut cluster = create_database(json!({}));
            cluster
                .release_tag(DB, "v2")
                .wait(60)
                .apply(DB, stop)
                .wait(300)
                .set_pod_behavior("v2", PodBehavior::ReadyAfter(200))
                .apply(DB, start)
                .assert_no_findings();
        }
    }

    #[test]
    fn old_pods_that_the_strategy_keeps() {
        for strategy in [json!({"type": "OnDelete"}), json!({"rollingUpdate": {"replicas": 1}})] {
            create_database(json!({"instanceUpdateStrategy": strategy}))
                .apply(DB, build_restart_patch("v2"))
                .wait(2 * DAY)
                .assert_no_findings();
        }
    }

    #[test]
    fn a_gap_in_the_ordinals() {
        create_database(json!({}))
            .apply(DB, json!({"offlineInstances": ["db-1"]}))
            .wait(60)
            .apply(DB, build_restart_patch("v2"))
            .assert_no_findings();
    }

    #[test]
    fn a_long_start_up_in_place_or_in_a_new_pod() {
        for replicas in [1, 3] {
            let mut cluster = create_database(json!({"replicas": replicas}));
            cluster
                .set_pod_behavior("v2", PodBehavior::ReadyAfter(400))
                .set_pod_behavior("v3", PodBehavior::ReadyAfter(400));
            cluster
                .release_tag(DB, "v2")
                .wait(1300)
                .apply(DB, build_restart_patch("v3"))
                .wait(1300)
                .assert_no_findings();
        }
    }

    #[test]
    fn restarts_from_several_updates_in_place() {
        create_database(json!({}))
            .release_tag(DB, "v2")
            .wait(120)
            .release_tag(DB, "v3")
            .wait(120)
            .release_tag(DB, "v2")
            .assert_no_findings();
    }

    #[test]
    fn a_long_restore() {
        let mut cluster = SimulatedCluster::default().start_watching();
        cluster.set_pod_behavior("db-0", PodBehavior::ReadyAfter(HOUR)).deploy(DB, json!({}));
        cluster
            .set_status(DB, json!({"conditions": cluster.build_conditions(DB, ["Restore", "Unknown", "", ""])}))
            .wait(HOUR)
            .assert_no_findings();
    }

    #[test]
    fn a_pending_pod_is_replaced_by_the_revert() {
        let mut cluster = create_database(json!({}));
        revert_template(
            cluster
                .set_pod_behavior("v2", PodBehavior::Unscheduled("Unschedulable", "no match"))
                .apply(DB, build_restart_patch("v2"))
                .wait(200),
        )
        .assert_no_findings();
    }
}

mod faults {
    use super::*;

    #[test]
    fn the_new_pod_blocks_the_revert() {
        let mut cluster = create_database(json!({}));
        revert_template(cluster.set_pod_behavior("v2", CRASHES).apply(DB, build_restart_patch("v2")).wait(200))
            .wait(1500);
        cluster.assert_findings(&[("revision-failing db crash-loop", 60), ("blocked-by-old-pod db crash-loop", 320)]);
    }

    #[test]
    fn a_bad_image_in_place_and_its_revert() {
        let mut cluster = create_database(json!({}));
        revert_template(cluster.set_pod_behavior("v2", IMAGE_NOT_FOUND).release_tag(DB, "v2").wait(800)).wait(1500);
        cluster.assert_findings(&[
            ("revision-failing db image-pull", 60),
            ("stuck db image-pull", 630),
            ("blocked-by-old-pod db image-pull", 920),
        ]);
    }

    #[test]
    fn a_crash_loop_in_place() {
        create_database(json!({}))
            .set_pod_behavior("v2", CRASHES)
            .release_tag(DB, "v2")
            .wait(500)
            .assert_findings(&[("revision-failing db crash-loop", 60)]);
    }

    #[test]
    fn an_old_pod_without_a_role() {
        let findings = create_database_with_roles(&["db-0", "db-1"])
            .release_tag(DB, "v2")
            .wait(1500)
            .assert_findings(&[("blocked-by-old-pod db not-ready", 120)]);
        assert_mentions(&findings[0]["cause"], "db-2 is ready, but has no label kubeblocks.io/role");
    }

    #[test]
    fn a_new_pod_that_never_gets_a_role() {
        let findings = create_database_with_roles(&["db-0", "db-1", "db-2"])
            .apply(DB, build_restart_patch("v2"))
            .wait(1500)
            .assert_findings(&[("stuck db not-ready", 633)]);
        assert_mentions(&findings[0]["cause"], "db-2 is ready, but has no label kubeblocks.io/role");
    }

    #[test]
    fn a_set_without_the_api_version_annotation() {
        let mut cluster = SimulatedCluster::default().start_watching();
        cluster.ignored.insert(DB.into());
        let findings =
            cluster.deploy(DB, json!({})).wait(1500).assert_findings(&[("request-ignored db invalid-spec", 60)]);
        assert_mentions(&findings[0]["cause"], "kubeblocks.io/crd-api-version");
    }

    #[test]
    fn a_pod_with_too_little_memory_blocks_the_revert_of_its_resources() {
        // A resource change alters neither the hash nor the image, so only `updatedReplicas` shows it.
        let mut cluster = create_database(json!({}));
        let resize = |cluster: &mut SimulatedCluster, memory: &str, updated: i64| {
            let container = json!({"name": "app", "image": "shop/app:v1", "resources": {"limits": {"memory": memory}}});
            cluster.apply(DB, json!({"template": {"spec": {"containers": [container]}}}));
            let observed = cluster.get(DB)["metadata"]["generation"].clone();
            cluster
                .set_status(DB, json!({"observedGeneration": observed, "updatedReplicas": updated, "readyReplicas": 2}))
                .wait(200);
        };
        cluster.set_pod_behavior("db-2", PodBehavior::Crashes(0, "OOMKilled", 137)).ignored.insert(DB.into());
        resize(&mut cluster, "1Mi", 1);
        resize(&mut cluster, "1Gi", 2);
        cluster
            .wait(1000)
            .assert_findings(&[("revision-failing db oom-killed", 60), ("blocked-by-old-pod db oom-killed", 320)]);
    }

    #[test]
    fn a_scale_that_is_observed_but_not_carried_out() {
        let mut cluster = create_database(json!({}));
        cluster.ignored.insert(DB.into());
        cluster
            .scale(DB, 5)
            .set_status(DB, json!({"observedGeneration": 2}))
            .wait(600)
            .assert_findings(&[("request-ignored db unknown", 60)]);
    }
}
