//! Two replicas produce one firing and one resolved notification, even if one is killed or partitioned.

use crate::{
    monitoring::*,
    relay::Relay,
    support::{cluster::Cluster, daemon::Daemon, objects::TestDeployment, *},
};
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Partition,
}

/// One replica has `fault` from before `fault_step` until before `recovery_step`. Steps: 0 break, 1 fix, 2 wait.
fn run_incident(namespace: &str, fault: Fault, (fault_step, recovery_step): (usize, usize)) {
    let (cluster, routes) = (&Cluster::shared(), [Alertmanager::started(), Alertmanager::started()]);
    cluster.create_namespace(namespace);
    let mut app = TestDeployment::deploy(cluster, namespace, "web");
    let [mut faulty, healthy] = [0, 1].map(|replica| {
        Daemon::for_cluster(
            cluster,
            "admin",
            &["-n", namespace, "--alertmanager", &routes[0].url(), "--replica", &replica.to_string()],
        )
    });
    let (relay, healthy) = (Relay::start(cluster, "admin", &mut faulty), healthy.into_started());
    faulty.start();
    let prometheus = Prometheus::start_scraping(&[&faulty.metrics_address, &healthy.metrics_address], Some(&routes[1]));
    for (step, expected_statuses) in
        [&["firing"][..], &["firing", "resolved"], &["firing", "resolved"]].into_iter().enumerate()
    {
        match fault {
            Fault::Kill if step == fault_step => faulty.kill(),
            Fault::Kill if step == recovery_step => faulty.start(),
            Fault::Partition if step == fault_step || step == recovery_step => {
                relay.set_partitioned(step == fault_step)
            }
            _ => {}
        }
        match step {
            0 => app.release_missing_image(),
            1 => app.complete_rollout(),
            // Long enough for the replica's watches to recover and for all alerts to be resent.
            _ => std::thread::sleep(Duration::from_secs(35)),
        }
        wait_until("the notifications", || {
            routes.iter().all(|route| route.get_notification_statuses().len() >= expected_statuses.len())
        });
        routes.iter().for_each(|route| {
            assert_eq!(
                route.get_notification_statuses(),
                expected_statuses,
                "{fault:?} from {fault_step} to {recovery_step}"
            )
        });
    }
    let docs = std::fs::read_to_string(get_repository_root().join("docs/metrics.md")).unwrap();
    let releases_query =
        docs.lines().find_map(|line| line.strip_prefix("| Releases | `")?.strip_suffix("` |")).unwrap();
    let release_count = healthy.run_query(&["releases", "-o", "json"]).parse_json_array().len();
    assert!(
        prometheus.has_results(&format!("{releases_query} == {release_count}")),
        "{}",
        prometheus.query(releases_query)
    );
}

#[test]
fn a_replica_that_is_partitioned_while_the_workload_is_fixed_does_not_page_again() {
    run_incident("cut-off", Fault::Partition, (1, 2));
}

#[test]
fn a_replica_that_is_killed_during_an_incident_does_not_page_again() {
    run_incident("struck-down", Fault::Kill, (1, 2));
}

#[test]
#[ignore = "long"]
fn long_either_fault_at_any_point_makes_one_page_and_one_resolve() {
    std::thread::scope(|scope| {
        for (fault_index, fault) in [Fault::Kill, Fault::Partition].into_iter().enumerate() {
            for (fault_step, recovery_step) in [(0, 1), (0, 2), (0, 3), (1, 3), (2, 3)] {
                scope.spawn(move || {
                    run_incident(
                        &format!("pair-{fault_index}-{fault_step}-{recovery_step}"),
                        fault,
                        (fault_step, recovery_step),
                    )
                });
            }
        }
    });
}
