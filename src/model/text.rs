//! Sanitizes text from the cluster for terminals and shell commands.

use std::borrow::Cow;

pub(super) fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Does not short-circuit, so that the loop can be vectorised.
pub(super) fn is_printable_ascii(bytes: &[u8]) -> bool {
    bytes.iter().fold(true, |is_printable, byte| is_printable & (b' '..=b'~').contains(byte))
}

/// Replaces characters that could move a terminal's cursor, end a line or reorder text.
pub fn to_printable(text: &str) -> Cow<'_, str> {
    if is_printable_ascii(text.as_bytes()) || !text.contains(is_unprintable) {
        text.into()
    } else {
        text.replace(is_unprintable, "\u{fffd}").into()
    }
}

/// Quotes `argument` as a single argument of a suggested shell command.
pub fn quote(argument: &str) -> String {
    let argument = to_printable(argument);
    shlex::try_quote(&argument).map_or_else(|_| "''".into(), Cow::into_owned)
}

pub fn is_valid_namespace(name: &str) -> bool {
    name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// `1 pod`, `2 pods`.
pub fn format_count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or_default();
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The candidate most similar to `input`, if its similarity exceeds `MIN_SIMILARITY`.
pub fn find_closest<'a>(input: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = candidates.into_iter().map(|candidate| (compute_similarity(input, candidate), candidate));
    scored
        .filter(|(score, _)| *score > MIN_SIMILARITY)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

pub const MIN_SIMILARITY: f64 = 0.75;

pub fn compute_similarity(input: &str, candidate: &str) -> f64 {
    strsim::jaro_winkler(&input.to_lowercase(), candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shell_metacharacters_are_quoted_as_one_argument() {
        assert_eq!(quote("deployment/web-1"), "deployment/web-1");
        assert_eq!(quote("a; rm -rf $HOME"), "'a; rm -rf $HOME'");
    }
}
