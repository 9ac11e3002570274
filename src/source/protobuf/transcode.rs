//! Converts Kubernetes protobuf to JSON with only the fields in a schema. Other fields are skipped unparsed.

use super::schema::{self, FieldType, Schema};
use crate::model::json;
use prost::encoding::{WireType, decode_key, decode_varint};

/// The prefix of every encoded object and list.
pub const MAGIC: &[u8] = b"k8s\0";

/// One field of a message. A varint is in `number`, and any other value in `bytes`.
#[derive(Clone, Copy, Default)]
pub struct ProtobufField<'a> {
    tag: u32,
    number: i64,
    pub bytes: &'a [u8],
}

/// `None` here and below means that the message is malformed.
fn read_field<'a>(message: &mut &'a [u8]) -> Option<ProtobufField<'a>> {
    let (tag, wire_type) = decode_key(message).ok()?;
    let length = match wire_type {
        WireType::Varint => {
            return Some(ProtobufField { tag, number: decode_varint(message).ok()? as i64, bytes: &[] });
        }
        WireType::LengthDelimited => decode_varint(message).ok()?.try_into().ok()?,
        WireType::SixtyFourBit => 8,
        WireType::ThirtyTwoBit => 4,
        WireType::StartGroup | WireType::EndGroup => return None,
    };
    Some(ProtobufField { tag, number: 0, bytes: message.split_off(..length)? })
}

/// The fields with the tags 1 to `N`. One that is missing is empty.
pub fn read_first_fields<const N: usize>(mut message: &[u8]) -> Option<[ProtobufField<'_>; N]> {
    let mut fields = [ProtobufField::default(); N];
    while !message.is_empty() {
        let field = read_field(&mut message)?;
        if let Some(slot) = fields.get_mut(field.tag as usize - 1) {
            *slot = field;
        }
    }
    Some(fields)
}

pub fn write_string(bytes: &[u8], output: &mut Vec<u8>) -> Option<()> {
    match str::from_utf8(bytes) {
        Ok(text) => serde_json::to_writer(output, text).ok(),
        Err(_) => serde_json::to_writer(output, &String::from_utf8_lossy(bytes)).ok(),
    }
}

/// Every value is written with a comma after it.
pub fn write_closing_bracket(bracket: u8, output: &mut Vec<u8>) {
    json::close_container(output, bracket);
    output.push(b',');
}

pub fn message(schema: Schema, message: &[u8], output: &mut Vec<u8>) -> Option<()> {
    output.push(b'{');
    write_members(schema, message, output).map(|()| write_closing_bracket(b'}', output))
}

/// Kubernetes encodes list and map entries contiguously, and includes the zero values that its JSON omits.
fn write_members(schema: Schema, mut message: &[u8], output: &mut Vec<u8>) -> Option<()> {
    let mut open_collection = None;
    while !message.is_empty() {
        let field = read_field(&mut message)?;
        open_collection
            .take_if(|(tag, _)| *tag != field.tag)
            .inspect(|(_, bracket)| write_closing_bracket(*bracket, output));
        let Some((_, name, field_type)) = schema.iter().find(|(tag, ..)| *tag == field.tag) else { continue };
        match field_type {
            FieldType::Text | FieldType::Number | FieldType::Time if field.number == 0 && field.bytes.is_empty() => {
                continue;
            }
            FieldType::Inline(_) => {}
            _ if open_collection.is_some() => {}
            _ => {
                [b"\"", name.as_bytes(), b"\":"].iter().for_each(|part| output.extend_from_slice(part));
                if let FieldType::Repeated(_) | FieldType::Map(_) = field_type {
                    let [opening, closing] = *if matches!(field_type, FieldType::Map(_)) { b"{}" } else { b"[]" };
                    output.push(opening);
                    open_collection = Some((field.tag, closing));
                }
            }
        }
        write_value(field_type, field, output)?;
    }
    open_collection.inspect(|(_, bracket)| write_closing_bracket(*bracket, output));
    Some(())
}

