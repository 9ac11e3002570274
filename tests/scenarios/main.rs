//! Scenarios run in a simulated cluster, whose watch stream the real program evaluates.

mod advice;
mod argo;
mod builtin;
mod causes;
mod controllers;
mod flagger;
mod kubeblocks;
mod kubelet;
mod mass_failure;
mod simulated_cluster;
#[path = "../support/mod.rs"]
mod support;
mod verdicts;
