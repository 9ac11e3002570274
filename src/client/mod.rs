//! Discovers the daemon, store or file that serves a query, and sends it to one or more clusters. It prints nothing.

mod backend;
pub mod command_target;
mod daemon_pods;
pub mod files;
mod fleet;
pub mod options;
mod tunnel;

pub use backend::{Backend, DaemonClient};
pub use fleet::{ClusterReply, QueryClient, RequestDefaults};
