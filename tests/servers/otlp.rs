//! Traces and logs, decoded by a receiver built on opentelemetry-proto.

use crate::{
    monitoring::{Alertmanager, RUNTIME, spawn_server},
    support::{cluster::Cluster, daemon::Daemon, objects::TestDeployment, *},
};
use axum::{body::Bytes, routing::post};
use opentelemetry_proto::tonic::{
    collector::{
        logs::v1::{
            ExportLogsPartialSuccess, ExportLogsServiceRequest, ExportLogsServiceResponse, logs_service_server::*,
        },
        trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse, trace_service_server::*},
    },
    logs::v1::LogRecord,
    trace::v1::{Span, status::StatusCode},
};
use prost::Message;
use rollout_audit::model::RecordType;
use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tonic_types::{ErrorDetails, StatusExt};

#[derive(Default)]
struct CollectorState {
    spans: Vec<Span>,
    logs: Vec<LogRecord>,
    resources: String,
    is_hanging: bool,
    /// A stack of errors for the next log batches: HTTP status, gRPC code, and retry delay in seconds.
    error_responses: Vec<(u16, tonic::Code, Option<u64>)>,
    /// The `rejected_log_records` value to return for each log batch.
    rejected_count: i64,
    /// The arrival time and record count of each log batch.
    batches: Vec<(Instant, usize)>,
}

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<CollectorState>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> tonic::Result<tonic::Response<ExportTraceServiceResponse>> {
        let mut received = self.lock_unless_hanging().await;
        for batch in request.into_inner().resource_spans {
            received.resources = format!("{:?}", batch.resource);
            received.spans.extend(batch.scope_spans.into_iter().flat_map(|scope| scope.spans));
        }
        Ok(tonic::Response::new(Default::default()))
    }
}

#[tonic::async_trait]
impl LogsService for Collector {
    async fn export(
        &self,
        request: tonic::Request<ExportLogsServiceRequest>,
    ) -> tonic::Result<tonic::Response<ExportLogsServiceResponse>> {
        let mut received = self.lock_unless_hanging().await;
        let scopes = request.into_inner().resource_logs.into_iter().flat_map(|batch| batch.scope_logs);
        let logs: Vec<_> = scopes.flat_map(|scope| scope.log_records).collect();
        received.batches.push((Instant::now(), logs.len()));
        if let Some((http_status, code, retry_delay)) = received.error_responses.pop() {
            let details = retry_delay.map_or_else(ErrorDetails::new, |retry_delay| {
                ErrorDetails::with_retry_info(Some(Duration::from_secs(retry_delay)))
            });
            return Err(tonic::Status::with_error_details(code, http_status.to_string(), details));
        }
        received.logs.extend(logs);
        let partial_success = Some(ExportLogsPartialSuccess {
            rejected_log_records: received.rejected_count,
            error_message: String::new(),
        });
        Ok(tonic::Response::new(ExportLogsServiceResponse { partial_success }))
    }
}

impl Collector {
    fn received(&self) -> std::sync::MutexGuard<'_, CollectorState> {
        self.0.lock().unwrap()
    }

    async fn lock_unless_hanging(&self) -> std::sync::MutexGuard<'_, CollectorState> {
        if self.received().is_hanging {
            std::future::pending::<()>().await;
        }
        self.received()
    }

    fn listen(&self, protocol: &str, port: u16) {
        let (traces, logs) = (self.clone(), self.clone());
        if protocol == "grpc" {
            let server = tonic::transport::Server::builder()
                .add_service(TraceServiceServer::new(traces))
                .add_service(LogsServiceServer::new(logs));
            RUNTIME.spawn(server.serve(([127, 0, 0, 1], port).into()));
            return;
        }
        let traces = post(async move |body: Bytes| {
            drop(TraceService::export(&traces, tonic::Request::new(Message::decode(body).unwrap())).await)
        });
        let logs = post(async move |body: Bytes| {
            let response = LogsService::export(&logs, tonic::Request::new(Message::decode(body).unwrap())).await;
            response.map(|response| response.into_inner().encode_to_vec()).map_err(|error_status| {
                let retry_delay = error_status.get_details_retry_info().and_then(|retry| retry.retry_delay);
                (
                    error_status.message().parse::<axum::http::StatusCode>().unwrap(),
                    retry_delay.map(|retry_delay| [("retry-after", retry_delay.as_secs().to_string())]),
                    (),
                )
            })
        });
        spawn_server(port, axum::Router::new().route("/v1/traces", traces).route("/v1/logs", logs));
    }
}

