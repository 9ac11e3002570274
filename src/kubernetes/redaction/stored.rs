//! Removes credentials that earlier releases stored in records. It runs when such a record is read.
//!
//! A record mixes generated text with text from the cluster. Text that is entirely from the cluster is redacted
//! again. In other text, only words that look like credentials are removed.

use super::{is_credential_name, is_random_token, redact_message};
use crate::model::Reason;
use serde::Deserialize;
use serde_json::Value;
use std::borrow::Cow;

/// The values under these keys are either shown on purpose, or are commands that hold no text from a message.
const VERBATIM_KEYS: [&str; 6] = ["annotations", "command", "labels", "own_labels", "segments", "values"];

/// Removes `USER:PASSWORD@` from a URL, an image name or a connection string.
pub fn remove_user_info(word: &str) -> Cow<'_, str> {
    let name_end = ["@sha256:", "@sha512:"].iter().find_map(|digest| word.rfind(digest)).unwrap_or(word.len());
    let Some((before_at_sign, _)) = word[..name_end].rsplit_once('@') else { return word.into() };
    let after_at_sign = &word[before_at_sign.len() + 1..];
    // Neither an email address nor a path such as `/users/@me` has a password, or a path after the host.
    if !before_at_sign.contains(':') && (before_at_sign.contains(['/', '=']) || !after_at_sign.contains('/')) {
        return word.into();
    }
    let opening_length = before_at_sign.len() - before_at_sign.trim_start_matches(['(', '[', '"', '\'']).len();
    let prefix_length = before_at_sign.find("://").map_or(opening_length, |index| index + "://".len());
    format!("{}{after_at_sign}", &before_at_sign[..prefix_length]).into()
}

fn redact_text(text: &str) -> String {
    let mut redacted = String::with_capacity(text.len());
    for segment in text.split_inclusive(char::is_whitespace) {
        let word = remove_user_info(segment.trim_end());
        let word = word.split_once('?').filter(|(_, query)| query.contains('=')).map_or(&*word, |(path, _)| path);
        let assigns_credential = word.match_indices('=').any(|(index, _)| is_credential_name(&word[..index]));
        redacted.extend([if assigns_credential { "…" } else { word }, &segment[segment.trim_end().len()..]]);
    }
    redacted
}

/// `redact_message` also truncates at harmless punctuation, so it is applied only if a word looks like a value.
fn may_contain_value(message: &str) -> bool {
    message.split_whitespace().any(|word| {
        let word = word.trim_end_matches([':', ',', '.']);
        let is_pair = word.split_once(':').is_some_and(|(_, value)| value.parse::<u16>().is_err());
        is_pair || word.contains(['=', '@', '"']) || is_credential_name(word) || is_random_token(word)
    })
}

/// Redacts every string in the JSON of a record or of a workload's state.
fn redact_value(value: &mut Value) {
    match value {
        Value::String(text) => *text = redact_text(text),
        Value::Array(items) => items.iter_mut().for_each(redact_value),
        Value::Object(members) => {
            use Reason::{InvalidSpec, PodRefused, Sandbox, Unknown, Volume};
            let reason = members.get("reason").and_then(|reason| Reason::deserialize(reason).ok());
            let detail_is_message = matches!(reason, Some(InvalidSpec | PodRefused | Sandbox | Unknown | Volume));
            for (key, member) in members.iter_mut().filter(|(key, _)| !VERBATIM_KEYS.contains(&key.as_str())) {
                match member {
                    Value::String(text)
                        if (key == "message" || (key == "detail" && detail_is_message)) && may_contain_value(text) =>
                    {
                        *text = redact_message(text)
                    }
                    _ => redact_value(member),
                }
            }
        }
        _ => {}
    }
}

/// Applies `redact_value` to JSON text. The text is parsed only if a rule could match.
pub fn redact_json(json: &str) -> Cow<'_, str> {
    let is_candidate = json.contains(['@', '=']) || ["\"message\"", "\"detail\""].iter().any(|key| json.contains(key));
    let Some(original) = is_candidate.then(|| serde_json::from_str::<Value>(json).ok()).flatten() else {
        return json.into();
    };
    let mut redacted = original.clone();
    redact_value(&mut redacted);
    // `Value` sorts the keys of each object, so unchanged text is returned as it is.
    if redacted == original { json.into() } else { redacted.to_string().into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_in_the_form_of_a_credential_change() {
        for (text, expected) in [
            ("probe (GET http://u:S/3@h/x on port 80)", "probe (GET http://h/x on port 80)"),
            ("go back to revision 1 (ci:S3@registry.example/app:1)", "go back to revision 1 (registry.example/app:1)"),
            ("S3@registry.example/app:1@sha256:ab", "registry.example/app:1@sha256:ab"),
            ("registry.example/app:1?token=S3 cannot be pulled", "registry.example/app:1 cannot be pulled"),
            ("volume: mount -o a=b,password=S3 failed", "volume: mount -o … failed"),
            ("AccountName=a;AccountKey=S3", "…"),
        ] {
            assert_eq!(redact_text(text), expected);
        }
        for text in ["app:1@sha256:ab", "GET /users/@me", "they lack app=cart,\ttier=web", "by ops@example.com"] {
            assert_eq!(redact_text(text), text);
        }
    }
}
