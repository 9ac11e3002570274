//! Classifies the container runtime's pull errors, which wrap one of a few reasons in URLs and tokens.

use crate::model::PullError::{self, *};

/// In order of precedence: the error, the text that stands for it in a recording, and the runtime's own phrases.
/// Existing recordings hold the second column, so it must not change.
const PATTERNS: &[(PullError, &str, &[&str])] = &[
    (WrongPlatform, "no build for the node's platform", &["no match for platform", "no matching manifest"]),
    (RateLimited, "rate limited", &["toomanyrequests", "too many requests", "rate limit", "qps exceeded"]),
    (DiskFull, "no space left on the node", &["no space left"]),
    (
        ServerError,
        "the registry has a fault",
        &["service unavailable", "bad gateway", "internal server error", "gateway time"],
    ),
    (NotFound, "not found", &["not found", "notfound", "manifest unknown"]),
    (UntrustedCertificate, "the registry's certificate is not trusted", &["x509", "certificate"]),
    (UnknownHost, "the registry's name does not resolve", &["no such host", "server misbehaving"]),
    // An image under `localhost` must have been loaded onto the node.
    (NotOnNode, "it is not on the node", &["tcp 127.0.0.1:", "tcp [::1]:"]),
    (ConnectionRefused, "the registry refuses connections", &["connection refused"]),
    (Timeout, "the registry does not answer", &["timeout", "deadline exceeded", "connection reset"]),
    (AccessDenied, "access denied", &["unauthorized", "denied", "forbidden", "authoriz", "no basic auth"]),
];

/// Returns the error in `message`, and the text that replaces `message` in a recording.
pub fn classify_pull_error(message: &str) -> Option<(PullError, &'static str)> {
    // The image's name can contain any of the phrases.
    let words = message.split(' ').filter(|word| !word.contains(['/', '"']));
    let message = words.collect::<Vec<_>>().join(" ").to_lowercase();
    PATTERNS.iter().find_map(|(error, recorded_text, phrases)| {
        let is_match = message.ends_with(recorded_text) || phrases.iter().any(|phrase| message.contains(phrase));
        is_match.then_some((*error, *recorded_text))
    })
}
