//! A pod template reduced to what a diff needs: images as plain text, every other value as a keyed digest.
//! A value that holds no secret follows its digest, after `=`.

use super::{CompactString, Images, is_default, stable_hash, text::to_printable};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// One line per field, of four tab-separated columns: see [`TemplateField`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Template(Arc<str>);

#[derive(Clone, Copy, PartialEq)]
pub struct TemplateField<'a> {
    /// `metadata`, `spec`, or a container as `c:NAME` (`i:NAME` for an init container).
    pub scope: &'a str,
    pub field: &'a str,
    /// The entry within the field, such as an env variable's name.
    pub entry: &'a str,
    pub value: &'a str,
}

impl<'a> TemplateField<'a> {
    pub fn write(&self, lines: &mut String) {
        for (column, end) in [(self.scope, '\t'), (self.field, '\t'), (self.entry, '\t'), (self.value, '\n')] {
            lines.push_str(&to_printable(column));
            lines.push(end);
        }
    }

    pub fn container(&self) -> Option<&'a str> {
        self.scope.split_once(':').map(|(_, name)| name)
    }

    pub fn is_image(&self) -> bool {
        self.field == "image" && self.container().is_some()
    }
}

#[derive(Clone, Copy, Debug, strum::Display, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum EditKind {
    Added,
    Changed,
    Removed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldChange {
    pub field: CompactString,
    pub edit: EditKind,
    /// Set for the fields that are shown as plain text.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from: Option<CompactString>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub to: Option<CompactString>,
}

impl Template {
    pub fn new(lines: &str) -> Self {
        Self(lines.into())
    }

    pub fn fields(&self) -> impl Iterator<Item = TemplateField<'_>> {
        self.0.split_terminator('\n').filter_map(|line| {
            let mut columns = line.split('\t');
            Some(TemplateField {
                scope: columns.next()?,
                field: columns.next()?,
                entry: columns.next()?,
                value: columns.next()?,
            })
        })
    }

    /// Each container's name and image.
    pub fn images(&self) -> impl Iterator<Item = (&str, &str)> {
        self.fields().filter(TemplateField::is_image).filter_map(|field| Some((field.container()?, field.value)))
    }

    pub fn main_images(&self) -> Images {
        self.fields()
            .filter(|field| field.is_image() && field.scope.starts_with("c:"))
            .map(|field| field.value)
            .collect()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_same_allocation(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn digest(&self) -> u64 {
        stable_hash(&[&self.0]) as u64
    }

    /// Whether both run the same code with the same settings, ignoring the names of their config objects.
    pub fn runs_same_program(&self, other: &Self) -> bool {
        let is_program_field = |field: &TemplateField| matches!(field.field, "image" | "command" | "args" | "env");
        self.fields().filter(is_program_field).eq(other.fields().filter(is_program_field))
    }
}
