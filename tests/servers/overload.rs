//! The daemon keeps working within its resource limits despite misbehaving clients, a hung disk or a panic.

use crate::support::{cluster::Cluster, daemon::Daemon, objects::*, *};
use rollout_audit::{
    model::{Record, Time},
    projection::StateProjection,
    store::{Log, Retention},
};
use std::{
    io::{Read, Write},
    net::TcpStream,
    os::unix::process::CommandExt,
    time::Duration,
};

#[test]
fn queries_stay_within_64_mib_however_their_clients_behave() {
    let cluster = &Cluster::shared();
    let mut daemon = Daemon::for_cluster(cluster, "admin", &["-n", "greedy"]);
    let (log, mut projection) =
        (Log::open(&daemon.data_dir(), Retention::default()).unwrap().log, StateProjection::default());
    for index in 0..110_000 {
        let record =
            Record { key: store::build_event_record(0, Time(0)).key, ..store::build_event_record(index, Time::now()) };
        projection.apply(&record);
        log.append(&record);
    }
    log.close(Some(&projection));
    daemon.start();
    let initial_peak_memory = daemon.read_peak_memory_mib();
    let send_request = |_| {
        let mut stream = TcpStream::connect(daemon.url.trim_start_matches("http://")).unwrap();
        write!(stream, "GET /api/v1/timeline?name=app-0&all=true HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        std::thread::sleep(Duration::from_millis(20));
        stream
    };
    (0..12).map(send_request).for_each(drop);
    let mut stalled_streams: Vec<_> = (0..24).map(send_request).collect();
    stalled_streams.iter_mut().for_each(|stream| stream.read_exact(&mut [0]).unwrap());
    let timeline_output = daemon.run_query(&["timeline", "app-0", "-o", "json"]);
    assert!(
        timeline_output.parse_json_array().len() > 10_000 && timeline_output.stderr.contains("only the newest"),
        "{}",
        timeline_output.stderr
    );
    println!("queries took {:.0} MiB", daemon.read_peak_memory_mib() - initial_peak_memory);
    assert!(daemon.read_peak_memory_mib() - initial_peak_memory < 64.0);
}

#[test]
fn idle_connections_do_not_block_health_probes_on_ipv4_or_ipv6() {
    let (port, mut command) = (find_free_port(), build_audit_command());
    let set_open_file_limit = |max_open_files| {
        // SAFETY: both calls only use the struct that they are given.
        unsafe {
            let mut limit = std::mem::zeroed();
            libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
            libc::setrlimit(
                libc::RLIMIT_NOFILE,
                &libc::rlimit { rlim_cur: limit.rlim_max.min(max_open_files), ..limit },
            );
        }
    };
    set_open_file_limit(8192);
    // SAFETY: the closure makes only system calls.
    unsafe { command.pre_exec(move || Ok::<_, std::io::Error>(()).inspect(|()| set_open_file_limit(256))) };
    let (dir, listen) = (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", find_free_port()));
    let _demo = Process::start(
        command.args(["demo", "--metrics-addr", &format!(":{port}"), "--listen", &listen]),
        &dir.path().join("log"),
    );
    wait_until("the demo", || http_get(&format!("http://127.0.0.1:{port}/healthz")).is_some());
    let _idle: Vec<_> = (0..1100).map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap()).collect();
    let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
    assert!(
        http_get(&format!("http://localhost:{port}/healthz")).is_some()
            && http_get(&format!("http://{listen}/")).is_some()
    );
    assert_eq!(http_get(&format!("http://[::1]:{port}/healthz")).is_some(), has_ipv6);
}

#[test]
fn findings_open_while_the_disk_hangs() {
    let cluster = &Cluster::shared();
    cluster.create_namespace("hung");
    let mut app = TestDeployment::deploy(cluster, "hung", "web");
    let mut daemon = Daemon::for_cluster(cluster, "admin", &["-n", "hung"]).into_started();
    // Opening a FIFO for writing blocks until a reader opens it.
    let (head, fifo) = (daemon.data_dir().join("head"), daemon.dir.path().join("fifo"));
    run(build_tool_command("mkfifo").arg(&fifo)).assert_success();
    std::fs::rename(&fifo, &head).unwrap();
    wait_until("the metric", || daemon.get_metric("store_failing") == Some(1.0));
    app.release_missing_image();
    wait_until("the finding", || daemon.list_verdicts() == ["web revision-failing"]);
    assert!(daemon.run_query(&["findings"]).stderr.contains("store write timed out after 10s"));
    drop(std::fs::File::open(&head).unwrap());
    wait_until("the store to recover", || daemon.get_metric("store_failing") == Some(0.0));
    daemon.stop();
    assert_eq!(summarize_findings(&daemon.get_findings()), ["revision-failing web image-pull"]);
}

/// A panic drops the daemon's future as this test does, and sidecar mode then restarts the daemon.
#[test]
fn a_daemon_that_is_dropped_frees_its_store_and_its_ports() {
    let (cluster, dir) = (&Cluster::shared(), tempfile::tempdir().unwrap());
    let [listen, metrics] = [(); 2].map(|()| format!("127.0.0.1:{}", find_free_port()));
    #[derive(clap::Parser)]
    struct Flags {
        #[command(flatten)]
        outputs: rollout_audit::daemon::Outputs,
    }
    let Flags { outputs } = clap::Parser::parse_from(["", "--listen", &listen, "--metrics-addr", &metrics]);
    let (runtime, ready) = (
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(),
        format!("http://{metrics}/readyz"),
    );
    let target = rollout_audit::source::cluster::ClusterTarget {
        kubeconfig: Some(cluster.write_token_kubeconfig("admin")),
        context: None,
    };
    let settings = rollout_audit::daemon::DaemonSettings {
        cluster: runtime.block_on(target.connect()).unwrap(),
        namespaces: vec!["dropped".into()],
        config: Default::default(),
        data_dir: dir.path().into(),
        retention: Retention::default(),
        outputs,
    };
    for _ in 0..2 {
        let url = ready.clone();
        runtime.block_on(async {
            tokio::select! {
                result = rollout_audit::daemon::run(&settings) => panic!("{result:?}"),
                ready = tokio::task::spawn_blocking(move || wait_until("the daemon", || http_get(&url).is_some())) => ready.unwrap(),
            }
        });
        assert_eq!(http_get(&ready), None);
    }
}
