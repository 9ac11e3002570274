//! Tests of the command line on recordings and files. They need no external programs.

#[path = "../support/mod.rs"]
mod support;

mod cases;
mod docs;
mod dumps;
mod inputs;
mod layers;
mod public_names;
mod queries;
mod recordings;
mod records;
mod releases;
mod replays;
mod templates;
