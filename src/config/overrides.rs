//! Thresholds, severities and `enabled` flags, which have the same names in the config file and in annotations.

use crate::model::{FindingKind, Severity, TimeDelta, text::find_closest};
use std::fmt;
use strum::VariantNames;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setting {
    Duration(TimeDelta),
    Count(u32),
    Severity(Severity),
    Enabled(bool),
}

/// A threshold of one finding. Each detector declares its own.
pub struct Threshold {
    pub kind: FindingKind,
    pub name: &'static str,
    pub default: Setting,
    pub help: &'static str,
}

/// The largest count that the engine's bounded histories can reach.
const MAX_COUNT: u32 = 60;

/// Overrides of the defaults; a later one wins.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DetectorOverrides(Vec<(FindingKind, &'static str, Setting)>);

pub(super) fn format_unknown_error(category: &str, input: &str, valid_names: &[&str]) -> String {
    match find_closest(input, valid_names.iter().copied()) {
        Some(suggestion) => format!("unknown {category} {input:?}: did you mean {suggestion}?"),
        None => format!("unknown {category} {input:?}: expected one of {}", valid_names.join(", ")),
    }
}

pub(super) fn parse_severity(text: &str) -> Result<Severity, String> {
    text.to_lowercase().parse().map_err(|_| format_unknown_error("severity", text, Severity::VARIANTS))
}

pub(super) fn parse_bool(text: &str) -> Result<bool, String> {
    text.parse().map_err(|_| format!("{text:?} is neither true nor false"))
}

impl DetectorOverrides {
    pub fn parse_kind(text: &str) -> Result<FindingKind, String> {
        text.parse().map_err(|_| format_unknown_error("finding", text, FindingKind::VARIANTS))
    }

    pub fn set(
        &mut self,
        thresholds: &[&'static Threshold],
        kind: FindingKind,
        name: &str,
        text: &str,
    ) -> Result<(), String> {
        let kind_thresholds = || thresholds.iter().filter(|threshold| threshold.kind == kind);
        let (name, setting) = match (name, kind_thresholds().find(|threshold| threshold.name == name)) {
            ("enabled", _) => ("enabled", Setting::Enabled(parse_bool(text)?)),
            ("severity", _) => ("severity", Setting::Severity(parse_severity(text)?)),
            (_, Some(Threshold { name, default: Setting::Duration(_), .. })) => {
                (*name, Setting::Duration(text.parse()?))
            }
            (_, Some(threshold)) => {
                let count = text.parse().ok().filter(|count| (1..=MAX_COUNT).contains(count));
                (
                    threshold.name,
                    Setting::Count(
                        count.ok_or_else(|| format!("{text:?} is not a whole number from 1 to {MAX_COUNT}"))?,
                    ),
                )
            }
            (_, None) => {
                let valid_names: Vec<_> =
                    kind_thresholds().map(|threshold| threshold.name).chain(["enabled", "severity"]).collect();
                return Err(format_unknown_error(&format!("setting of {kind}"), name, &valid_names));
            }
        };
        self.0.push((kind, name, setting));
        Ok(())
    }

    /// Applies one of a workload's annotations, named `FINDING.SETTING` after its prefix.
    pub fn apply_annotation(&mut self, thresholds: &[&'static Threshold], key: &str, text: &str) -> Result<(), String> {
        let (kind, name) = key.split_once('.').ok_or_else(|| {
            format!("{}, or FINDING.SETTING", format_unknown_error("annotation", key, &["mute-until"]))
        })?;
        self.set(thresholds, Self::parse_kind(kind)?, name, text)
    }

    fn get(&self, kind: FindingKind, name: &str) -> Option<Setting> {
        self.0.iter().rfind(|entry| (entry.0, entry.1) == (kind, name)).map(|entry| entry.2)
    }

    pub fn is_enabled(&self, kind: FindingKind) -> bool {
        self.get(kind, "enabled") != Some(Setting::Enabled(false))
    }

    pub fn get_severity(&self, kind: FindingKind) -> Option<Severity> {
        if let Some(Setting::Severity(severity)) = self.get(kind, "severity") { Some(severity) } else { None }
    }

    pub fn is_set(&self, threshold: &Threshold) -> bool {
        self.get(threshold.kind, threshold.name).is_some()
    }

    pub fn get_duration(&self, threshold: &Threshold) -> TimeDelta {
        let Setting::Duration(duration) = self.get(threshold.kind, threshold.name).unwrap_or(threshold.default) else {
            panic!("threshold {} is not a duration", threshold.name)
        };
        duration
    }

    pub fn get_count(&self, threshold: &Threshold) -> usize {
        let Setting::Count(count) = self.get(threshold.kind, threshold.name).unwrap_or(threshold.default) else {
            panic!("threshold {} is not a count", threshold.name)
        };
        count as usize
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Duration(value) => value.fmt(f),
            Self::Count(value) => value.fmt(f),
            Self::Severity(value) => value.fmt(f),
            Self::Enabled(value) => value.fmt(f),
        }
    }
}
