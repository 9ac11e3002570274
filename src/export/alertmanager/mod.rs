//! Sends findings directly to Alertmanager as alerts.

mod alert;
mod peer;

use super::{Counters, Destination, build_http_client};
use crate::{
    kubernetes::redaction::redact_message,
    model::{CompactString, Finding, FindingEvent, FindingKind, Record, RecordPayload, RecordType, Severity, Time},
    pipeline::{Pipeline, RecordListener},
    projection::StateProjection,
    source::cluster::format_root_cause,
    store::Selection,
};
use alert::{Alert, LEASE};
use anyhow::{Context, Result, anyhow, bail};
use futures::future::join_all;
use peer::{AlertState, Peer};
use reqwest::{Method, Url};
use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};
use tokio::{sync::watch, time::Instant};

const RESEND_INTERVAL: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_secs(3);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// The minimum interval between posts, so that a burst of changes is coalesced.
const MIN_POST_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Alerts")]
pub struct Settings {
    /// Send alerts here; repeat it, or name a headless Service, to reach every replica
    #[arg(long = "alertmanager", value_name = "URL")]
    pub urls: Vec<String>,
    /// A file that holds a bearer token
    #[arg(long, value_name = "FILE", requires = "urls", conflicts_with = "alertmanager_basic_auth_file")]
    pub alertmanager_token_file: Option<PathBuf>,
    /// A file that holds USER:PASSWORD
    #[arg(long, value_name = "FILE", requires = "urls")]
    pub alertmanager_basic_auth_file: Option<PathBuf>,
    /// A PEM file of the certificate authorities to trust, instead of the system's
    #[arg(long, value_name = "FILE", requires = "urls")]
    pub alertmanager_ca_file: Option<PathBuf>,
    /// A link for each alert, with {namespace}, {workload}, {kind}, {cluster}, {finding} and {trace_id} filled in
    #[arg(long, value_name = "TEMPLATE")]
    pub dashboard_url: Option<String>,
    /// Where you publish docs/findings.md; each alert links to its finding's heading there
    #[arg(long, value_name = "URL")]
    pub runbook_url: Option<String>,
    /// The namespace label of cluster-level findings: an AlertmanagerConfig routes only alerts that have one.
    #[arg(skip)]
    pub own_namespace: Option<CompactString>,
}

/// Wakes the notifiers when a finding that alerts opens, changes or resolves.
pub struct FindingChanges(watch::Sender<()>);

impl Default for FindingChanges {
    fn default() -> Self {
        Self(watch::channel(()).0)
    }
}

impl RecordListener for FindingChanges {
    fn on_record(&self, record: &Record, _: &StateProjection) {
        if matches!(&record.payload, RecordPayload::Finding { finding, .. } if finding.should_alert_unless_muted()) {
            self.0.send_replace(());
        }
    }
}

/// Sends alerts to one `--alertmanager` URL, independently of the other URLs.
pub struct Notifier {
    url: Url,
    settings: Settings,
    ca_bundle: Option<Vec<u8>>,
    cluster_name: Option<String>,
    pipeline: Arc<Pipeline>,
    counters: Arc<Counters>,
    changes: watch::Receiver<()>,
    peers: BTreeMap<SocketAddr, Peer>,
}

fn read_trimmed_file(path: &PathBuf) -> Result<String> {
    Ok(std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?.trim().to_owned())
}

impl Notifier {
    pub fn from_settings(
        settings: &Settings,
        cluster_name: Option<&str>,
        pipeline: &Arc<Pipeline>,
        counters: &Arc<Counters>,
        changes: &FindingChanges,
    ) -> Result<Vec<Self>> {
        let ca_bundle =
            settings.alertmanager_ca_file.as_ref().map(read_trimmed_file).transpose()?.map(String::into_bytes);
        let notifier = |url: &String| {
            let parsed =
                Url::parse(&format!("{}/api/v2/alerts", url.trim_end_matches('/').trim_end_matches("/api/v2/alerts")));
            let Some(url) = parsed.ok().filter(|url| matches!(url.scheme(), "http" | "https")) else {
                bail!("--alertmanager takes a URL such as http://alertmanager:9093")
            };
            counters.update_delivery_stats(Destination::Alertmanager, |_| ());
            let notifier = Self {
                url,
                settings: settings.clone(),
                ca_bundle: ca_bundle.clone(),
                cluster_name: cluster_name.map(String::from),
                pipeline: pipeline.clone(),
                counters: counters.clone(),
                changes: changes.0.subscribe(),
                peers: BTreeMap::new(),
            };
            notifier.create_peer(None)?.build_request(Method::POST, settings).map(|_| notifier)
        };
        settings.urls.iter().map(notifier).collect()
    }

