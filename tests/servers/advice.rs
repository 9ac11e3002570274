//! For each kind and owner, breaks a release and fixes it by running the advice with real kubectl, Helm and
//! controllers.

use crate::{
    node,
    support::{cluster::Cluster, daemon::Daemon, *},
};
use reqwest::Method;
use serde_json::{Value, json};
use std::{process::Command, time::Duration};

#[derive(Clone, Copy, Debug, PartialEq)]
enum WorkloadVariant {
    Deployment,
    Recreate,
    Paused,
    StatefulSet,
    OnDelete,
    DaemonSet,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Owner {
    Unmanaged,
    Helm,
    Git,
    Operator,
}

struct AdviceScenario<'a> {
    cluster: &'a Cluster,
    daemon: &'a Daemon,
    workload: WorkloadVariant,
    owner: Owner,
    namespace: String,
}

impl AdviceScenario<'_> {
    fn build_manifest(&self, image: &str, mode: &str) -> String {
        let (kind, mut spec) = match self.workload {
            WorkloadVariant::Deployment | WorkloadVariant::Paused => ("Deployment", json!({"replicas": 2})),
            WorkloadVariant::Recreate => ("Deployment", json!({"replicas": 2, "strategy": {"type": "Recreate"}})),
            WorkloadVariant::StatefulSet => ("StatefulSet", json!({"replicas": 2})),
            WorkloadVariant::OnDelete => ("DaemonSet", json!({"updateStrategy": {"type": "OnDelete"}})),
            WorkloadVariant::DaemonSet => ("DaemonSet", json!({})),
        };
        let container = json!({"name": "app", "image": image, "envFrom": [{"configMapRef": {"name": "web"}}]});
        spec["selector"] = json!({"matchLabels": {"app": "web"}});
        spec["template"] = json!({"metadata": {"labels": {"app": "web"}, "annotations": {"checksum/config": mode}}, "spec": {"containers": [container]}});
        let metadata = match self.owner {
            Owner::Git => json!({"name": "web", "labels": {"argocd.argoproj.io/instance": "shop"}}),
            Owner::Operator => {
                json!({"name": "web", "ownerReferences": [{"apiVersion": "example.com/v1", "kind": "Shop", "name": "web", "uid": "1", "controller": true}]})
            }
            Owner::Unmanaged | Owner::Helm => json!({"name": "web"}),
        };
        let config =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}, "data": {"mode": mode}});
        format!(
            "{config}\n---\n{}\n",
            json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec})
        )
    }

    /// The kubeconfig's current context does not exist, so `command` succeeds only if it specifies a context.
    fn run_shell(&self, command: &str) -> CommandOutput {
        let kubeconfig = self.cluster.write_token_kubeconfig("admin");
        let text = std::fs::read_to_string(&kubeconfig).unwrap();
        std::fs::write(&kubeconfig, text.replace(r#""current-context":"test""#, r#""current-context":"none""#))
            .unwrap();
        let path =
            format!("{}:{}", get_repository_root().join(".tools/conda/bin").display(), std::env::var("PATH").unwrap());
        run(Command::new("sh")
            .args(["-c", command])
            .env("KUBECONFIG", kubeconfig)
            .env("PATH", path)
            .env("HOME", self.cluster.dir.path()))
    }

    fn run_kubectl(&self, arguments: &str) {
        self.run_shell(&format!("kubectl {arguments} -n {} --context test", self.namespace)).assert_success();
    }

    fn deploy_release(&self, image: &str, mode: &str) {
        let has_failing_hook = mode == FAILING_HOOK;
        let chart = tempfile::tempdir().unwrap();
        let (file, chart_directory) = (chart.path().join("templates/all.yaml"), chart.path().display());
        std::fs::create_dir(chart.path().join("templates")).unwrap();
        std::fs::write(chart.path().join("Chart.yaml"), "apiVersion: v2\nname: web\nversion: 1.0.0\n").unwrap();
        std::fs::write(&file, format!("---\n{}", self.build_manifest(image, mode))).unwrap();
        if has_failing_hook {
            // The API server rejects this name, so the hook fails.
            let metadata = json!({"name": "Invalid!", "annotations": {"helm.sh/hook": "pre-upgrade"}});
            let hook = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
            std::fs::write(chart.path().join("templates/hook.yaml"), format!("---\n{hook}\n")).unwrap();
        }
        match self.owner {
            Owner::Helm => {
                let output = self.run_shell(&format!(
                    "helm upgrade --install web {chart_directory} -n {} --kube-context test",
                    self.namespace
                ));
                assert_eq!(output.code != 0, has_failing_hook, "{}", output.stderr);
            }
            _ => self.run_kubectl(&format!("apply -f {}", file.display())),
        }
        if self.workload == WorkloadVariant::OnDelete {
            self.run_kubectl("delete pods --all");
        }
    }

    fn wait_until_serving(&self, image: &str) {
        let expected_pod_count =
            if matches!(self.workload, WorkloadVariant::DaemonSet | WorkloadVariant::OnDelete) { 1 } else { 2 };
        wait_until(&format!("{image} in {}", self.namespace), || {
            let pods =
                self.cluster.send_request(Method::GET, &format!("/api/v1/namespaces/{}/pods", self.namespace), None);
            let is_serving = |pod: &Value| {
                pod["spec"]["containers"][0]["image"] == image && pod["status"]["containerStatuses"][0]["ready"] == true
            };
            pods["items"].as_array().is_some_and(|pods| pods.len() == expected_pod_count && pods.iter().all(is_serving))
        });
    }

    fn get_findings(&self) -> Vec<Value> {
        std::thread::sleep(Duration::from_secs(1));
        self.daemon
            .run_query(&["findings", "-o", "json", "-n", &self.namespace, "--context", "test"])
            .parse_json_array()
    }

    fn get_advice_commands(&self, is_mutating: bool) -> Vec<String> {
        let open_findings = self.get_findings().into_iter().filter(|finding| finding["cleared_at"].is_null());
        let steps = open_findings.flat_map(|finding| finding["steps"].as_array().unwrap().clone());
        steps
            .filter(|step| step["changes"] == is_mutating)
            .filter_map(|step| Some(step["command"].as_str()?.to_owned()))
            .collect()
    }

    fn break_and_fix(&self, bad_releases: &[(&str, &str)]) {
        self.cluster.create_namespace(&self.namespace);
        self.cluster.create(&json!({"apiVersion": "example.com/v1", "kind": "Shop", "metadata": {"name": "web", "namespace": self.namespace}}));
        self.deploy_release("app:v1", "good");
        self.wait_until_serving("app:v1");
        wait_until("the first rollout to succeed", || {
            self.daemon
                .run_query(&["list", "-n", &self.namespace, "-o", "json"])
                .parse_json_array()
                .iter()
                .any(|row| row["verdict"] == "ok" && row["serving"] == row["wanted"])
        });
        for (image, mode) in bad_releases {
            self.deploy_release(image, mode);
            wait_until("a finding", || *mode == FAILING_HOOK || !self.get_findings().is_empty());
        }
        if (self.workload, self.owner) == (WorkloadVariant::Deployment, Owner::Helm) {
            // Server-side apply makes this a conflict for Helm's rollback.
            self.run_kubectl("scale deployment/web --replicas=3");
        }
        if self.workload == WorkloadVariant::Paused {
            self.run_kubectl("rollout pause deployment/web");
        }
        // Advice is updated only after the new advice has been stable for 5 s.
        std::thread::sleep(Duration::from_secs(15));
        if self.workload == WorkloadVariant::StatefulSet && bad_releases.len() > 1 {
            // The first broken pod blocks the second release, which might be the fix, so the first advice unblocks it.
            self.run_shell(&self.get_advice_commands(true)[0]).assert_success();
            std::thread::sleep(Duration::from_secs(15));
        }
        let (advice, mutating_commands) =
            (Value::from(self.get_findings()).to_string(), self.get_advice_commands(true));
        assert!(advice.contains("app:v1") && advice.contains(r#""blame":"release""#), "{}: {advice}", self.namespace);
        // Skip `kubectl logs`, which needs a kubelet.
        self.get_advice_commands(false)
            .iter()
            .filter(|command| !command.contains(" logs "))
            .for_each(|command| drop(self.run_shell(command).assert_success()));

        let assert_manual_advice = |expected_text: &str| {
            assert!(advice.contains(expected_text) && !advice.contains("rollout undo"), "{}: {advice}", self.namespace)
        };
        match (self.owner, bad_releases) {
            (Owner::Helm, _) | (Owner::Unmanaged, [.., (_, "good")]) => {
                assert!(!mutating_commands.is_empty(), "{advice}")
            }
            (owner, _) => {
                assert_manual_advice(match owner {
                    Owner::Git => "Argo CD app shop",
                    Owner::Operator => "shop.example.com/web",
                    _ => "ConfigMaps",
                });
                self.deploy_release("app:v1", "good");
            }
        }
        for round in 0..2 {
            for command in &mutating_commands {
                let output = self.run_shell(command);
                println!("{}: {command}\n    {}{}", self.namespace, output.stdout.trim(), output.stderr.trim());
                assert!(
                    round == 1 || output.code == 0 || command.contains("delete pod"),
                    "{command}: {}",
                    output.stderr
                );
            }
            self.wait_until_serving("app:v1");
        }
        self.run_kubectl("delete pods --all");
        self.wait_until_serving("app:v1");
        wait_until("the findings to resolve", || self.get_findings().is_empty());
        self.deploy_release("app:v2", "good");
        self.wait_until_serving("app:v2");
    }
}

/// Each release is an image and a config value.
type ScenarioParameters<'a> = (WorkloadVariant, Owner, &'a [(&'a str, &'a str)]);

fn run_scenarios(scenarios: &[ScenarioParameters]) {
    let cluster = Cluster::start();
    cluster.install_crd("example.com", "v1", "Shop", "shops");
    let (_controllers, daemon) =
        (node::start_controllers(&cluster), Daemon::for_cluster(&cluster, "admin", &[]).into_started());
    let (cluster, daemon) = (&cluster, &daemon);
    std::thread::scope(|scope| {
        let apps = scenarios.iter().enumerate().map(|(index, &(workload, owner, bad_releases))| {
            let namespace = format!("{workload:?}-{owner:?}-{index}").to_lowercase();
            scope.spawn(move || {
                AdviceScenario { cluster, daemon, workload, owner, namespace }.break_and_fix(bad_releases)
            })
        });
        let apps: Vec<_> = apps.collect();
        while !apps.iter().all(|app| app.is_finished()) {
            node::run_pods(cluster);
            std::thread::sleep(Duration::from_millis(500));
        }
    });
}

const WORKLOAD_VARIANTS: [WorkloadVariant; 5] = [
    WorkloadVariant::Deployment,
    WorkloadVariant::Recreate,
    WorkloadVariant::StatefulSet,
    WorkloadVariant::DaemonSet,
    WorkloadVariant::OnDelete,
];
const BAD_IMAGE: &[(&str, &str)] = &[("app:crash", "good")];
const TWO_BAD_IMAGES: &[(&str, &str)] = &[("app:crash", "good"), ("app:crash-too", "good")];
const BAD_CONFIG: &[(&str, &str)] = &[("app:v1", "bad")];

/// A special value of `mode`: the Helm upgrade fails in its pre-upgrade hook and changes no workload.
const FAILING_HOOK: &str = "failing-hook";
const FAILED_HOOK_THEN_BAD_IMAGE: &[(&str, &str)] = &[("app:unmigrated", FAILING_HOOK), ("app:crash", "good")];

#[test]
fn advice_with_kubectl_or_helm_restores_the_good_release() {
    run_scenarios(&[
        (WorkloadVariant::Deployment, Owner::Unmanaged, TWO_BAD_IMAGES),
        (WorkloadVariant::StatefulSet, Owner::Unmanaged, BAD_IMAGE),
        (WorkloadVariant::Deployment, Owner::Helm, FAILED_HOOK_THEN_BAD_IMAGE),
        (WorkloadVariant::DaemonSet, Owner::Helm, TWO_BAD_IMAGES),
    ]);
}

#[test]
#[ignore = "long"]
fn long_advice_with_kubectl_restores_the_good_release() {
    let other_scenarios = [
        (WorkloadVariant::Paused, Owner::Unmanaged, BAD_IMAGE),
        (WorkloadVariant::StatefulSet, Owner::Unmanaged, BAD_IMAGE),
        (WorkloadVariant::Deployment, Owner::Unmanaged, BAD_CONFIG),
    ];
    run_scenarios(
        &[&WORKLOAD_VARIANTS.map(|kind| (kind, Owner::Unmanaged, TWO_BAD_IMAGES))[..], &other_scenarios].concat(),
    );
}

#[test]
#[ignore = "long"]
fn long_advice_with_helm_restores_the_config_and_the_next_upgrade_works() {
    run_scenarios(
        &[
            &WORKLOAD_VARIANTS.map(|kind| (kind, Owner::Helm, BAD_CONFIG))[..],
            &[(WorkloadVariant::Deployment, Owner::Helm, TWO_BAD_IMAGES)],
        ]
        .concat(),
    );
}

#[test]
#[ignore = "long"]
fn long_advice_goes_through_git_or_the_operator() {
    run_scenarios(
        &[Owner::Git, Owner::Operator].map(|owner| WORKLOAD_VARIANTS.map(|kind| (kind, owner, BAD_IMAGE))).concat(),
    );
}
