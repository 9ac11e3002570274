//! Reduces a message from the cluster to one line of bounded length that contains no credentials.
//!
//! Only words in a safe format are kept. The line is truncated at the first possible value, whose end is unknown.

use crate::model::text::to_printable;
use aho_corasick::AhoCorasick;
use std::{borrow::Cow, sync::LazyLock};

const MAX_MESSAGE_BYTES: usize = 300;
const ELLIPSIS: &str = "…";

/// These markers are followed by a response body, a program's output or a command line.
const UNTRUSTED_TEXT_MARKERS: &[&str] = &[
    "denied the request",
    "denied request",
    "probe failed",
    "probe errored",
    "probe warning",
    "lifecycle hook",
    "query failed",
    "error response",
    "response body",
    "body:",
    "exec:",
    "exec failed",
    "command ",
    "unable to start container process",
    "pod updates may not change fields",
    "Error Message",
    "non 2xx response",
];

static UNTRUSTED_TEXT_MATCHER: LazyLock<AhoCorasick> =
    LazyLock::new(|| AhoCorasick::new(UNTRUSTED_TEXT_MARKERS).expect("a few short patterns"));

/// Phrases that are kept from the truncated part: they come from the network stack, not from a program.
const TRANSPORT_ERRORS: &[&str] = &[
    "connection refused",
    "connection reset",
    "no such host",
    "no route to host",
    "deadline exceeded",
    "i/o timeout",
    "timed out",
    "not found",
    "permission denied",
];

/// A quoted string after a word with one of these suffixes is an object name. Any other may be a secret value.
const OBJECT_NAME_PREFIXES: &[&str] = &[
    "set",
    "deployment",
    "rollout",
    "pod",
    "container",
    "volume",
    "claim",
    "secret",
    "configmap",
    "service",
    "account",
    "node",
    "namespace",
    "webhook",
    "metric",
    "gate",
    "limit",
    "template",
    "run",
    "experiment",
    "class",
    "driver",
    "podsecurity",
    "policy",
    "binding",
    "resource",
    "label",
    "ingress",
    "rule",
    "plugin",
    "new",
    "previous",
    "apps",
    "io",
];

const CREDENTIAL_SUFFIXES: &[&str] = &[
    "token",
    "password",
    "passwd",
    "pwd",
    "passphrase",
    "secret",
    "apikey",
    "_key",
    "-key",
    "accountkey",
    "accesskey",
    "authorization",
    "credential",
    "credentials",
];

/// Idempotent, so replaying a recording produces the same text.
pub fn redact_message(message: &str) -> String {
    // The output of one rule may match another, so repeat until the text is unchanged.
    const MAX_PASSES: usize = 8;
    let mut text = Cow::from(message);
    for _ in 0..MAX_PASSES {
        let redacted = redact_once(&text);
        if redacted == text {
            return redacted;
        }
        text = redacted.into();
    }
    String::new()
}

fn redact_once(message: &str) -> String {
    let line = message.trim().lines().next().unwrap_or_default();
    let line = normalize_known_formats(&line[..line.floor_char_boundary(8 * MAX_MESSAGE_BYTES)]);
    let line = redact_quoted_values(&line);
    let untrusted_start = find_untrusted_text(&line);
    let mut redacted = String::with_capacity(line.len());
    let end = copy_safe_words(&line[..untrusted_start.unwrap_or(line.len())], &mut redacted);
    if let Some(rest) = end.or(untrusted_start).map(|end| &line[end..]) {
        redacted.truncate(redacted.trim_end_matches([':', ' ']).len());
        let status = ["statuscode: ", "code: ", "HTTP "]
            .iter()
            .find_map(|marker| rest.split_once(marker)?.1.get(..3).filter(|code| code.parse::<u16>().is_ok()));
        match (status, TRANSPORT_ERRORS.iter().find(|error| rest.contains(**error))) {
            (Some(status), _) => redacted.extend([": HTTP ", status]),
            (None, Some(error)) => redacted.extend([": ", error]),
            (None, None) if end.is_some() => redacted.extend([" ", ELLIPSIS]),
            (None, None) => {}
        }
    }
    let mut redacted = to_printable(redacted.trim_start_matches([':', ' '])).into_owned();
    if redacted.len() > MAX_MESSAGE_BYTES {
        let end = redacted[..redacted.floor_char_boundary(MAX_MESSAGE_BYTES - ELLIPSIS.len() - 1)]
            .rfind(' ')
            .map_or(0, |space| space + 1);
        redacted.replace_range(end.., ELLIPSIS);
    }
    redacted
}

