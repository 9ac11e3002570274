//! A stored record: the tab-separated columns `SEQ MILLISECONDS NAME/NAMESPACE/KIND ATTEMPT FLAGS JSON-PAYLOAD`.
//! The key starts with the name to allow lookup by name alone. It is empty for cluster-level records.

use crate::{
    kubernetes::redaction::redact_json,
    model::{Kind, Record, RecordType, Time, WorkloadKey, text},
};
use std::{borrow::Cow, io::Write};

const INFERRED_FLAG: &str = "i";
/// Marks a line that needs no redaction when it is read. Earlier releases stored some credentials, and did not set it.
const REDACTED_FLAG: &str = "r";

#[derive(Clone, Copy)]
pub struct RecordLine<'a> {
    pub seq: u64,
    pub time: Time,
    pub key: &'a str,
    rest: &'a str,
    /// The whole line, including the trailing newline.
    pub text: &'a str,
}

pub fn format_key(key: &WorkloadKey) -> String {
    format!("{}/{}/{}", text::to_printable(&key.workload.name), text::to_printable(&key.namespace), key.workload.kind)
}

pub fn write_record(buffer: &mut Vec<u8>, seq: u64, decode_record: &Record) {
    let key = decode_record.key.as_ref().map(format_key).unwrap_or_default();
    let attempt = decode_record.attempt.map(|id| id.to_string()).unwrap_or_default();
    write!(
        buffer,
        "{seq}\t{}\t{key}\t{attempt}\t{}{REDACTED_FLAG}\t",
        decode_record.time.0,
        if decode_record.inferred { INFERRED_FLAG } else { "" }
    )
    .expect("writing to memory");
    serde_json::to_writer(&mut *buffer, &decode_record.payload).expect("a record payload is serializable");
    buffer.push(b'\n');
}

pub fn parse_lines(bytes: &[u8]) -> impl DoubleEndedIterator<Item = RecordLine<'_>> {
    std::str::from_utf8(bytes).unwrap_or_default().split_inclusive('\n').filter_map(|text| {
        let mut columns = text.splitn(4, '\t');
        Some(RecordLine {
            seq: columns.next()?.parse().ok()?,
            time: Time(columns.next()?.parse().ok()?),
            key: columns.next()?,
            rest: columns.next()?,
            text,
        })
    })
}

impl RecordLine<'_> {
    /// Reads the `type` member, which serde writes first. `None` for a type that this release does not have.
    pub fn record_type(&self) -> Option<RecordType> {
        self.rest.split('"').nth(3)?.parse().ok()
    }

    /// Returns the flags, and the JSON payload with credentials redacted.
    fn split_payload(&self) -> (&str, Cow<'_, str>) {
        let mut columns = self.rest.splitn(3, '\t').skip(1);
        let (flags, json) = (columns.next().unwrap_or_default(), columns.next().unwrap_or_default());
        (flags, if flags.contains(REDACTED_FLAG) { json.into() } else { redact_json(json) })
    }

    /// Decodes the payload as a `T`, which may declare a subset of its fields.
    pub fn decode_payload<T: serde::de::DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(&self.split_payload().1).ok()
    }

    /// Returns the line's text with its timestamp replaced by `time`.
    pub fn format_with_time(&self, time: Time) -> String {
        format!("{}\t{}\t{}\t{}", self.seq, time.0, self.key, self.rest)
    }

    pub fn parse_workload_key(&self) -> Option<WorkloadKey> {
        let mut parts = self.key.rsplitn(3, '/');
        let (kind, namespace) = (Kind::from_name(parts.next()?)?, parts.next()?);
        Some(kind.to_object_ref(parts.next()?).to_workload_key(namespace))
    }

    pub fn decode_record(&self) -> Option<Record> {
        let key = if self.key.is_empty() { None } else { Some(self.parse_workload_key()?) };
        let (attempt, (flags, json)) = (self.rest.split('\t').next()?.parse().ok(), self.split_payload());
        let (inferred, payload) = (flags.contains(INFERRED_FLAG), serde_json::from_str(&json).ok()?);
        Some(Record { seq: self.seq, time: self.time, key, attempt, inferred, payload })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_an_earlier_release_is_redacted_and_a_current_one_is_not() {
        let decode_message = |flags: &str| {
            let payload = r#"{"type":"phase","from":null,"to":"Failed","since":"2027-01-01T00:00:00Z","message":"mount -o user=a,pw=S3"}"#;
            let text = format!("1\t0\tweb/shop/Deployment\t\t{flags}\t{payload}\n");
            parse_lines(text.as_bytes()).next().unwrap().decode_record().unwrap().format_summary()
        };
        assert_eq!(decode_message(INFERRED_FLAG), "Failed: mount …");
        assert_eq!(decode_message(REDACTED_FLAG), "Failed: mount -o user=a,pw=S3");
    }
}
