//! Compares two pod templates, and names the fields that differ.

use crate::model::{CompactString, Controller, EditKind, FieldChange, Labels, Template, TemplateField};
use std::{collections::BTreeMap, fmt};

impl<'a> TemplateField<'a> {
    /// Returns the value if it is stored in plaintext.
    fn get_plaintext_value(&self) -> Option<&'a str> {
        if self.is_image() { Some(self.value) } else { Some(self.value.split_once('=')?.1) }
    }

    /// Formats the display name, such as `memory limit app` or `env app/DEBUG`.
    fn format_name(&self) -> CompactString {
        let (field, entry) = match (self.field, self.entry) {
            ("resources", "") => ("resources", ""),
            ("resources", entry) => (entry, ""),
            ("valueFrom", entry) => ("env", entry),
            ("annotations", entry) => ("annotation", entry),
            ("labels", entry) => ("label", entry),
            ("volumes", entry) if !entry.is_empty() => ("volume", entry),
            other => other,
        };
        let path_segments: Vec<_> =
            self.container().into_iter().chain([entry]).filter(|part| !part.is_empty()).collect();
        format!("{field} {}", path_segments.join("/")).trim_end().into()
    }
}

impl FieldChange {
    pub fn is_restart(&self) -> bool {
        Controller::all().filter_map(|controller| controller.restart_annotation).any(|key| self.field.ends_with(key))
    }

    /// The differences between two lists of fields: images first, then other fields with plaintext values.
    pub fn diff_fields<'a>(
        previous: impl Iterator<Item = TemplateField<'a>>,
        current: impl Iterator<Item = TemplateField<'a>>,
    ) -> Vec<Self> {
        let mut pairs = BTreeMap::<_, [Option<TemplateField>; 2]>::new();
        for (side, field) in previous.map(|field| (0, field)).chain(current.map(|field| (1, field))) {
            pairs.entry((!field.is_image(), field.scope, field.format_name())).or_default()[side] = Some(field);
        }
        let differing = pairs.into_iter().filter(|(_, [from, to])| from != to);
        let changes = differing.map(|((.., field), pair)| {
            let edit = match pair {
                [None, _] => EditKind::Added,
                [_, None] => EditKind::Removed,
                _ => EditKind::Changed,
            };
            let [from, to] = pair.map(|side| side?.get_plaintext_value().map(CompactString::from));
            // For `Changed`, omit `from` and `to` if either is redacted, or if their plain text is equal.
            let shows_values = edit != EditKind::Changed || (from != to && from.is_some() && to.is_some());
            Self { field, edit, from: from.filter(|_| shows_values), to: to.filter(|_| shows_values) }
        });
        let mut changes: Vec<_> = changes.collect();
        changes.sort_by_key(|change| change.from.is_none() && change.to.is_none());
        changes
    }

    /// The differences between two maps of a name to a digest.
    pub fn diff_inputs<'a>(previous: &'a Labels, current: &'a Labels) -> Vec<Self> {
        let field = |(field, value)| TemplateField { scope: "", field, entry: "", value };
        Self::diff_fields(previous.iter().map(field), current.iter().map(field))
    }
}

impl fmt::Display for FieldChange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.from, &self.to) {
            (Some(from), Some(to)) => write!(f, "{}: {from} → {to}", self.field),
            (Some(value), None) | (None, Some(value)) => write!(f, "{}: {value} {}", self.field, self.edit),
            _ if self.is_restart() && self.edit != EditKind::Removed => f.write_str("restart"),
            _ => write!(f, "{} {}", self.field, self.edit),
        }
    }
}

impl Template {
    /// Returns the changes from `previous` to `self`. The list is empty only if the templates are equal.
    pub fn diff_from(&self, previous: &Self) -> Vec<FieldChange> {
        let mut changes =
            FieldChange::diff_fields(previous.iter_comparable_fields(self), self.iter_comparable_fields(previous));
        if changes.is_empty() && self != previous {
            changes.push(FieldChange {
                field: "order of containers or env".into(),
                edit: EditKind::Changed,
                from: None,
                to: None,
            });
        }
        changes
    }

    /// A container that `other` lacks is represented by its image alone.
    fn iter_comparable_fields<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = TemplateField<'a>> {
        let other_scopes: std::collections::BTreeSet<_> = other.fields().map(|field| field.scope).collect();
        self.fields()
            .filter(move |field| field.container().is_none() || field.is_image() || other_scopes.contains(field.scope))
    }
}
