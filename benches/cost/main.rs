//! Benchmarks of rollout-audit's resource usage. `docs/performance.md` has the method and the results.

#[path = "../../tests/support/mod.rs"]
mod support;

mod files;
mod fleet;
mod live;
mod measure;
mod served;

use clap::Parser;

#[derive(Parser)]
struct Args {
    #[command(subcommand)]
    part: Part,
    /// Ignored; `cargo bench` passes this flag
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[derive(clap::Subcommand)]
enum Part {
    /// Memory, CPU and latency on a real API server
    Live {
        /// A kube-state-metrics binary to run side by side
        #[arg(long)]
        peer: Option<std::path::PathBuf>,
        /// Number of workloads, each with ten pods and three ReplicaSets
        #[arg(long, default_value = "2000")]
        workloads: usize,
        /// Number of workloads that roll out
        #[arg(long, default_value = "200")]
        rollouts: usize,
    },
    /// Memory, CPU and query latency against a mock API server
    Served {
        #[arg(default_values = ["1500", "15000"])]
        workloads: Vec<usize>,
    },
    /// Replay and the commands that read files
    Files,
    /// Disk usage per rollout, and query latency on a full store
    Store {
        #[arg(default_value = "10000000")]
        records: u64,
    },
}

fn main() {
    match Args::parse().part {
        Part::Live { peer, workloads, rollouts } => live::run(peer.as_deref(), workloads, rollouts),
        Part::Served { workloads } => workloads.into_iter().for_each(served::run),
        Part::Files => files::benchmark_commands(),
        Part::Store { records } => files::benchmark_store(records),
    }
}
