//! Renders query responses as text, Markdown and CSV.

mod diff;
mod fold;
pub mod markdown;
mod postmortem;
pub mod releases;
mod report;
pub mod table;
pub mod text;
