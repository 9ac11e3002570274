//! Prometheus, OTLP and Alertmanager. Each reads from a snapshot or the log, so none can stall the watch.

pub mod alertmanager;
mod counters;
pub mod metrics;
pub mod otlp;
mod otlp_response;
pub mod rules;
mod spans;

pub use counters::{Counters, Destination};

/// Loads the system certificates only if `uses_tls` is true: loading is slow, and a minimal image may have none.
pub fn build_http_client(uses_tls: bool, ca_bundle: Option<&[u8]>) -> reqwest::Result<reqwest::ClientBuilder> {
    let builder = reqwest::Client::builder().user_agent(concat!("rollout-audit/", env!("CARGO_PKG_VERSION")));
    Ok(match ca_bundle {
        Some(pem) => builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(pem)?),
        None if uses_tls => builder,
        None => builder.tls_certs_only([]),
    })
}
