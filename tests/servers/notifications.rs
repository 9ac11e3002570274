//! The Slack and PagerDuty payloads, and the number of notifications that a registry outage causes.

use crate::{
    monitoring::*,
    support::{cluster::Cluster, daemon::Daemon, objects::TestDeployment, *},
};
use serde_json::Value;

/// Starts a daemon that alerts both directly and through Prometheus rules, with one Alertmanager for each route.
fn start_both_routes(cluster: &Cluster, namespace: &str) -> (Daemon, [Alertmanager; 2], Prometheus) {
    let routes = [Alertmanager::started(), Alertmanager::started()];
    let links = [
        "--dashboard-url",
        "https://grafana.example/d/x?var-workload={workload}",
        "--runbook-url",
        "https://docs.example/findings.md",
    ];
    let args = ["-n", namespace, "--cluster-name", "eu <!channel>", "--alertmanager", &routes[0].url()];
    let daemon = Daemon::for_cluster(cluster, "admin", &[&args[..], &links].concat()).into_started();
    let prometheus = Prometheus::start_scraping(&[&daemon.metrics_address], Some(&routes[1]));
    (daemon, routes, prometheus)
}

#[test]
fn slack_and_pagerduty_payloads_include_the_next_step_on_both_routes() {
    let cluster = &Cluster::shared();
    cluster.create_namespace("pages");
    let mut app = TestDeployment::deploy(cluster, "pages", "web");
    let (_daemon, routes, _prometheus) = start_both_routes(cluster, "pages");
    let wait_for_notifications = |count| {
        wait_until("the notifications", || {
            routes.iter().all(|route| {
                ["slack", "pagerduty"].iter().all(|receiver| route.get_notifications_for(receiver).len() == count)
            })
        })
    };
    let uid =
        run(cluster.build_kubectl_command().args("get deployment web -n pages -o jsonpath={.metadata.uid}".split(' ')))
            .assert_success();
    app.release_missing_image();
    wait_for_notifications(1);
    cluster.delete(&app.deployment);
    wait_for_notifications(2);
    for (name, route) in ["direct", "rules"].iter().zip(&routes) {
        let mut payloads =
            Value::from([route.get_notifications_for("slack"), route.get_notifications_for("pagerduty")].concat());
        for index in 0..2 {
            // These URLs contain the hostname and a port, which vary between runs.
            (payloads[index]["attachments"][0]["title_link"], payloads[index + 2]["client_url"]) =
                (Value::Null, Value::Null);
        }
        insta::assert_snapshot!(*name, serde_json::to_string_pretty(&payloads).unwrap().replace(&uid, "UID"));
    }
}

fn assert_registry_outage_notifies_once(namespace: &str, workload_count: usize, finding_delay: &str) {
    let cluster = &Cluster::shared();
    cluster.create_namespace(namespace);
    let mut apps: Vec<_> =
        (0..workload_count).map(|index| TestDeployment::deploy(cluster, namespace, &format!("app-{index}"))).collect();
    let (mut daemon, routes, _prometheus) = start_both_routes(cluster, namespace);
    daemon.stop();
    std::fs::write(
        daemon.dir.path().join("config.yaml"),
        format!("findings: {{revision-failing: {{after: {finding_delay}}}}}"),
    )
    .unwrap();
    daemon.start();
    apps.iter_mut().for_each(TestDeployment::release_missing_image);
    wait_until("every finding", || daemon.get_findings().len() > workload_count);
    let summarize_notifications = |route: &Alertmanager| {
        Vec::from_iter(route.notifications().iter().map(|notification| {
            format!("{} {}", notification["status"], notification["commonLabels"]["finding"]).replace('"', "")
        }))
    };
    wait_until("the notification", || routes.iter().all(|route| !summarize_notifications(route).is_empty()));
    // Neither a restart nor the follow-up findings may cause another notification.
    daemon.stop();
    daemon.start();
    apps.iter_mut().for_each(|app| app.write_status("ProgressDeadlineExceeded", 1));
    wait_until("the follow-up findings", || daemon.get_findings().len() > 2 * workload_count);
    std::thread::sleep(std::time::Duration::from_secs(8));
    routes.iter().for_each(|route| assert_eq!(summarize_notifications(route), ["firing mass-failure"]));
    println!("{}", routes[0].get_notifications_for("slack")[0]["attachments"][0]["text"].as_str().unwrap());
}

#[test]
fn a_registry_outage_is_one_notification_by_either_route() {
    assert_registry_outage_notifies_once("registry", 20, "10s");
}

#[test]
#[ignore = "long"]
fn long_a_registry_outage_of_a_thousand_deployments_is_one_notification() {
    assert_registry_outage_notifies_once("long-registry", 1000, "60s");
}