fn configure_export(daemon: &mut Daemon, protocol: &str, port: u16) {
    daemon
        .command
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{port}"))
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", "1000");
}

fn to_hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn is_export_caught_up(daemon: &Daemon) -> bool {
    ["traces", "logs"].iter().all(|signal| {
        daemon.scrape_metrics().lines().any(|line| {
            line.starts_with("rollout_audit_export_backlog") && line.ends_with(&format!("\"{signal}\"}} 0"))
        })
    })
}

#[test]
fn an_attempt_is_one_trace_with_its_records_as_logs_over_both_transports() {
    for protocol in ["http/protobuf", "grpc"] {
        let (collector, port, mut demo) =
            (Collector::default(), find_free_port(), Daemon::demo(&["--cluster-name", "prod"]));
        collector.listen(protocol, port);
        configure_export(&mut demo, protocol, port);
        demo.start();
        let timeline = demo.get_timeline("cart");
        let end_record = timeline.iter().find(|record| record["outcome"] == "failed").unwrap();
        let id = end_record["id"].as_str().unwrap();
        assert!(demo.run_query(&["timeline", "cart"]).assert_success().contains(&format!("trace {id}")));
        let attempt_records: Vec<_> =
            timeline.iter().filter(|record| record["attempt"] == id && record["type"] != "change").collect();
        let count_linked_logs =
            |received: &CollectorState| received.logs.iter().filter(|log| to_hex(&log.trace_id) == id).count();
        wait_until("the logs", || count_linked_logs(&collector.received()) >= attempt_records.len());
        wait_until("the root span", || {
            collector.received().spans.iter().any(|span| to_hex(&span.trace_id) == id && span.parent_span_id.is_empty())
        });

        let received = collector.received();
        let spans: Vec<_> = received.spans.iter().filter(|span| to_hex(&span.trace_id) == id).collect();
        let names: Vec<_> = spans.iter().map(|span| span.name.as_str()).collect();
        let expected = [
            "pod start-up",
            "step 1/2 iteration",
            "step 2/2 iteration",
            "analysis passed",
            "promotion",
            "finding not-serving",
            "finding failed-promotion",
            "rollout shop/cart",
        ];
        assert!(expected.iter().all(|name| names.contains(name)), "{protocol}: {names:?}");
        let root = spans.iter().find(|span| span.parent_span_id.is_empty()).unwrap();
        let get_nanos = |field: &str| parse_time(&end_record[field]).0 as u64 * 1_000_000;
        assert_eq!(
            (root.start_time_unix_nano, root.end_time_unix_nano),
            (get_nanos("started_at"), get_nanos("ended_at"))
        );
        assert_eq!(
            root.events.iter().map(|event| event.name.as_str()).collect::<Vec<_>>(),
            ["not-serving", "failed-promotion"]
        );
        assert!(
            root.status
                .as_ref()
                .is_some_and(|status| status.code() == StatusCode::Error && status.message.starts_with("not-ready: "))
        );
        for child in spans.iter().filter(|span| span.span_id != root.span_id) {
            assert!(
                child.parent_span_id == root.span_id
                    && root.start_time_unix_nano <= child.start_time_unix_nano
                    && child.start_time_unix_nano <= child.end_time_unix_nano,
                "{child:?}"
            );
            assert!(
                child.name.starts_with("finding") || child.end_time_unix_nano <= root.end_time_unix_nano,
                "{child:?}"
            );
        }
        let logs: Vec<_> = received.logs.iter().filter(|log| to_hex(&log.trace_id) == id).collect();
        assert_eq!(
            logs.iter().map(|log| log.time_unix_nano / 1_000_000).collect::<Vec<_>>(),
            attempt_records.iter().map(|record| parse_time(&record["time"]).0 as u64).collect::<Vec<_>>()
        );
        assert!(logs.iter().all(|log| spans.iter().any(|span| span.span_id == log.span_id)));
        assert!(received.resources.contains("\"prod\"") && received.resources.contains("\"rollout-audit\""));
        let exported_text = format!("{:?}{:?}", received.spans, received.logs);
        assert!(!exported_text.contains(SECRET));
        let is_exported =
            |record_type: RecordType| exported_text.contains(&format!("StringValue({:?})", record_type.name()));
        assert!(is_exported(RecordType::Replicas), "the search must find a type that is exported");
        let mut private_types =
            <RecordType as strum::IntoEnumIterator>::iter().filter(|record_type| record_type.is_private());
        assert!(!private_types.any(is_exported));
    }
}

