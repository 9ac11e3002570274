//! Compares the daemon with kube-state-metrics (the peer) on one real API server.

use crate::{
    fleet::{ApiWrite, SyntheticWorkload},
    measure::{self, ProcessProbe},
    support::{cluster::*, objects::build_paused_rollout, *},
};
use rollout_audit::model::Time;
use serde_json::{Value, json};
use std::{
    path::Path,
    sync::{
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread::{scope, sleep},
    time::{Duration, Instant},
};

const SCRAPE_INTERVAL: Duration = Duration::from_secs(15);
const PROBE_COUNT: usize = 100;
/// One garbage collection in the API server costs about as much as one watcher start, so several starts are averaged.
const START_COUNT: u32 = 5;
/// Writes per second. The peer's scrape cost is independent of the rate, so the CPU ratio depends on the rate.
const WRITE_RATES: [f64; 2] = [120.0, 380.0];

fn send_write(cluster: &Cluster, write: ApiWrite) {
    match write {
        ApiWrite::Create(mut object) => {
            object["metadata"].as_object_mut().unwrap().retain(|field, _| {
                ["name", "namespace", "labels", "annotations", "ownerReferences"].contains(&field.as_str())
            });
            object.as_object_mut().unwrap().remove("status");
            cluster.create(&object)
        }
        ApiWrite::Spec(object) if object["kind"] == "ReplicaSet" => {
            cluster.patch(&object, &json!({"spec": {"replicas": object["spec"]["replicas"]}}))
        }
        ApiWrite::Spec(object) => cluster.patch(
            &object,
            &json!({"metadata": {"annotations": object["metadata"]["annotations"]}, "spec": object["spec"]}),
        ),
        ApiWrite::Status(object) => cluster.set_status(&object, &object["status"]),
        ApiWrite::Delete(object) => cluster.delete(&object),
    };
}

/// Sends the writes of each workload at up to `rate` writes per second. Returns the number of writes.
fn write_in_parallel<I: Iterator<Item = ApiWrite>>(
    cluster: &Cluster,
    workload_count: usize,
    rate: f64,
    writes: impl Fn(SyntheticWorkload) -> I + Sync,
) -> usize {
    let (next_index, write_count, start) = (AtomicUsize::new(0), AtomicUsize::new(0), Instant::now());
    let run_worker = || {
        while let Some(index) = Some(next_index.fetch_add(1, Relaxed)).filter(|index| *index < workload_count) {
            for write in writes(SyntheticWorkload::with_defaults(index, Time::now())) {
                let due = start + Duration::from_secs_f64(write_count.fetch_add(1, Relaxed) as f64 / rate);
                sleep(due.saturating_duration_since(Instant::now()));
                send_write(cluster, write);
            }
        }
    };
    scope(|threads| (0..8).for_each(|_| drop(threads.spawn(run_worker))));
    write_count.into_inner()
}

fn start_peer(binary: &Path, cluster: &Cluster) -> (Process, String) {
    let gauge = |name: &str| json!({"name": name, "help": name, "each": {"type": "Gauge", "gauge": {"path": ["status", name]}}});
    let phase = json!({"name": "phase", "help": "phase", "each": {"type": "StateSet", "stateSet": {"labelName": "phase", "path": ["status", "phase"], "list": ["Healthy", "Progressing", "Paused", "Degraded"]}}});
    let rollouts = json!({
        "groupVersionKind": {"group": "argoproj.io", "version": "v1alpha1", "kind": "Rollout"},
        "labelsFromPath": {"name": ["metadata", "name"], "namespace": ["metadata", "namespace"]}, "metrics": [phase, gauge("availableReplicas"), gauge("updatedReplicas")],
    });
    let (mut command, port) = (std::process::Command::new(binary), find_free_port());
    command.args([
        "--host=127.0.0.1",
        "--telemetry-host=127.0.0.1",
        "--resources=pods,replicasets,deployments,statefulsets,daemonsets,services",
    ]);
    command.args([
        format!("--port={port}"),
        format!("--telemetry-port={}", find_free_port()),
        format!(
            "--custom-resource-state-config={}",
            json!({"kind": "CustomResourceStateMetrics", "spec": {"resources": [rollouts]}})
        ),
    ]);
    (
        Process::start(
            command.arg("--kubeconfig").arg(cluster.write_token_kubeconfig("admin")),
            &cluster.dir.path().join("peer.log"),
        ),
        format!("http://127.0.0.1:{port}/metrics"),
    )
}

/// Starts a mock Alertmanager. Returns its URL and a channel with the arrival time and body of each POST.
fn start_alert_receiver(runtime: &tokio::runtime::Runtime) -> (String, mpsc::Receiver<(Instant, String)>) {
    let ((sender, receiver), port) = (mpsc::channel(), find_free_port());
    let routes = axum::Router::new()
        .fallback(async move |alerts: String| sender.send((Instant::now(), alerts)).unwrap_or_default());
    let listener = runtime.block_on(tokio::net::TcpListener::bind(("127.0.0.1", port))).unwrap();
    runtime.spawn(axum::serve(listener, routes).into_future());
    (format!("http://127.0.0.1:{port}"), receiver)
}

/// Measures the time from the write that opens `flapping` to its alert, which is sent only once the record is on disk.
fn measure_alert_latency(cluster: &Cluster, probe: &Value, alerts: &mpsc::Receiver<(Instant, String)>) -> Duration {
    // An alert that closely follows another is delayed for batching, so let the batch window pass.
    sleep(Duration::from_millis(250));
    for phase in ["Degraded", "Paused", "Degraded", "Paused"] {
        cluster.set_status(probe, &json!({"phase": phase}));
    }
    let (written_at, name) = (Instant::now(), probe["metadata"]["name"].to_string());
    alerts.iter().find(|(_, post)| post.contains(&name)).unwrap().0.saturating_duration_since(written_at)
}

/// Cumulative CPU seconds of the API server and etcd, and the cumulative request count.
#[derive(Clone, Copy)]
struct ServerUsage {
    sampled_at: Instant,
    cpu: f64,
    requests: f64,
}

impl ServerUsage {
    fn sample(cluster: &Cluster) -> Self {
        let metrics = get_http_client()
            .get(format!("{}/metrics", cluster.url))
            .bearer_auth("admin")
            .send()
            .unwrap()
            .text()
            .unwrap();
        let requests = metrics.lines().filter(|line| line.starts_with("authenticated_user_requests{"));
        Self {
            sampled_at: Instant::now(),
            cpu: cluster.get_process_ids().map(|id| ProcessProbe(id).read_cpu_time().as_secs_f64()).iter().sum(),
            requests: requests.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum(),
        }
    }

    /// Returns the cores used and the requests per second over the next two scrape intervals.
    fn measure_idle(cluster: &Cluster) -> (f64, f64) {
        let (before, (), after) = (Self::sample(cluster), sleep(SCRAPE_INTERVAL * 2), Self::sample(cluster));
        let seconds = (after.sampled_at - before.sampled_at).as_secs_f64();
        ((after.cpu - before.cpu) / seconds, (after.requests - before.requests) / seconds)
    }
}

/// Prints a watcher's startup and idle cost above `idle_baseline`, then updates `idle_baseline` to include it.
fn measure_startup<T>(
    name: &str,
    cluster: &Cluster,
    idle_baseline: &mut (f64, f64),
    start: impl Fn() -> (T, ProcessProbe),
) -> T {
    let start_and_list = || {
        let (watcher, probe) = start();
        wait_until("the lists to end", || {
            (probe.read_cpu_time(), sleep(Duration::from_secs(4))).0 + Duration::from_millis(40) > probe.read_cpu_time()
        });
        (watcher, probe)
    };
    let before = ServerUsage::sample(cluster);
    (1..START_COUNT).for_each(|_| drop(start_and_list()));
    let (watcher, probe) = start_and_list();
    let (after, startup_cpu) = (ServerUsage::sample(cluster), probe.read_cpu_time());
    let server_startup_cpu =
        (after.cpu - before.cpu - idle_baseline.0 * (after.sampled_at - before.sampled_at).as_secs_f64())
            / f64::from(START_COUNT);
    let previous_baseline = std::mem::replace(idle_baseline, ServerUsage::measure_idle(cluster));
    println!(
        "{name}: its start takes {startup_cpu:.1?} of its own CPU and {server_startup_cpu:.1}s of the servers'; idle, {:.3}% of a core and {:.1} requests a second",
        (probe.read_cpu_time() - startup_cpu).div_duration_f64(after.sampled_at.elapsed()) * 100.0,
        idle_baseline.1 - previous_baseline.1
    );
    watcher
}

pub fn run(peer: Option<&Path>, workload_count: usize, rollouts: usize) {
    let (cluster, runtime) = (Cluster::shared(), tokio::runtime::Runtime::new().unwrap());
    (0..workload_count)
        .step_by(20)
        .for_each(|index| cluster.create_namespace(&SyntheticWorkload::with_defaults(index, Time(0)).namespace()));
    write_in_parallel(&cluster, workload_count, f64::INFINITY, |workload| {
        workload
            .build_all_steady_objects()
            .flat_map(|object| [ApiWrite::Create(object.clone()), ApiWrite::Status(object)])
    });
    let probes: Vec<_> = (0..PROBE_COUNT)
        .map(|index| cluster.create(&build_paused_rollout("team-0", &format!("probe-{index}"))))
        .collect();
    let (alert_url, alerts) = start_alert_receiver(&runtime);
    let mut idle_baseline = ServerUsage::measure_idle(&cluster);
    let audit_daemon = measure_startup("rollout-audit", &cluster, &mut idle_baseline, || {
        let daemon =
            measure::daemon(cluster.build_audit_command("admin"), &["--alertmanager", &alert_url]).into_started();
        let probe = ProcessProbe::daemon(&daemon);
        (daemon, probe)
    });
    let peer = peer.map(|binary| {
        measure_startup("kube-state-metrics", &cluster, &mut idle_baseline, || {
            let (process, url) = start_peer(binary, &cluster);
            let probe = ProcessProbe::from_process(&process);
            ((process, url), probe)
        })
    });
    let mut watchers = vec![(
        "rollout-audit",
        ProcessProbe::daemon(&audit_daemon),
        format!("http://{}/metrics", audit_daemon.metrics_address),
    )];
    watchers.extend(
        peer.as_ref().map(|(process, url)| ("kube-state-metrics", ProcessProbe::from_process(process), url.clone())),
    );
    let is_done = AtomicBool::new(false);
    scope(|threads| {
        for (_, _, url) in &watchers {
            threads.spawn(|| {
                while !is_done.load(Relaxed) {
                    let start = Instant::now();
                    measure::fetch(url);
                    sleep(SCRAPE_INTERVAL.saturating_sub(start.elapsed()));
                }
            });
        }
        for (revision, rate) in (4..).zip(WRITE_RATES) {
            let (before, start): (Vec<_>, _) =
                (watchers.iter().map(|(_, probe, _)| probe.read_cpu_time()).collect(), Instant::now());
            let writes =
                write_in_parallel(&cluster, rollouts, rate, |workload| workload.build_rollout_writes(revision));
            println!("churn: {writes} writes, {:.0} a second", writes as f64 / start.elapsed().as_secs_f64());
            watchers.iter().zip(before).for_each(|((name, probe, _), before)| {
                println!(
                    "{name}: {} µs of CPU per write",
                    (probe.read_cpu_time() - before).as_micros() / writes as u128
                )
            });
        }
        let churn = threads.spawn(|| {
            write_in_parallel(&cluster, rollouts * 3 / 4, WRITE_RATES[1], |workload| workload.build_rollout_writes(6))
        });
        let mut latencies: Vec<_> =
            probes.iter().map(|probe| measure_alert_latency(&cluster, probe, &alerts)).collect();
        latencies.sort();
        println!(
            "write to durable record and alert: median {:.0?}, p99 {:.0?}, under churn: {}",
            latencies[PROBE_COUNT / 2],
            latencies[PROBE_COUNT * 99 / 100 - 1],
            !churn.is_finished()
        );
        churn.join().unwrap();
        watchers.iter().for_each(|(name, probe, _)| {
            println!("{name}: {:.1} MiB at the peak before the relist", probe.read_memory_mib("VmHWM"))
        });
        // Restart the API server while the watchers are suspended: they miss a write and must relist.
        let signal = |signal| {
            [audit_daemon.process.as_ref(), peer.as_ref().map(|(process, _)| process)]
                .into_iter()
                .flatten()
                .for_each(|process| process.signal(signal))
        };
        let get_pod_event_count = || audit_daemon.get_metric("watch_events_total{resource=\"pods\"").unwrap();
        let initial_event_count = get_pod_event_count();
        cluster.kill_api();
        signal(libc::SIGSTOP);
        cluster.start_api();
        signal(libc::SIGCONT);
        wait_until("the relist", || {
            (sleep(Duration::from_secs(5)), get_pod_event_count() - initial_event_count >= workload_count as f64 * 10.0)
                .1
        });
        sleep(SCRAPE_INTERVAL * 2);
        is_done.store(true, Relaxed);
    });
    watchers.iter().for_each(|(name, probe, _)| {
        println!(
            "{name}: {:.1} MiB at the peak, {:.1} MiB now",
            probe.read_memory_mib("VmHWM"),
            probe.read_memory_mib("VmRSS")
        )
    });
    println!(
        "findings other than the probes': {:?}",
        summarize_findings(&audit_daemon.get_findings())
            .iter()
            .filter(|gist| !gist.contains("probe-"))
            .collect::<Vec<_>>()
    );
}