    pub async fn run(mut self) {
        let (mut is_failing, mut resend_at) = (false, Instant::now());
        loop {
            self.changes.mark_unchanged();
            if Instant::now() >= resend_at {
                self.peers.values_mut().for_each(Peer::clear_last_sent);
                resend_at = Instant::now() + RESEND_INTERVAL;
            }
            let pipeline = self.pipeline.clone();
            let (alerts, result) = match tokio::task::spawn_blocking(move || collect_alert_findings(&pipeline)).await {
                Ok((now, findings)) => {
                    let alerts = self.build_alerts(&findings, now);
                    let result = self.post_alerts(&alerts, now).await;
                    (alerts, result)
                }
                Err(_) => (Vec::new(), Err(anyhow!("collecting the alerts panicked"))),
            };
            let redacted_url = || redact_message(self.url.as_str());
            match (&result, std::mem::replace(&mut is_failing, result.is_err())) {
                (Err(error), false) => {
                    tracing::warn!(
                        "cannot send alerts to {}: {}; trying again",
                        redacted_url(),
                        format_root_cause(error.as_ref())
                    )
                }
                (Ok(()), true) => tracing::info!("alert delivery to {} resumed", redacted_url()),
                _ => {}
            }
            self.counters.update_delivery_stats(Destination::Alertmanager, |delivery| {
                (delivery.failures, delivery.backlog) =
                    (delivery.failures + u64::from(is_failing), if is_failing { alerts.len() as u64 } else { 0 })
            });
            // No record is written when an unobserved finding becomes observable again, so poll for it.
            let needs_retry = is_failing || alerts.iter().any(|(state, _)| *state == AlertState::Unobserved);
            let wake_at = if needs_retry { Instant::now() + RETRY_INTERVAL } else { resend_at };
            tokio::time::sleep(MIN_POST_INTERVAL).await;
            let _ = tokio::time::timeout_at(wake_at, self.changes.changed()).await;
        }
    }

    fn build_alerts(&self, findings: &[(AlertState, Finding)], now: Time) -> Vec<(AlertState, Alert)> {
        let alerts = findings.iter().map(|(state, finding)| {
            (*state, Alert::from_finding(finding, now, &self.settings, self.cluster_name.as_deref()))
        });
        // An open alert replaces a resolved one with the same labels.
        let by_labels: BTreeMap<_, _> = alerts.map(|alert| (alert.1.labels.clone(), alert)).collect();
        let mut alerts: Vec<_> = by_labels.into_values().collect();
        // Alertmanager notifies immediately for an old `starts_at`, so send the alerts that inhibit others first.
        alerts.sort_by_key(|(_, alert)| (alert.labels["severity"] != "critical", alert.starts_at));
        alerts
    }

    fn create_peer(&self, address: Option<SocketAddr>) -> Result<Peer> {
        let builder = build_http_client(self.url.scheme() == "https", self.ca_bundle.as_deref())?
            .timeout(REQUEST_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        Ok(Peer::new(
            builder.resolve_to_addrs(self.url.host_str().unwrap_or_default(), address.as_slice()).build()?,
            self.url.clone(),
        ))
    }

    /// Posts to every address that the host resolves to: Alertmanager replicas share silences but not alerts.
    async fn post_alerts(&mut self, alerts: &[(AlertState, Alert)], now: Time) -> Result<()> {
        if alerts.is_empty() {
            return Ok(());
        }
        let host = format!(
            "{}:{}",
            self.url.host_str().unwrap_or_default(),
            self.url.port_or_known_default().unwrap_or_default()
        );
        let mut addresses: Vec<_> =
            tokio::time::timeout(REQUEST_TIMEOUT, tokio::net::lookup_host(host)).await??.collect();
        // On a dual-stack cluster, the IPv4 and IPv6 addresses belong to the same replicas.
        if addresses.iter().any(SocketAddr::is_ipv4) {
            addresses.retain(SocketAddr::is_ipv4);
        }
        self.peers.retain(|address, _| addresses.contains(address));
        for address in addresses {
            if !self.peers.contains_key(&address) {
                self.peers.insert(address, self.create_peer(Some(address))?);
            }
        }
        join_all(self.peers.values_mut().map(|peer| peer.sync_alerts(alerts, now, &self.settings)))
            .await
            .into_iter()
            .collect()
    }
}

/// Returns the current time and the findings to send: those resolved within `LEASE`, then the open ones.
/// Both are persisted first, so a restarted daemon sends identical alerts.
fn collect_alert_findings(pipeline: &Pipeline) -> (Time, Vec<(AlertState, Finding)>) {
    let engine = pipeline.lock_engine();
    let now = engine.now();
    let get_state = |open: &Finding| match open.cleared_at {
        // An alert whose finding was muted after it fired must also be resolved.
        _ if open.is_muted(now) => AlertState::Ended,
        _ if engine.is_firing(open) => AlertState::Firing,
        Some(_) if engine.has_watch_coverage() => AlertState::Clearing,
        _ => AlertState::Unobserved,
    };
    let open = engine.projection().open_findings().filter(|open| open.should_alert_unless_muted());
    let open: Vec<_> = open.map(|open| (get_state(open), open.clone())).collect();
    drop(engine);
    let has_alerted = |record: &Record| matches!(&record.payload, RecordPayload::Finding { event: FindingEvent::Resolved, finding } if finding.should_alert_unless_muted());
    let recent = pipeline.log.read(
        &Selection::default().with_types(&[RecordType::Finding]).with_range(Some(now - LEASE), None, 0),
        10_000,
        has_alerted,
    );
    let resolved = recent.records.into_iter().filter_map(|record| {
        if let RecordPayload::Finding { finding, .. } = record.payload {
            Some((AlertState::Ended, *finding))
        } else {
            None
        }
    });
    // A mass failure that escalated to critical may have been sent as a warning; resolve that alert.
    let findings: Vec<_> = resolved.chain(open).collect();
    let escalated = findings
        .iter()
        .filter(|(_, finding)| (finding.kind, finding.severity) == (FindingKind::MassFailure, Severity::Critical));
    let superseded_warnings = escalated.map(|(_, finding)| {
        (
            AlertState::Ended,
            Finding { severity: Severity::Warning, resolved_at: finding.resolved_at.or(Some(now)), ..finding.clone() },
        )
    });
    (now, superseded_warnings.chain(findings.clone()).collect())
}
