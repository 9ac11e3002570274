//! `status.conditions`.

use crate::{
    kubernetes::{redaction::RedactedMessage, workloads::ConditionState},
    model::{CompactString, Time},
};
use serde::{Deserialize, Serialize};

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub name: CompactString,
    pub status: CompactString,
    pub reason: CompactString,
    pub message: RedactedMessage,
    pub last_transition_time: Option<Time>,
    pub last_update_time: Option<Time>,
}

#[derive(Default, Deserialize, Serialize)]
pub struct Conditions(Box<[Condition]>);

impl Conditions {
    pub fn get(&self, name: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.name == name)
    }

    pub fn find_by_status(&self, name: &str, status: &str) -> Option<&Condition> {
        self.get(name).filter(|condition| condition.status == status)
    }

    pub fn find_by_reason(&self, name: &str, reason: &str) -> Option<&Condition> {
        self.get(name).filter(|condition| condition.reason == reason)
    }

    pub fn get_update_time(&self, name: &str) -> Option<Time> {
        self.get(name).and_then(|condition| condition.last_update_time.or(condition.last_transition_time))
    }

    /// Sets `is_abnormal` on each condition whose reason is in `failure_reasons`.
    pub fn to_states(&self, failure_reasons: &[&str]) -> Vec<ConditionState<'_>> {
        let states = self.0.iter().map(|condition| ConditionState {
            name: condition.name.clone(),
            status: &condition.status,
            reason: &condition.reason,
            message: &condition.message,
            is_abnormal: failure_reasons.contains(&condition.reason.as_str()),
        });
        states.collect()
    }
}
