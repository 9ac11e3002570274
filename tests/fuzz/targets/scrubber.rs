//! The output of `redact_message` is one printable line, and `redact_message` is idempotent.
#![no_main]

use rollout_audit::{kubernetes::redaction::redact_message, model::text::to_printable};

libfuzzer_sys::fuzz_target!(|message: &str| {
    let redacted = redact_message(message);
    assert_eq!(to_printable(&redacted), redacted);
    assert_eq!(redact_message(&redacted), redacted);
});