#[test]
fn a_batch_is_sent_again_only_when_and_if_the_collector_allows() {
    use tonic::Code::*;
    for protocol in ["http/protobuf", "grpc"] {
        let (collector, port, mut demo) = (Collector::default(), find_free_port(), Daemon::demo(&[]));
        collector.received().error_responses =
            vec![(500, ResourceExhausted, None), (503, Unavailable, None), (429, ResourceExhausted, Some(3))];
        collector.received().rejected_count = 2;
        collector.listen(protocol, port);
        configure_export(&mut demo, protocol, port);
        demo.start();
        wait_until("the export", || collector.received().batches.len() > 3 && is_export_caught_up(&demo));
        let batches = collector.received().batches.clone();
        assert!(batches[1].0 - batches[0].0 >= Duration::from_secs(3), "{protocol}");
        let get_export_count =
            |name: &str| demo.get_metric(&format!("export_{name}_total{{destination=\"logs\"}}")).unwrap() as usize;
        assert_eq!(
            (get_export_count("failures"), get_export_count("dropped")),
            (3, 256 + 2 * (batches.len() - 3)),
            "{protocol}"
        );
    }
}

#[test]
fn the_client_certificate_is_sent_to_a_collector_that_requires_it() {
    let dir = tempfile::tempdir().unwrap();
    let openssl_args = "req -x509 -newkey rsa:2048 -nodes -keyout key -out certificate -subj /CN=collector -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    run(build_tool_command("openssl").current_dir(&dir).args(openssl_args.split(' '))).assert_success();
    let [certificate, key] = ["certificate", "key"].map(|name| dir.path().join(name));
    for protocol in ["http/protobuf", "grpc"] {
        // `openssl s_server` only completes and logs the TLS handshake.
        let (port, log, mut demo) = (find_free_port(), dir.path().join(&protocol[..4]), Daemon::demo(&[]));
        let listen = format!(
            "s_server -www -accept 127.0.0.1:{port} -cert certificate -key key -CAfile certificate -Verify 1 -alpn h2,http/1.1"
        );
        let _server = Process::start(build_tool_command("openssl").current_dir(&dir).args(listen.split(' ')), &log);
        configure_export(&mut demo, protocol, port);
        let files = [("CERTIFICATE", &certificate), ("CLIENT_CERTIFICATE", &certificate), ("CLIENT_KEY", &key)];
        demo.command.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("https://127.0.0.1:{port}"));
        demo.command.envs(files.map(|(name, path)| (format!("OTEL_EXPORTER_OTLP_{name}"), path)));
        demo.start();
        wait_until("the handshake", || {
            std::fs::read_to_string(&log).unwrap().contains("depth=0 CN=collector\nverify return:1")
        });
    }
}