/// Rewrites known message formats whose useful part the generic rules would remove.
fn normalize_known_formats(line: &str) -> Cow<'_, str> {
    if let Some((count, reasons)) = line.split_once(" nodes are available: ") {
        let reasons = [" preemption:", " no new claims"]
            .iter()
            .fold(reasons, |reasons, end| reasons.split(end).next().unwrap_or_default());
        // Nearly every cluster has tainted nodes, so those come last.
        let mut reasons: Vec<_> = reasons
            .trim_end_matches(['.', ','])
            .split(", ")
            .map(|reason| match reason.split_once('{') {
                Some((prefix, taint)) => format!("{prefix}{}", taint.split([':', '}']).next().unwrap_or_default()),
                None => reason.into(),
            })
            .collect();
        reasons.sort_by_key(|reason| reason.contains("taint"));
        format!("{count} nodes are available: {}", reasons.join(", ")).into()
    } else if line.contains("violates PodSecurity") {
        let outside_brackets = line
            .split(" (")
            .enumerate()
            .map(|(index, part)| if index == 0 { part } else { part.split_once(')').map_or("", |(_, rest)| rest) });
        outside_brackets
            .collect::<String>()
            .replace(":latest", "")
            .replace(":v1.", "-v1.")
            .replace(" != ", " is not ")
            .replace("=true", "")
            .into()
    } else if let Some((prefix, (_, description))) =
        line.split_once("rpc error: code = ").and_then(|(prefix, rest)| Some((prefix, rest.split_once(" desc = ")?)))
    {
        normalize_known_formats(&format!("{prefix}{description}")).into_owned().into()
    } else if let Some((prefix, (_, reason))) =
        line.split_once("plugin type=").and_then(|(prefix, rest)| Some((prefix, rest.split_once(" failed ")?)))
    {
        format!("{prefix}the network plugin failed {reason}").into()
    } else {
        line.into()
    }
}

/// Validation errors quote the offending value: `field: Invalid value: "…": reason`.
fn redact_quoted_values(line: &str) -> Cow<'_, str> {
    let Some((prefix, rest)) = line.split_once(" value: ") else { return line.into() };
    let end = if rest.starts_with('"') { "\": " } else { ": " };
    let first = rest.split(" value: ").next().unwrap_or_default();
    match first.strip_prefix(ELLIPSIS).and_then(|rest| rest.split_once(": ")).or(first.rsplit_once(end)) {
        Some((_, reason)) => format!("{prefix} value: {ELLIPSIS}: {reason}").into(),
        None => format!("{prefix} value: {ELLIPSIS}").into(),
    }
}

fn find_untrusted_text(line: &str) -> Option<usize> {
    // Flagger: "<hook type> check <name> failed <the webhook's response>".
    let hook = [" check ", " hook "]
        .iter()
        .find_map(|word| line.find(word))
        .and_then(|index| Some(index + line[index..].find(" failed ")? + " failed".len()));
    let marker =
        UNTRUSTED_TEXT_MATCHER.find(line).map(|marker| line[..marker.end()].trim_end_matches([':', ' ']).len());
    hook.into_iter().chain(marker).min()
}

/// Copies words to `redacted` until the first unsafe word, and returns that word's byte offset.
fn copy_safe_words(line: &str, redacted: &mut String) -> Option<usize> {
    let (mut previous, mut position) = ("", 0);
    for segment in line.split_inclusive(' ') {
        let word = segment.trim_end_matches(' ');
        match redact_word(word, previous, line) {
            Some(redacted_word) => redacted.extend([&redacted_word, &segment[word.len()..]]),
            None => return Some(position),
        }
        (previous, position) = (if word.is_empty() { previous } else { word }, position + segment.len());
    }
    None
}

fn ends_with_any(word: &str, suffixes: &[&str]) -> bool {
    suffixes.iter().any(|suffix| {
        word.len()
            .checked_sub(suffix.len())
            .and_then(|index| word.get(index..))
            .is_some_and(|end| end.eq_ignore_ascii_case(suffix))
    })
}

pub(super) fn is_credential_name(name: &str) -> bool {
    ends_with_any(name, CREDENTIAL_SUFFIXES)
}

