//! Traces and logs over OTLP. Each exporter is a cursor over the log, so an outage costs no memory and loses nothing.

use super::{
    Counters, Destination,
    otlp_response::{LastResponse, RecordingClient},
    spans,
};
use crate::{
    kubernetes::redaction::redact_message,
    model::{CompactString, FindingEvent, Record, RecordPayload, Severity, json},
    query::TimelineEntry,
    source::BACKOFF,
    store::{Log, StoreLayout},
};
use anyhow::{Context, Result, bail};
use backon::BackoffBuilder;
use opentelemetry::{
    KeyValue,
    logs::{LogRecord, Logger, LoggerProvider, Severity as Level},
    trace::TraceFlags,
};
use opentelemetry_otlp::{
    LogExporter, RetryPolicy, SpanExporter, WithHttpConfig, WithTonicConfig,
    tonic_types::transport::{Certificate, ClientTlsConfig, Identity},
};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    logs::{LogBatch, LogExporter as _, SdkLogRecord, SdkLogger, SdkLoggerProvider},
    trace::SpanExporter as _,
};
use std::{sync::Arc, time::Duration};
use tokio::task::spawn_blocking;
use tracing::{Dispatch, instrument::WithSubscriber};

const BATCH_SIZE: usize = 256;
const POLL_INTERVAL: Duration = Duration::from_millis(500);

enum Sink {
    Traces(SpanExporter),
    Logs(LogExporter, SdkLogger),
}

pub struct OtlpExporter {
    sink: Sink,
    reply: LastResponse,
    subscriber: Dispatch,
    destination: Destination,
    cursor: u64,
    cluster: Option<CompactString>,
    store: Option<CompactString>,
    log: Log,
    counters: Arc<Counters>,
}