/// The collector and Alertmanager are down for the first half of `outage_duration`, and hang for the second.
/// Returns the daemon's resident memory after each round of releases.
fn run_receiver_outage(outage_duration: Duration, namespace: &str) -> Vec<f64> {
    let (cluster, collector, port, mut alertmanager) =
        (Cluster::shared(), Collector::default(), find_free_port(), Alertmanager::new());
    cluster.create_namespace(namespace);
    let mut daemon = Daemon::for_cluster(&cluster, "admin", &["-n", namespace, "--alertmanager", &alertmanager.url()]);
    configure_export(&mut daemon, "http/protobuf", port);
    daemon.start();
    let (mut apps, mut broken) = (
        ["a", "b", "c"].map(|name| TestDeployment::deploy(&cluster, namespace, name)),
        TestDeployment::deploy(&cluster, namespace, "broken"),
    );
    broken.release_missing_image();
    let (mut release_count, mut memory_samples) = (1, Vec::new());
    for is_hanging in [false, true] {
        if is_hanging {
            collector.received().is_hanging = true;
            collector.listen("http/protobuf", port);
            alertmanager.start();
            alertmanager.process.as_ref().unwrap().signal(libc::SIGSTOP);
        }
        let start = Instant::now();
        while start.elapsed() < outage_duration / 2 {
            release_count += 1;
            apps.iter_mut().for_each(|app| app.roll_out(&format!("app:v{release_count}")));
            wait_until("the watch to keep up", || {
                daemon.scrape_metrics().contains(&format!(
                    "workload=\"c\",workload_kind=\"Deployment\",team=\"shop\",outcome=\"succeeded\"}} {release_count}\n"
                ))
            });
            memory_samples.extend(
                daemon
                    .scrape_metrics()
                    .lines()
                    .find_map(|line| line.strip_prefix("process_resident_memory_bytes ")?.parse::<f64>().ok()),
            );
            std::thread::sleep(outage_duration / 100);
        }
    }
    assert!(daemon.get_metric("export_failures_total").unwrap() > 0.0 && collector.received().spans.is_empty());
    // The export cursors are persisted in the store, so they survive a restart.
    apps[0].apply_image("app:last");
    apps[0].reconcile();
    wait_until("the last attempt to begin", || daemon.get_metric("attempt_in_progress") == Some(1.0));
    daemon.stop();
    daemon.start();
    apps[0].complete_rollout();
    collector.received().is_hanging = false;
    alertmanager.process.as_ref().unwrap().signal(libc::SIGCONT);
    let get_root_trace_ids = || {
        collector
            .received()
            .spans
            .iter()
            .filter(|span| span.name == format!("rollout {namespace}/a"))
            .map(|span| to_hex(&span.trace_id))
            .collect::<Vec<_>>()
    };
    wait_until("delivery to resume", || {
        get_root_trace_ids().len() > release_count
            && is_export_caught_up(&daemon)
            && !alertmanager.get_notification_statuses().is_empty()
    });
    let started_attempt_ids: Vec<_> = daemon
        .get_timeline("a")
        .iter()
        .filter(|record| record["type"] == "attempt" && record["event"] == "started")
        .map(|record| record["id"].as_str().unwrap().to_owned())
        .collect();
    assert_eq!(
        (get_root_trace_ids(), alertmanager.get_notification_statuses()),
        (started_attempt_ids, vec!["firing".to_owned()])
    );
    memory_samples
}

#[test]
fn delivery_resumes_after_an_outage_of_the_receivers() {
    assert!(run_receiver_outage(Duration::from_secs(8), "outage").len() > 1);
}

#[test]
#[ignore = "long"]
fn long_memory_stays_flat_through_ten_minutes_without_receivers() {
    let memory_samples = run_receiver_outage(Duration::from_secs(600), "long-outage");
    let (baseline, last) = (memory_samples[memory_samples.len() / 4], memory_samples[memory_samples.len() - 1]);
    println!("resident memory: {baseline} bytes after a quarter, {last} at the end");
    assert!(last - baseline < 4e6);
}