pub(super) fn is_random_token(word: &str) -> bool {
    word.split(|c: char| !c.is_ascii_alphanumeric())
        .any(|run| run.len() >= 20 && run.contains(|c: char| c.is_ascii_digit()))
}

fn redact_word<'a>(word: &'a str, previous: &str, line: &str) -> Option<Cow<'a, str>> {
    if matches!(previous, "Bearer" | "Basic") || previous.strip_suffix(':').is_some_and(is_credential_name) {
        return None;
    }
    let inner = word.trim_start_matches(['(', '[']).trim_end_matches([',', '.', ':', ';', ')', ']']);
    let unquoted = inner.trim_matches(['"', '\'']);
    if let Some((scheme, address)) = unquoted.split_once("://") {
        // Remove the path too: chat and CI webhook URLs contain their token there.
        let host = address.rsplit('@').next()?.split(['/', '?', '#']).next()?;
        let is_host = is_safe_word(scheme)
            && is_safe_word(host)
            && !address.split('@').rev().skip(1).any(|user| user.contains(['?', '#']));
        return is_host.then(|| word.replacen(address, host, 1).into());
    }
    let is_safe = if inner.starts_with(['"', '\'']) {
        let is_closed = inner.len() > 1 && inner.ends_with(['"', '\'']);
        let is_name = [previous, previous.trim_end_matches([':', 's'])]
            .iter()
            .any(|noun| ends_with_any(noun, OBJECT_NAME_PREFIXES));
        // If the quotes close within the word, the value's end is known, so only the value is replaced.
        if is_closed && !(is_name && is_safe_word(unquoted)) {
            return Some(word.replacen(inner, ELLIPSIS, 1).into());
        }
        is_closed
    } else if let Some((resource, quantity)) = inner.split_once('=') {
        let is_quantity = |amount: &str| amount.starts_with(|c: char| c.is_ascii_digit()) && amount.len() <= 20;
        line.contains("exceeded quota")
            && is_safe_word(resource)
            && quantity.split(',').enumerate().all(|(index, item)| {
                is_quantity(if index == 0 { item } else { item.rsplit('=').next().unwrap_or_default() })
            })
    } else {
        matches!(inner, "<" | ">" | "-") || is_safe_word(inner)
    };
    let follows_credential = ends_with_any(previous, &["token", "password", "passphrase"])
        && !inner.bytes().all(|byte| byte.is_ascii_lowercase());
    let is_token = follows_credential || is_random_token(inner);
    is_safe.then(|| if is_token { word.replacen(inner, ELLIPSIS, 1).into() } else { word.into() })
}

/// Accepts a word, a name, a number or `host:port`. Rejects a flag or a key-value pair.
fn is_safe_word(word: &str) -> bool {
    let (name, port) = word.split_once(':').unwrap_or((word, "0"));
    let is_allowed = |c: char| c.is_alphanumeric() || "._-/%()[]'+,…\u{fffd}".contains(c);
    !name.starts_with('-')
        && name.chars().all(is_allowed)
        && port.bytes().all(|byte| byte.is_ascii_digit() || byte == b':')
        && port.len() <= 5
}

