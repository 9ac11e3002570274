//! Clock skew and clock jumps on the local machine, simulated with libfaketime.

use crate::{
    monitoring::Alertmanager,
    support::{cluster::Cluster, daemon::Daemon, objects::*, *},
};
use rollout_audit::model::{Time, TimeDelta};
use std::{fs, path::Path, process::Command, time::Duration};

/// `offset_file` contains a clock offset such as `+15m`, and may be rewritten while `command` runs.
fn use_fake_clock<'a>(command: &'a mut Command, offset_file: &Path) -> &'a mut Command {
    let library = get_repository_root().join(".tools/conda/lib/faketime/libfaketimeMT.so.1");
    assert!(library.exists(), "libfaketime is not installed; run scripts/test, which installs it");
    command
        .env("LD_PRELOAD", library)
        .env("FAKETIME_TIMESTAMP_FILE", offset_file)
        .envs([("FAKETIME_NO_CACHE", "1"), ("DONT_FAKE_MONOTONIC", "1")])
}

fn write_clock_offset(offset_file: &Path, value: &str) {
    fs::write(offset_file.with_extension("new"), value).unwrap();
    fs::rename(offset_file.with_extension("new"), offset_file).unwrap();
}

#[test]
fn local_clock_skew_and_jumps_cause_no_finding() {
    let cluster = &Cluster::shared();
    cluster.create_namespace("clock");
    let mut app = TestDeployment::deploy(cluster, "clock", "web");
    app.apply_image("app:v2");
    app.reconcile();
    let mut daemon = Daemon::for_cluster(cluster, "admin", &["-n", "clock"]);
    let offset_file = &daemon.dir.path().join("offset");
    write_clock_offset(offset_file, "+15m");
    run(use_fake_clock(&mut cluster.build_audit_command("admin"), offset_file).args(["check", "-n", "clock"]))
        .assert_success();
    let wait_output = run(use_fake_clock(&mut cluster.build_audit_command("admin"), offset_file).args([
        "wait",
        "web",
        "-n",
        "clock",
        "--timeout",
        "8s",
    ]));
    assert_eq!(wait_output.code, 3, "{}", wait_output.stdout);

    use_fake_clock(&mut daemon.command, offset_file);
    daemon.start();
    for offset_value in ["+1d", "+0", "+1h"] {
        write_clock_offset(offset_file, offset_value);
        std::thread::sleep(Duration::from_secs(3));
    }
    app.complete_rollout();
    let end_record = wait_for_value("the attempt to succeed", || {
        daemon.get_timeline("web").into_iter().find(|record| record["outcome"] == "succeeded")
    });
    assert!((Time::now() - parse_time(&end_record["time"])).0.abs() < 30_000, "{end_record}");
    assert_eq!(
        (summarize_findings(&daemon.get_findings()), daemon.get_metric(r#"gaps_total{reason="downtime"}"#)),
        (vec![], Some(0.0))
    );
}

#[test]
fn alerts_fire_although_alertmanager_is_twenty_minutes_ahead() {
    let alertmanager = Alertmanager::started();
    let mut demo = Daemon::demo(&["--alertmanager", &alertmanager.url()]);
    let offset_file = &demo.dir.path().join("offset");
    write_clock_offset(offset_file, "-20m");
    use_fake_clock(&mut demo.command, offset_file);
    demo.start();
    let latest_opened_at = demo.get_findings().iter().map(|finding| parse_time(&finding["opened_at"])).max().unwrap();
    assert!(Time::now() - latest_opened_at >= TimeDelta::mins(20), "the daemon's clock is not 20 minutes behind");
    wait_until("a firing notification", || alertmanager.get_notification_statuses().contains(&"firing".into()));
}
