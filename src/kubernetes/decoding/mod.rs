//! Decodes objects, and the parts that all kinds share. Only the fields that are read are decoded.
//!
//! The structs mirror Kubernetes JSON and serialize back to it, which is how `record` writes objects.

mod cache;
mod conditions;
mod defaults;
mod digests;
mod lenient;
mod meta;
mod object;
mod peek;
mod pod_template;
mod values;

pub use cache::*;
pub use conditions::*;
pub use defaults::*;
pub use digests::*;
pub use meta::*;
pub use object::*;
pub use peek::*;
pub use pod_template::*;
pub use values::*;

/// Declares structs that mirror Kubernetes JSON. Every field may be missing.
macro_rules! wire {
    ($($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Default, serde::Deserialize, serde::Serialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $($(#[$attribute])* pub $field: $type,)* }
    )*};
}
pub(crate) use wire;
