//! The `wait` command as a CI pipeline uses it, with read access to one namespace only.

use crate::support::{cluster::Cluster, daemon::SHORT_DELAY_CONFIG, objects::*, *};
use serde_json::json;
use std::{path::PathBuf, sync::Arc};

pub struct WaitProcess(Process, PathBuf);

/// Creates the namespace `name` and lets the user `limited` list and watch its workloads.
pub fn create_namespace(name: &str) -> Arc<Cluster> {
    let cluster = Cluster::shared();
    cluster.create_namespace(name);
    for args in [
        "create role read --verb=list,watch --resource=pods,deployments,replicasets,statefulsets,daemonsets,rollouts.argoproj.io",
        "create rolebinding read --role=read --user=limited",
    ] {
        run(cluster.build_kubectl_command().args(args.split(' ')).args(["-n", name])).assert_success();
    }
    cluster
}

impl WaitProcess {
    pub fn start(cluster: &Cluster, args: &str) -> Self {
        let [config, log] = [(); 2].map(|()| tempfile::NamedTempFile::new_in(&cluster.dir).unwrap().keep().unwrap().1);
        std::fs::write(&config, SHORT_DELAY_CONFIG).unwrap();
        Self(
            Process::start(
                cluster.build_audit_command("limited").arg("wait").args(args.split(' ')).arg("--config").arg(config),
                &log,
            ),
            log,
        )
    }

    #[track_caller]
    pub fn wait_for_output(&self, expected_text: &str) {
        wait_until(expected_text, || std::fs::read_to_string(&self.1).unwrap().contains(expected_text));
    }

    #[track_caller]
    pub fn assert_exits(mut self, expected_code: i32, expected_text: &str) {
        let status = wait_for_value("the process to exit", || self.0.0.try_wait().unwrap());
        let log = std::fs::read_to_string(&self.1).unwrap();
        assert!(status.code() == Some(expected_code) && log.contains(expected_text), "{status}: {log}");
    }
}

#[test]
fn after_a_direct_apply_it_follows_the_new_generation() {
    let cluster = create_namespace("direct");
    let mut app = TestDeployment::deploy(&cluster, "direct", "web");
    WaitProcess::start(&cluster, "web -n direct").assert_exits(0, "(app:v1): revision 1 succeeded in ");
    app.apply_image("app:v2");
    let waiter = WaitProcess::start(&cluster, "deploy/web -n direct");
    waiter.wait_for_output("has not observed the change");
    app.reconcile();
    waiter.wait_for_output("revision 2: Progressing");
    app.complete_rollout();
    waiter.assert_exits(0, "revision 2 ");
    WaitProcess::start(&cluster, "wbe -n direct").assert_exits(2, "no workload is named");
}

#[test]
fn under_gitops_it_waits_for_the_specified_release() {
    let cluster = create_namespace("gitops");
    let mut app = TestDeployment::deploy(&cluster, "gitops", "web");
    WaitProcess::start(&cluster, "web -n gitops --image app:v1").assert_exits(0, "1/1 serving");
    WaitProcess::start(&cluster, "web -n gitops --image app:v --timeout 1s")
        .assert_exits(3, "timed out after 1s: the release has not been applied yet");
    let waiters = ["--image app:v2", "--annotation commit=abc"]
        .map(|release| WaitProcess::start(&cluster, &format!("web -n gitops {release}")));
    waiters.iter().for_each(|waiter| waiter.wait_for_output("has not been applied yet"));
    app.deployment = cluster.patch(&app.deployment, &json!({"metadata": {"annotations": {"commit": "abc"}}, "spec": {"template": build_pod_template("web", "registry.example/app:v2")}}));
    app.reconcile();
    app.complete_rollout();
    waiters.into_iter().for_each(|waiter| waiter.assert_exits(0, "revision 2 succeeded"));
}

#[test]
fn it_fails_with_the_cause_long_before_the_deadline_and_the_fix_is_not_blamed() {
    let cluster = create_namespace("failing");
    let mut app = TestDeployment::deploy(&cluster, "failing", "web");
    app.release_missing_image();
    WaitProcess::start(&cluster, "web -n failing").assert_exits(1, "image-pull: app:missing cannot be pulled");
    app.apply_image("app:v3");
    app.reconcile();
    let superseded = WaitProcess::start(&cluster, "web -n failing");
    superseded.wait_for_output("revision 3: Progressing");
    app.apply_image("app:v4");
    superseded.assert_exits(4, "superseded by a later change: image app: app:v3 → app:v4");
}

