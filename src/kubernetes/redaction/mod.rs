//! Keeps env values, arguments and credentials out of memory, the store and every export.

pub mod allow_list;
mod digest;
mod message;
mod stored;

pub use digest::*;
pub use message::*;
pub use stored::*;
