//! Splits a stream of JSON values into document members and list items.

use super::documents::{Document, NOT_AN_OBJECT};
use crate::{model::CompactString, source::file::describe_json_error};
use anyhow::{Result, anyhow};
use serde::{
    Deserializer,
    de::{self, DeserializeSeed, Error},
};
use serde_json::value::RawValue;
use std::io::{BufReader, Read};

pub fn read(text: impl Read, document: &mut Document) -> Result<()> {
    let (mut deserializer, mut failure) = (serde_json::Deserializer::from_reader(BufReader::new(text)), None);
    // `end` fails for as long as anything but white space is left.
    let error = loop {
        match deserializer.end() {
            Ok(()) => return Ok(()),
            Err(error) if error.is_io() => break error,
            Err(_) => {}
        }
        match deserializer.deserialize_any(DocumentVisitor { document, failure: &mut failure }) {
            Ok(()) => document.finish()?,
            Err(error) => break error,
        }
    };
    Err(failure.unwrap_or_else(|| match error.classify() {
        serde_json::error::Category::Io => std::io::Error::from(error).into(),
        serde_json::error::Category::Data => anyhow!("by line {} {NOT_AN_OBJECT}", error.line()),
        _ => anyhow!("line {} {}; save the dump again", error.line(), describe_json_error(&error)),
    }))
}

/// Visits a document or its `items` array.
struct DocumentVisitor<'a, 'b> {
    document: &'a mut Document<'b>,
    /// Stores the original error, which serde's error type cannot wrap.
    failure: &'a mut Option<anyhow::Error>,
}

impl DocumentVisitor<'_, '_> {
    fn add<E: Error>(&mut self, add: impl FnOnce(&mut Document) -> Result<()>) -> Result<(), E> {
        *self.failure = add(self.document).err();
        if self.failure.is_some() { Err(E::custom("")) } else { Ok(()) }
    }
}

impl<'de> DeserializeSeed<'de> for DocumentVisitor<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> de::Visitor<'de> for DocumentVisitor<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<Box<RawValue>>()? {
            self.add(|document| document.add_item(Box::<str>::from(item).into()))?;
        }
        Ok(())
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut members: A) -> Result<(), A::Error> {
        while let Some(key) = members.next_key::<CompactString>()? {
            if key == "items" {
                members.next_value_seed(DocumentVisitor { document: self.document, failure: self.failure })?;
            } else {
                let value: Box<RawValue> = members.next_value()?;
                self.add(|document| document.add_member(&key, value.get()))?;
            }
        }
        Ok(())
    }
}
