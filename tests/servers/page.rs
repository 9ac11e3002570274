//! Runs the browser tests in `tests/page` against a cluster with a simulated node.

use crate::{
    node::{run_pods, start_controllers},
    support::{cluster::Cluster, *},
};

#[test]
fn the_page_passes_its_browser_tests() {
    let cluster = &Cluster::start();
    cluster.install_crd("argoproj.io", "v1alpha1", "Rollout", "rollouts");
    let (_controllers, log, mut node) =
        (start_controllers(cluster), cluster.dir.path().join("page.log"), build_tool_command("node"));
    node.current_dir(get_repository_root()).args(["--test", "--test-concurrency=1", "tests/page/*.test.ts"]);
    let programs = [
        ("ROLLOUT_AUDIT", build_audit_command()),
        ("KUBECTL", build_tool_command("kubectl")),
        ("CHROMIUM", build_tool_command("chromium")),
    ];
    node.envs(programs.iter().map(|(name, program)| (name, program.get_program())));
    node.env("KUBECONFIG", cluster.write_token_kubeconfig("admin"))
        .env("KUBECACHEDIR", cluster.dir.path().join("cache"));
    let mut tests =
        Process::start(node.env("KUBECONFIG_WITHOUT_RIGHTS", cluster.write_token_kubeconfig("limited")), &log);
    while tests.0.try_wait().unwrap().is_none() {
        run_pods(cluster);
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
    println!("{}", std::fs::read_to_string(log).unwrap());
    assert!(tests.0.wait().unwrap().success());
}