fn write_value(field_type: &FieldType, field: ProtobufField, output: &mut Vec<u8>) -> Option<()> {
    match field_type {
        FieldType::Text => write_string(field.bytes, output)?,
        FieldType::Number => serde_json::to_writer(&mut *output, &field.number).ok()?,
        FieldType::Bool => serde_json::to_writer(&mut *output, &(field.number != 0)).ok()?,
        FieldType::Time => {
            let time = jiff::Timestamp::from_second(read_first_fields::<1>(field.bytes)?[0].number);
            serde_json::to_writer(&mut *output, &time.ok()).ok()?
        }
        FieldType::Quantity => write_string(read_first_fields::<1>(field.bytes)?[0].bytes, output)?,
        FieldType::IntOrString => {
            let [is_text, number, text_field] = read_first_fields(field.bytes)?;
            return if is_text.number == 0 {
                write_value(&FieldType::Number, number, output)
            } else {
                write_value(&FieldType::Text, text_field, output)
            };
        }
        FieldType::Message(schema) => return message(schema, field.bytes, output),
        FieldType::Inline(schema) => return write_members(schema, field.bytes, output),
        FieldType::Repeated(item) => return write_value(item, field, output),
        FieldType::Map(item) => {
            let [key, entry] = read_first_fields(field.bytes)?;
            write_string(key.bytes, output)?;
            output.push(b':');
            return write_value(item, entry, output);
        }
    }
    output.push(b',');
    Some(())
}

/// Writes the JSON of a Pod or a Status. `bytes` includes the envelope that names the kind.
pub fn object(bytes: &[u8], output: &mut Vec<u8>) -> Option<()> {
    let [type_meta, object] = read_first_fields(bytes.strip_prefix(MAGIC)?)?;
    let (prefix, schema) = match read_first_fields::<2>(type_meta.bytes)?[1].bytes {
        b"Pod" => (r#"{"apiVersion":"v1","kind":"Pod","#, schema::POD),
        b"Status" => (r#"{"apiVersion":"v1","kind":"Status","#, schema::STATUS),
        _ => return None,
    };
    output.extend(prefix.as_bytes());
    write_members(schema, object.bytes, output)?;
    write_closing_bracket(b'}', output);
    output.pop().map(drop)
}

/// Writes one watch event as a JSON line.
pub fn write_watch_event(frame: &[u8], output: &mut Vec<u8>) -> Option<()> {
    let [event, wrapped] = read_first_fields(frame)?;
    output.extend(br#"{"type":"#);
    write_string(event.bytes, output)?;
    output.extend(br#","object":"#);
    object(read_first_fields::<1>(wrapped.bytes)?[0].bytes, output).map(|()| output.extend(b"}\n"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use prost::encoding::{encode_key, encode_varint};

    /// Mostly the schema's own tags, with values of any type.
    fn generate_message(schema: Schema, rng: &mut fastrand::Rng) -> Vec<u8> {
        let mut output = Vec::new();
        for _ in 0..rng.usize(..6) {
            let (tag, mut field_type) =
                rng.choice(schema).map_or((1, &FieldType::Text), |(tag, _, field_type)| (*tag, field_type));
            if let FieldType::Repeated(item) = field_type {
                field_type = item;
            }
            let bytes = match field_type {
                FieldType::Message(inner) | FieldType::Inline(inner) => generate_message(inner, rng),
                _ if rng.bool() => Vec::from_iter((0..rng.usize(..4)).map(|_| rng.u8(..))),
                _ => Vec::new(),
            };
            let is_number = rng.usize(..4) == 0;
            encode_key(tag, if is_number { WireType::Varint } else { WireType::LengthDelimited }, &mut output);
            encode_varint(if is_number { rng.u64(..) } else { bytes.len() as u64 }, &mut output);
            output.extend(if is_number { &[][..] } else { &bytes });
        }
        output
    }

    #[test]
    fn any_message_is_rejected_or_becomes_one_line_of_json() {
        let (mut rng, mut accepted_count) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..50_000 {
            let (mut bytes, mut json) = (generate_message(schema::POD, &mut rng), Vec::new());
            if let Some(index) = rng.choice(0..bytes.len()).filter(|_| rng.bool()) {
                bytes[index] = rng.u8(..);
            }
            if message(schema::POD, &bytes, &mut json).is_some() {
                json.pop();
                let is_json = serde_json::from_slice::<serde_json::Value>(&json).is_ok();
                assert!(is_json && !json.contains(&b'\n'), "{bytes:?} gave {}", String::from_utf8_lossy(&json));
                accepted_count += 1;
            }
        }
        assert!((10_000..45_000).contains(&accepted_count), "{accepted_count}");
    }
}
