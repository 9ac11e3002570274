//! JSON that is safe on a terminal. serde_json escapes only what JSON requires, which leaves C1 controls and bidi marks.

use super::text::{is_printable_ascii, is_unprintable};
use serde::Serialize;
use std::io::{self, Write};

/// Escapes unprintable characters. They can occur only in strings, and serde_json writes whole characters.
struct EscapingWriter<W>(W);

impl<W: Write> Write for EscapingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if is_printable_ascii(bytes) {
            return self.0.write_all(bytes).map(|()| bytes.len());
        }
        let is_escaped = |c: char| c != '\n' && is_unprintable(c);
        for chunk in String::from_utf8_lossy(bytes).split_inclusive(is_escaped) {
            match chunk.char_indices().next_back().filter(|(_, last)| is_escaped(*last)) {
                Some((index, last)) => write!(self.0, "{}\\u{:04x}", &chunk[..index], u32::from(last))?,
                None => self.0.write_all(chunk.as_bytes())?,
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub fn write(writer: impl Write, value: &impl Serialize) -> io::Result<()> {
    Ok(serde_json::to_writer(EscapingWriter(writer), value)?)
}

pub fn write_pretty(writer: impl Write, value: &impl Serialize) -> io::Result<()> {
    Ok(serde_json::to_writer_pretty(EscapingWriter(writer), value)?)
}

/// Serializes `value` as one line, without a trailing newline.
pub fn to_line(value: &impl Serialize) -> String {
    let mut line = Vec::new();
    write(&mut line, value).expect("the value serializes to JSON");
    String::from_utf8(line).expect("JSON is valid UTF-8")
}

/// Closes a manually serialized array or object: replaces any trailing comma with `bracket`.
pub fn close_container(buffer: &mut Vec<u8>, bracket: u8) {
    buffer.pop_if(|last| *last == b',');
    buffer.push(bracket);
}

#[cfg(test)]
mod tests {
    #[test]
    fn controls_and_bidi_marks_are_escaped_and_read_back() {
        let text = "é\u{9b}31m\u{202e}\u{7f}\n→";
        assert_eq!(super::to_line(&text), r#""é\u009b31m\u202e\u007f\n→""#);
        assert_eq!(serde_json::from_str::<String>(&super::to_line(&text)).unwrap(), text);
    }
}
