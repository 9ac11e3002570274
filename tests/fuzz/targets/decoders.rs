//! Any JSON, read as any kind, is rejected or decoded, and the JSON that `record` writes for it decodes again.
#![no_main]

use rollout_audit::{
    kubernetes::decoding::{DecodedObject, Framing},
    model::Kind,
};

libfuzzer_sys::fuzz_target!(|event: &str| {
    for kind in Kind::iter_watched().filter(|kind| event.contains(kind.api.kind)) {
        if let Ok(decoded) = DecodedObject::from_framed(kind, event, Framing::WatchEvent) {
            let recorded = decoded.object.to_json().unwrap().to_string();
            assert_eq!(
                DecodedObject::from_json(kind, &recorded).unwrap().get_namespace_and_name(),
                decoded.get_namespace_and_name()
            );
            decoded.into_update();
        }
    }
});
