//! One Alertmanager replica and the alerts last sent to it. Another daemon may send it the same findings.

use super::{
    Settings,
    alert::{Alert, AlertFields, LEASE},
    read_trimmed_file,
};
use crate::{
    model::{SETTLE_DELAY, Time, TimeDelta},
    source::ServerClock,
};
use anyhow::{Context, Result, bail};
use reqwest::{Method, Response, StatusCode, Url};
use std::{collections::BTreeMap, time::Instant};

/// Clock skew up to this value is not corrected, so that an alert keeps its exact `starts_at`.
const MAX_CLOCK_SKEW: TimeDelta = TimeDelta::secs(30);
const ALERTS_PER_POST: usize = 200;

/// The state of an alert's finding. Only `Firing` may create or reactivate an alert.
#[derive(Clone, Copy, PartialEq)]
pub enum AlertState {
    Firing,
    Clearing,
    Unobserved,
    Ended,
}

pub struct Peer {
    client: reqwest::Client,
    url: Url,
    /// Alertmanager's clock, which it uses to decide whether an alert has ended.
    clock: ServerClock,
    last_sent: BTreeMap<AlertFields, (AlertState, AlertFields)>,
}

impl Peer {
    pub fn new(client: reqwest::Client, url: Url) -> Self {
        Self { client, url, clock: ServerClock::default(), last_sent: BTreeMap::new() }
    }

    /// Makes the next `sync_alerts` resend every alert. Called periodically, because Alertmanager loses them on
    /// restart.
    pub fn clear_last_sent(&mut self) {
        self.last_sent.clear();
    }

    /// Posts the alerts whose state or annotations differ from `last_sent`.
    pub async fn sync_alerts(&mut self, alerts: &[(AlertState, Alert)], now: Time, settings: &Settings) -> Result<()> {
        let is_unchanged = |(state, alert): &&(AlertState, Alert)| {
            self.last_sent
                .get(&alert.labels)
                .is_some_and(|last_sent| (last_sent.0, &last_sent.1) == (*state, &alert.annotations))
        };
        let changed: Vec<_> = alerts.iter().filter(|alert| !is_unchanged(alert)).collect();
        let must_fetch = changed.iter().any(|(state, _)| *state != AlertState::Firing)
            || (!changed.is_empty() && !self.clock.is_synchronized());
        let active = if must_fetch { self.fetch_active_alerts(settings).await } else { Ok(None) };
        let clock_offset = Some(self.clock.now() - now)
            .filter(|clock_offset| self.clock.is_synchronized() && clock_offset.0.abs() > MAX_CLOCK_SKEW.0)
            .unwrap_or_default();
        let apply_offset = |(state, alert): &&(AlertState, Alert)| {
            (
                *state,
                Alert {
                    starts_at: alert.starts_at + clock_offset,
                    ends_at: alert.ends_at + clock_offset,
                    ..alert.clone()
                },
            )
        };
        let should_post = |(state, alert): &(AlertState, Alert)| {
            let active = match &active {
                Ok(Some(active)) => active,
                // Without the active alerts, posting in another state could reactivate one that another daemon
                // resolved.
                Ok(None) => return matches!(state, AlertState::Firing | AlertState::Ended),
                Err(_) => return *state == AlertState::Firing,
            };
            let is_expiring = |existing: &Alert| alert.ends_at - existing.ends_at > TimeDelta(LEASE.0 / 2);
            match (state, active.get(&alert.labels)) {
                (AlertState::Firing, _) => true,
                (_, None) => false,
                (AlertState::Clearing, Some(existing)) => {
                    existing.annotations != alert.annotations || is_expiring(existing)
                }
                (AlertState::Unobserved, Some(existing)) => is_expiring(existing),
                // An alert that started after `ends_at` belongs to a later incident and must not be resolved.
                (AlertState::Ended, Some(existing)) => existing.starts_at <= alert.ends_at + SETTLE_DELAY,
            }
        };
        let alerts_to_post: Vec<_> =
            changed.iter().map(apply_offset).filter(should_post).map(|(_, alert)| alert).collect();
        for batch in alerts_to_post.chunks(ALERTS_PER_POST) {
            self.send(self.build_request(Method::POST, settings)?.json(batch))
                .await?
                .error_for_status()
                .map_err(reqwest::Error::without_url)?;
        }
        active?;
        self.last_sent.extend(
            changed.into_iter().map(|(state, alert)| (alert.labels.clone(), (*state, alert.annotations.clone()))),
        );
        Ok(())
    }

    /// `None` if the GET is rejected, as by a proxy that accepts only POST. A temporary failure is an error.
    async fn fetch_active_alerts(&self, settings: &Settings) -> Result<Option<BTreeMap<AlertFields, Alert>>> {
        let request = self.build_request(Method::GET, settings)?.query(&[("filter", r#"alertname=~"RolloutAudit.+""#)]);
        let response = self.send(request).await?;
        if response.status().is_server_error() || response.status() == StatusCode::TOO_MANY_REQUESTS {
            bail!("it responds with HTTP {} to a request for its alerts", response.status().as_u16());
        }
        let alerts: Option<Vec<Alert>> = response.json().await.ok();
        Ok(alerts.map(|alerts| alerts.into_iter().map(|alert| (alert.labels.clone(), alert)).collect()))
    }

    async fn send(&self, request: reqwest::RequestBuilder) -> Result<Response> {
        let sent_at = Instant::now();
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
        self.clock.observe(response.headers(), sent_at);
        Ok(response)
    }

    /// The files are read each time, because mounted Secrets rotate.
    pub fn build_request(&self, method: Method, settings: &Settings) -> Result<reqwest::RequestBuilder> {
        let request = self.client.request(method, self.url.clone());
        if let Some(path) = &settings.alertmanager_basic_auth_file {
            let credentials = read_trimmed_file(path)?;
            let (user, password) =
                credentials.split_once(':').with_context(|| format!("{} must hold USER:PASSWORD", path.display()))?;
            return Ok(request.basic_auth(user, Some(password)));
        }
        Ok(match &settings.alertmanager_token_file {
            Some(path) => request.bearer_auth(read_trimmed_file(path)?),
            None => request,
        })
    }
}
