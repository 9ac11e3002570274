//! Tests that history survives restarts, corruption, invalid input and months of use.
//!
//! Tests named `long_*` are the full-size runs: `cargo test --test durability -- --ignored`.
//! `TEST_SEED` changes every random choice, `FUZZ_SECONDS` the length of each long fuzz run,
//! and `SOAK_WORKLOADS` and `SOAK_DAYS` the size of the long simulation.

#[path = "../support/mod.rs"]
mod support;

mod archive;
mod completeness;
mod damage;
mod fuzz;
mod releases;
mod restarts;
mod soak;