fn get_env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn get_otlp_setting(signal: &str, name: &str) -> Option<String> {
    get_env_var(&format!("OTEL_EXPORTER_OTLP_{signal}_{name}"))
        .or_else(|| get_env_var(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn read_setting_file(signal: &str, name: &str) -> Result<Option<Vec<u8>>> {
    get_otlp_setting(signal, name)
        .map(std::fs::read)
        .transpose()
        .with_context(|| format!("cannot read the file that {name} names"))
}

/// Returns the client certificate and its key, concatenated as PEM.
fn read_client_identity(signal: &str) -> Result<Option<Vec<u8>>> {
    match [read_setting_file(signal, "CLIENT_CERTIFICATE")?, read_setting_file(signal, "CLIENT_KEY")?] {
        [Some(certificate), Some(key)] => Ok(Some([certificate, key].join(&b'\n'))),
        [None, None] => Ok(None),
        _ => bail!("set both CLIENT_CERTIFICATE and CLIENT_KEY, or neither"),
    }
}

/// A macro, because the two builders share no trait. The crate's retries are disabled, because they are limited.
macro_rules! build {
    ($exporter:ty, $signal:expr, $endpoint:expr, $resource:expr, $reply:expr) => {{
        let (authority, identity) = (read_setting_file($signal, "CERTIFICATE")?, read_client_identity($signal)?);
        let secure = !$endpoint.starts_with("http://");
        let grpc = || <$exporter>::builder().with_tonic().with_retry_policy(RetryPolicy::disabled());
        let mut exporter = match get_otlp_setting($signal, "PROTOCOL").as_deref() {
            Some("grpc") if secure && get_otlp_setting($signal, "INSECURE").as_deref() != Some("true") => {
                let tls = ClientTlsConfig::new().with_enabled_roots();
                let tls = identity.iter().fold(tls, |tls, pem| tls.identity(Identity::from_pem(pem, pem)));
                grpc().with_tls_config(tls.ca_certificates(authority.map(Certificate::from_pem))).build()?
            }
            Some("grpc") => grpc().build()?,
            None | Some("http/protobuf") => {
                let timeout =
                    get_otlp_setting($signal, "TIMEOUT").and_then(|millis| millis.parse().ok()).unwrap_or(10_000);
                let client =
                    super::build_http_client(secure, authority.as_deref())?.timeout(Duration::from_millis(timeout));
                let identity = identity.map(|pem| reqwest::Identity::from_pem(&pem)).transpose()?;
                let client = identity.into_iter().fold(client, reqwest::ClientBuilder::identity).build()?;
                let http = <$exporter>::builder().with_http().with_retry_policy(RetryPolicy::disabled());
                http.with_http_client(RecordingClient(client, $reply.clone())).build()?
            }
            Some(other) => bail!("its protocol is {other:?}; use http/protobuf or grpc"),
        };
        exporter.set_resource($resource);
        exporter
    }};
}

impl OtlpExporter {
    /// Creates an exporter for each signal with an `OTEL_*` endpoint. Call it inside the runtime that will run them.
    pub fn from_environment(log: &Log, counters: &Arc<Counters>, cluster_name: Option<&str>) -> Result<Vec<Self>> {
        let has_service_name = get_env_var("OTEL_SERVICE_NAME").is_some()
            || get_env_var("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|attributes| attributes.contains("service.name="));
        let defaults = [
            (!has_service_name).then(|| KeyValue::new("service.name", env!("CARGO_PKG_NAME"))),
            cluster_name.map(|name| KeyValue::new("k8s.cluster.name", name.to_owned())),
        ];
        let mut exporters = Vec::new();
        for (destination, signal) in [(Destination::Traces, "TRACES"), (Destination::Logs, "LOGS")] {
            let is_disabled = get_env_var("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
                || get_env_var(&format!("OTEL_{signal}_EXPORTER")).as_deref() == Some("none");
            let (Some(endpoint), false) = (get_otlp_setting(signal, "ENDPOINT"), is_disabled) else { continue };
            let resource = &Resource::builder().with_attributes(defaults.iter().flatten().cloned()).build();
            let reply = LastResponse::default();
            let sink = || {
                Ok(match destination {
                    Destination::Traces => Sink::Traces(build!(SpanExporter, signal, endpoint, resource, reply)),
                    _ => Sink::Logs(
                        build!(LogExporter, signal, endpoint, resource, reply),
                        SdkLoggerProvider::builder().build().logger_with_scope(spans::build_instrumentation_scope()),
                    ),
                })
            };
            let sink = sink().map_err(|error: anyhow::Error| {
                anyhow::anyhow!(
                    "cannot export {destination} with the OTEL_EXPORTER_OTLP_* settings: {}",
                    redact_message(&format!("{error:#}"))
                )
            })?;
            // Without a saved cursor, start at the end of the log instead of exporting the retained history.
            let last_seq = log.get_sequence_numbers().0;
            let cursor = log
                .layout()
                .map_or(0, |layout| {
                    layout
                        .read_metadata(&format!("exported-{destination}"))
                        .and_then(|seq| seq.parse().ok())
                        .unwrap_or(last_seq)
                })
                .min(last_seq);
            let exporter = Self {
                sink,
                subscriber: reply.build_subscriber(),
                reply,
                destination,
                cursor,
                cluster: cluster_name.map(CompactString::from),
                store: log.layout().and_then(StoreLayout::read_id),
                log: log.clone(),
                counters: counters.clone(),
            };
            exporter.prepare_cursor_save()();
            exporters.push(exporter);
        }
        Ok(exporters)
    }

    /// Updates the backlog metric and returns a closure that persists `cursor`. If it is not run, a restart resends
    /// some records with the same IDs.
    fn prepare_cursor_save(&self) -> impl FnOnce() + use<> {
        let backlog = self.log.get_sequence_numbers().1.saturating_sub(self.cursor);
        self.counters.update_delivery_stats(self.destination, |delivery| delivery.backlog = backlog);
        let (layout, name, cursor) =
            (self.log.layout().cloned(), format!("exported-{}", self.destination), self.cursor);
        move || layout.into_iter().for_each(|layout| _ = layout.write_metadata(&name, Some(&cursor.to_string())))
    }

    /// Disk I/O uses `spawn_blocking`, so that a hung disk does not block metrics and alerts on this thread.
    pub async fn run(mut self) {
        loop {
            if self.log.get_sequence_numbers().1 <= self.cursor {
                tokio::time::sleep(POLL_INTERVAL).await;
                continue;
            }
            let (log, cursor) = (self.log.clone(), self.cursor);
            let Ok((records, next_cursor)) = spawn_blocking(move || log.read_after(cursor)).await else { return };
            let missing_count = (next_cursor - self.cursor).saturating_sub(records.len() as u64);
            self.counters.update_delivery_stats(self.destination, |delivery| delivery.dropped += missing_count);
            for batch in records.chunks(BATCH_SIZE) {
                self.deliver_batch(batch).await;
                self.cursor = batch[batch.len() - 1].seq;
                let _ = spawn_blocking(self.prepare_cursor_save()).await;
            }
            self.cursor = next_cursor;
        }
    }

    /// Retries until `batch` is accepted or fails with a non-retryable error.
    async fn deliver_batch(&self, batch: &[Record]) {
        let (destination, mut backoff, mut has_warned) = (self.destination, BACKOFF.build(), false);
        while let Err(error) = self.send_batch(batch).with_subscriber(self.subscriber.clone()).await {
            let (error, reply) = (error.to_string(), self.reply.take());
            let is_permanent = !reply.is_retryable(&error);
            if !std::mem::replace(&mut has_warned, true) || is_permanent {
                tracing::warn!(
                    "cannot export {destination}: {}; {}",
                    redact_message(&error),
                    if is_permanent { "this batch is dropped" } else { "retrying from the store" }
                );
            }
            let backlog = self.log.get_sequence_numbers().1.saturating_sub(self.cursor);
            self.counters.update_delivery_stats(destination, |delivery| {
                (delivery.failures, delivery.backlog) = (delivery.failures + 1, backlog);
                delivery.dropped += if is_permanent { batch.len() as u64 } else { 0 };
            });
            if is_permanent {
                return;
            }
            tokio::time::sleep(backoff.next().max(reply.retry_after).unwrap_or_default()).await;
        }
        let rejected = self.reply.take().rejected_count;
        if rejected > 0 {
            tracing::warn!("the collector rejected {rejected} of the {destination} in a batch");
            self.counters.update_delivery_stats(destination, |delivery| delivery.dropped += rejected);
        }
    }

    async fn send_batch(&self, batch: &[Record]) -> OTelSdkResult {
        match &self.sink {
            Sink::Traces(exporter) => {
                let spans: Vec<_> = batch.iter().filter_map(spans::build_span).collect();
                if spans.is_empty() { Ok(()) } else { exporter.export(spans).await }
            }
            Sink::Logs(exporter, logger) => {
                let (scope, logs): (_, Vec<_>) = (
                    spans::build_instrumentation_scope(),
                    batch
                        .iter()
                        .filter(|record| !record.payload.record_type().is_private())
                        .map(|record| {
                            build_log_record(
                                logger,
                                TimelineEntry {
                                    cluster: self.cluster.clone(),
                                    store: self.store.clone(),
                                    ..record.clone().into()
                                },
                            )
                        })
                        .collect(),
                );
                let logs: Vec<_> = logs.iter().map(|log| (log, &scope)).collect();
                if logs.is_empty() { Ok(()) } else { exporter.export(LogBatch::new(&logs)).await }
            }
        }
    }
}

fn build_log_record(logger: &SdkLogger, entry: TimelineEntry) -> SdkLogRecord {
    let record = &entry.record;
    let level = match &record.payload {
        RecordPayload::Finding { event: FindingEvent::Opened, finding } if finding.severity == Severity::Critical => {
            Level::Error
        }
        RecordPayload::Finding { event: FindingEvent::Opened, finding } if finding.severity == Severity::Warning => {
            Level::Warn
        }
        RecordPayload::Gap { .. } => Level::Warn,
        _ => Level::Info,
    };
    let mut log = logger.create_log_record();
    log.set_event_name("rollout.record");
    log.set_timestamp(record.time.to_system_time());
    log.set_observed_timestamp(record.time.to_system_time());
    log.set_severity_number(level);
    log.set_severity_text(level.name());
    log.add_attributes(record.key.iter().flat_map(spans::build_workload_attributes));
    log.add_attribute("rollout.record.type", record.payload.record_type().name());
    log.add_attribute("rollout.record.seq", record.seq as i64);
    log.add_attribute("rollout.record.json", json::to_line(&entry));
    log.set_body(crate::model::text::to_printable(&entry.summary).into_owned().into());
    if let Some((trace, span)) = spans::get_trace_context(record) {
        log.set_trace_context(trace, span, Some(TraceFlags::SAMPLED));
    }
    log
}
