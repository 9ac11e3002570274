//! A read-only auditor of Kubernetes rollouts.
//! A module imports only from the groups above its own; see `docs/architecture.md`.

pub mod model;

pub mod config;

pub mod kubernetes;

pub mod projection;

pub mod diagnose;
pub mod source;
pub mod store;

pub mod detect;

pub mod engine;

pub mod pipeline;

pub mod query;

pub mod export;
pub mod render;

pub mod server;

pub mod daemon;

pub mod client;

pub mod cli;