/// Removes a user, password or query. They are invalid in an image name, but occur in practice.
pub fn strip_image_credentials(image: &str) -> &str {
    let name_end = ["@sha256:", "@sha512:"].iter().find_map(|digest| image.rfind(digest)).unwrap_or(image.len());
    let start = image[..name_end].rfind('@').map_or(0, |index| index + 1);
    image[start..].split(['?', '#', ' ', '=', ';']).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, test_runner::RngSeed};

    #[test]
    fn redaction_keeps_the_cause_and_removes_possible_secrets() {
        #[rustfmt::skip]
        let cases = [
            ("Halt a.b advancement pre-rollout check smoke failed POST http://ci:x@h:1/run?token=S3 giving up: connection refused",
             "Halt a.b advancement pre-rollout check smoke failed: connection refused"),
            ("Halt a.b advancement external check load failed S3 is the body", "Halt a.b advancement external check load failed"),
            ("Post \"https://u:S3@hooks.example/T0/S3?k=S3\": EOF", "Post \"https://hooks.example\": EOF"),
            ("weight updated \nthen paused", "weight updated"),
            ("Readiness probe failed: HTTP probe failed with statuscode: 404", "Readiness probe failed: HTTP 404"),
            ("Liveness probe failed: user S3 rejected", "Liveness probe failed"),
            ("env[0].value: Invalid value: \"S3: x\": must be set", "env[0].value: Invalid value: …: must be set"),
            ("error: exec: \"run --key S3\": executable file not found in $PATH", "error: exec: not found"),
            ("ran --db=S3 --user S3", "ran …"),
            ("sent Bearer S3", "sent Bearer …"),
            ("bad password: S3", "bad password …"),
            ("mount failed with -o a=b,password=S3: permission denied", "mount failed with: permission denied"),
            ("cannot use AccountName=a;AccountKey=S3", "cannot use …"),
            ("cannot open user:S3@tcp(db)/shop", "cannot open …"),
            ("cannot log in as admin:S3", "cannot log in as …"),
            ("bad variable \"name=two S3\" in it", "bad variable …"),
            ("cannot parse \"S3\" as a number", "cannot parse … as a number"),
            ("rejected ghp_S3aaaaaaaaaaaaaaaaaaaa77", "rejected …"),
            ("with password S3 and token 3f9a3f9a3f9a3f9a3f9a3f9a, the token has expired", "with password … and token …, the token has expired"),
            ("no network for sandbox \"3f9a\": failed to assign an IP address", "no network for sandbox …: failed to assign an IP address"),
            ("references non-existent secret key: tls.crt", "references non-existent secret key: tls.crt"),
            ("admission webhook \"w\" denied the request: env S3 is banned", "admission webhook \"w\" denied the request"),
            ("bad reply {\"token\":\"S3\"}", "bad reply …"),
            ("first \u{1b}[2J\nS3", "first …"),
            ("success rate 97.20% < 99%", "success rate 97.20% < 99%"),
            ("exceeded quota: a, requested: cpu=1,memory=2Gi, used: cpu=2", "exceeded quota: a, requested: cpu=1,memory=2Gi, used: cpu=2"),
            ("couldn't find key URL in Secret shop/db", "couldn't find key URL in Secret shop/db"),
            ("MountVolume.SetUp failed for volume \"a\" : configmap \"b\" not found", "MountVolume.SetUp failed for volume \"a\" : configmap \"b\" not found"),
            ("attach failed: rpc error: code = Internal desc = the disk is busy", "attach failed: the disk is busy"),
            ("0/6 nodes are available: 3 node(s) had untolerated taint {a.io/b: S3}, 3 Insufficient cpu. preemption: 0/6",
             "0/6 nodes are available: 3 Insufficient cpu, 3 node(s) had untolerated taint a.io/b"),
            ("violates PodSecurity \"restricted:latest\": runAsNonRoot != true (pod must set a=true), seccompProfile (pod must)",
             "violates PodSecurity \"restricted\": runAsNonRoot is not true, seccompProfile"),
        ];
        for (message, expected) in cases {
            assert_eq!(redact_message(message), expected);
            assert_eq!(redact_message(expected), expected);
        }
        assert!(redact_message(&"é ".repeat(9000)).len() <= MAX_MESSAGE_BYTES);
    }

    #[test]
    fn only_credentials_are_stripped_from_an_image() {
        for (image, redacted) in [
            ("user:S3@registry.example/app:1", "registry.example/app:1"),
            ("https://user:S@3@registry.example/app@sha256:ab", "registry.example/app@sha256:ab"),
            ("registry.example/app:1?token=S3", "registry.example/app:1"),
            ("registry.example:5000/app:1@sha256:ab", "registry.example:5000/app:1@sha256:ab"),
        ] {
            assert_eq!(strip_image_credentials(image), redacted);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_value_is_redacted_at_any_position(
            before in "([a-z]{1,6}[:,;]? ){0,4}",
            form in "(-o [a-z]=b,pw=|--[a-z]{3}[ =]|[A-Za-z]{1,8}=|\"[a-z]{2}=two |'[a-z]{2}=a |a=b;Key=|user:|https://u:|token: )",
            after in "(@h/x|@tcp\\(db\\)/x)( [a-z\"':]{1,6}){0,3}",
        ) {
            let redacted = redact_message(&format!("{before}{form}Hunter{after}"));
            prop_assert!(!redacted.contains("Hunter"), "{}", redacted);
            prop_assert_eq!(redact_message(&redacted), redacted);
        }
    }
}
