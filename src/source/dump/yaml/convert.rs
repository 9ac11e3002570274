//! Turns YAML documents into their members and the items of lists, each as JSON.

use crate::{model::json::close_container, source::dump::documents::NOT_AN_OBJECT};
use anyhow::{Result, anyhow, bail};
use granit_parser::{BorrowedInput, ErrorKind, Event, Parser, ScalarStyle};
use serde_json::{Map, Value};
use std::borrow::Cow;

/// Anchors and aliases may expand to this multiple of the bytes read so far, plus `ALIAS_ALLOWANCE_BYTES`.
const MAX_ALIAS_GROWTH: usize = 4;
const ALIAS_ALLOWANCE_BYTES: usize = 1 << 20;

pub enum DocumentPart {
    Member(String, String),
    Item(String),
    /// The end of a document.
    End,
}

pub struct YamlConverter<'a, I: BorrowedInput<'a>> {
    parser: Parser<'a, I>,
    anchors: foldhash::HashMap<usize, Vec<u8>>,
    expanded_bytes: usize,
    line_offset: usize,
    line: usize,
    column: usize,
    offset: usize,
    /// The column at which the last list item started.
    pub item_column: usize,
}

impl<'a, I: BorrowedInput<'a>> YamlConverter<'a, I> {
    pub fn new(parser: Parser<'a, I>, line_offset: usize) -> Self {
        let anchors = Default::default();
        Self { parser, anchors, expanded_bytes: 0, line_offset, line: 1, column: 0, offset: 0, item_column: 0 }
    }

    pub fn has_anchors(&self) -> bool {
        self.expanded_bytes > 0
    }

    /// `None` at the end of a collection, or of the stream.
    fn next(&mut self) -> Result<Option<Event<'a>>> {
        loop {
            let Some(next) = self.parser.next_event() else { return Ok(None) };
            let (event, span) =
                next.map_err(|error| match (self.line_offset + error.marker().line(), error.kind()) {
                    (line, ErrorKind::RecursionLimitExceeded) => anyhow!("by line {line} it is nested too deeply"),
                    (line, _) => build_syntax_error(line),
                })?;
            (self.line, self.column, self.offset) =
                (self.line_offset + span.start.line(), span.start.col(), span.end.index());
            match event {
                Event::MappingEnd { .. } | Event::SequenceEnd { .. } => return Ok(None),
                event if event.is_node() => return Ok(Some(event)),
                _ => {}
            }
        }
    }

    pub fn convert_documents(&mut self, emit: &mut dyn FnMut(DocumentPart) -> Result<()>) -> Result<()> {
        while let Some(root) = self.next()? {
            if matches!(root, Event::MappingStart { .. }) {
                while let Some((key, value)) = self.read_member()? {
                    match &*key {
                        "items" if matches!(value, Event::SequenceStart { .. }) => self.convert_items(emit)?,
                        key => emit(DocumentPart::Member(key.into(), self.json(value)?))?,
                    }
                }
            } else if matches!(root, Event::SequenceStart { .. }) {
                self.convert_items(emit)?;
            } else if self.json(root)? != "null" {
                bail!("by line {} {NOT_AN_OBJECT}", self.line);
            }
            emit(DocumentPart::End)?;
            self.anchors.clear();
        }
        Ok(())
    }

    fn convert_items(&mut self, emit: &mut dyn FnMut(DocumentPart) -> Result<()>) -> Result<()> {
        while let Some(item) = self.next()? {
            self.item_column = self.column;
            emit(DocumentPart::Item(self.json(item)?))?;
        }
        Ok(())
    }

    /// Returns the next key and the first event of its value.
    fn read_member(&mut self) -> Result<Option<(Cow<'a, str>, Event<'a>)>> {
        match self.next()? {
            None => Ok(None),
            Some(Event::Scalar { value: key, .. }) => Ok(self.next()?.map(|value| (key, value))),
            Some(_) => Err(build_syntax_error(self.line)),
        }
    }

    fn json(&mut self, node: Event) -> Result<String> {
        let mut json = Vec::new();
        self.write_node(node, &mut json)?;
        Ok(String::from_utf8(json)?)
    }

    fn write_node(&mut self, node: Event, output: &mut Vec<u8>) -> Result<()> {
        let (start, anchor) = (output.len(), node.anchor_id());
        match node {
            Event::Scalar { value, style, tag, .. } => {
                let is_text = !matches!(style, ScalarStyle::Plain { .. })
                    || tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                match if is_text { None } else { to_json_literal(&value) } {
                    Some(json_literal) => output.extend(json_literal.as_bytes()),
                    None => serde_json::to_writer(&mut *output, &value)?,
                }
            }
            Event::Alias { anchor_id, .. } => {
                output.extend(self.anchors.get(&anchor_id).ok_or_else(|| build_syntax_error(self.line))?);
                self.count_expansion(output.len() - start)?;
            }
            Event::SequenceStart { .. } => {
                output.push(b'[');
                while let Some(item) = self.next()? {
                    self.write_node(item, output)?;
                    output.push(b',');
                }
                close_container(output, b']');
            }
            _ => self.write_mapping(output)?,
        }
        if let Some(anchor) = anchor {
            self.count_expansion(output.len() - start)?;
            self.anchors.insert(anchor, output[start..].into());
        }
        Ok(())
    }

    fn write_mapping(&mut self, output: &mut Vec<u8>) -> Result<()> {
        let (start, mut has_merge_key) = (output.len(), false);
        output.push(b'{');
        while let Some((key, value)) = self.read_member()? {
            let member_start = output.len();
            serde_json::to_writer(&mut *output, &key)?;
            output.push(b':');
            self.write_node(value, output)?;
            output.push(b',');
            has_merge_key |= key == "<<";
            // Omit a null member: the result is equivalent and decodes faster.
            if output.ends_with(b":null,") {
                output.truncate(member_start);
            }
        }
        close_container(output, b'}');
        if has_merge_key {
            self.count_expansion(output.len() - start)?;
            let mut members: Map<_, _> =
                serde_json::from_slice(&output.split_off(start)).map_err(|_| build_syntax_error(self.line))?;
            let merged = members.remove("<<").unwrap_or_default();
            let sources = merged.as_array().map_or(std::slice::from_ref(&merged), Vec::as_slice);
            for (key, value) in sources.iter().filter_map(Value::as_object).flatten() {
                members.entry(key).or_insert_with(|| value.clone());
            }
            serde_json::to_writer(output, &members)?;
        }
        Ok(())
    }

    fn count_expansion(&mut self, length: usize) -> Result<()> {
        self.expanded_bytes += length;
        if self.expanded_bytes > self.offset * MAX_ALIAS_GROWTH + ALIAS_ALLOWANCE_BYTES {
            bail!("by line {} its aliases repeat more than the limit of four times its size", self.line);
        }
        Ok(())
    }
}

fn build_syntax_error(line: usize) -> anyhow::Error {
    anyhow!("line {line} is not valid YAML of Kubernetes objects; save the dump again")
}

/// Converts an unquoted scalar to JSON. `None` for a string, including a hash such as 5e7654321 that overflows f64.
fn to_json_literal(scalar: &str) -> Option<&str> {
    match scalar {
        "" | "~" | "null" | "Null" | "NULL" => Some("null"),
        "true" | "True" | "TRUE" => Some("true"),
        "false" | "False" | "FALSE" => Some("false"),
        _ => (scalar.ends_with(|last: char| last.is_ascii_digit())
            && scalar.parse::<f64>().is_ok()
            && scalar.parse::<serde_json::Number>().is_ok())
        .then_some(scalar),
    }
}
