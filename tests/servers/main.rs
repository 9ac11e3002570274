//! Integration tests against real servers. `scripts/test` installs them and runs this target; plain `cargo test` skips
//! it.

#[path = "../support/mod.rs"]
mod support;

mod advice;
mod alerts;
mod clocks;
mod crashes;
mod credentials;
mod deploy;
mod dumps;
mod fleet;
mod full_disk;
mod lagging_cache;
mod live;
mod metrics;
mod monitoring;
mod mount;
mod node;
mod notifications;
mod otlp;
mod outages;
mod overload;
mod page;
mod protobuf;
mod proxy;
mod relay;
mod replicas;
mod terminating_namespace;
mod throttling;
mod tunnel;
mod unavailable_alertmanager;
mod wait;
mod wait_evidence;
mod watch_coverage;
mod wrong_cluster;