#[test]
fn a_manual_gate_passes_only_with_until_paused_and_an_abort_fails() {
    let cluster = create_namespace("gate");
    let rollout = cluster.create(&build_paused_rollout("gate", "berths"));
    WaitProcess::start(&cluster, "berths -n gate --until paused").assert_exits(0, "waiting for a person");
    let waiter = WaitProcess::start(&cluster, "berths -n gate");
    waiter.wait_for_output("waiting for a person");
    cluster.set_status(
        &rollout,
        &json!({"phase": "Degraded", "abort": true, "abortedAt": format_now(), "pauseConditions": null}),
    );
    waiter.assert_exits(1, "revision 2 aborted");
}

#[test]
fn one_gate_covers_several_workloads_and_stops_at_the_first_failure() {
    let cluster = create_namespace("several");
    let [mut web, mut worker, _other] =
        ["web", "worker", "other"].map(|name| TestDeployment::deploy(&cluster, "several", name));
    for app in [&mut web, &mut worker] {
        let metadata = json!({"labels": {"part-of": "shop"}, "annotations": {"meta.helm.sh/release-name": "shop"}});
        app.deployment = cluster.patch(&app.deployment, &json!({"metadata": metadata}));
        app.write_status("NewReplicaSetAvailable", 1);
    }
    let (manifests, junit) = (cluster.dir.path().join("several"), cluster.dir.path().join("several.xml"));
    let build_manifest = |kind: &str, name: &str| format!("---\napiVersion: {kind}\nmetadata: {{name: {name}}}\n");
    let kinds = [
        ("apps/v1\nkind: Deployment", "web"),
        ("apps/v1\nkind: Deployment", "worker"),
        ("v1\nkind: ConfigMap", "other"),
    ];
    std::fs::create_dir(&manifests).unwrap();
    std::fs::write(manifests.join("all.yaml"), kinds.map(|(kind, name)| build_manifest(kind, name)).concat()).unwrap();
    std::fs::write(manifests.join("all.yaml.bak"), build_manifest(kinds[0].0, "removed")).unwrap();
    let run_wait = |args: &str| {
        run(cluster.build_audit_command("limited").args(["wait", "-n", "several", "-o", "json"]).args(args.split(' ')))
    };
    let summarize_results = |output: CommandOutput| {
        (
            output.code,
            Vec::from_iter(
                output
                    .parse_json_array()
                    .iter()
                    .map(|row| format!("{} {}", row["workload"]["name"], row["result"]).replace('"', "")),
            ),
        )
    };
    let [directory_args, file_args] = ["", "/all.yaml"].map(|name| format!("-f {}{name}", manifests.display()));
    for args in ["web deploy/worker web", "-l part-of=shop", "--release shop", &directory_args, &file_args] {
        assert_eq!(summarize_results(run_wait(args)), (0, vec!["web passed".into(), "worker passed".into()]), "{args}");
    }
    let no_match_output = run_wait("--release nothing");
    assert!(
        no_match_output.code == 2
            && no_match_output.stderr.ends_with("no workload in namespace several matches --release nothing\n")
    );

    web.apply_image("app:v2");
    assert_eq!(
        summarize_results(run_wait("--release shop --timeout 1s")),
        (3, vec!["web timed-out".into(), "worker passed".into()])
    );
    worker.release_missing_image();
    let waiter =
        WaitProcess::start(&cluster, &format!("--release shop -n several -o markdown --junit {}", junit.display()));
    waiter.assert_exits(1, "| Deployment several/worker | failed | 2 | app:missing | revision-failing: image-pull");
    let xml = std::fs::read_to_string(junit).unwrap();
    assert!(xml.contains(r#"tests="2" failures="1" skipped="1""#) && xml.contains("kubectl describe pod"), "{xml}");
    assert!(!xml.contains("preexisting") && !xml.contains(SECRET), "{xml}");
}

#[test]
fn a_soak_fails_a_release_that_crashes_after_it_has_rolled_out() {
    let cluster = create_namespace("soak");
    let mut app = TestDeployment::deploy(&cluster, "soak", "web");
    app.roll_out("app:v2");
    WaitProcess::start(&cluster, "web -n soak --soak 1s").assert_exits(0, "stayed up for 1s");
    let waiter = WaitProcess::start(&cluster, "web -n soak --soak 2m");
    waiter.wait_for_output("soaking for 2m");
    app.crash_pod();
    waiter.assert_exits(1, "crash-loop: container app exits with code 1");
}
