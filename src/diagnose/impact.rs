//! The impact of a failure on users.

use super::Evidence;
use crate::{
    kubernetes::workloads::PodGroup,
    model::{Replicas, text},
};

pub struct Impact {
    pub users_affected: bool,
    pub text: String,
}

impl Evidence<'_> {
    pub fn count_serving(&self, group: &PodGroup) -> u32 {
        self.replicas.revisions.iter().filter(|count| count.revision == group.revision).map(|count| count.serving).sum()
    }

    pub fn assess_impact(&self) -> Impact {
        let Replicas { size, serving, .. } = *self.replicas;
        let unready_routed_group =
            self.assessment.groups.iter().find(|group| group.is_routed && group.count_ready() == 0 && size > 0);
        let exposed: u32 = self.replicas.revisions.iter().map(|count| count.exposed).sum();
        let serving_text = self.replicas.format_serving();
        let (users_affected, text) = match unready_routed_group {
            _ if size == 0 => (false, "none: it is scaled to zero".into()),
            _ if !self.are_pods_observed => (false, "unknown: its pods cannot be seen".into()),
            _ if serving == 0 => (true, format!("no ready pod where traffic goes ({serving_text})")),
            Some(group) => (
                true,
                format!("traffic is routed to revision {}, which has no ready pod; {serving_text}", group.revision),
            ),
            None if exposed > 0 => (
                true,
                format!(
                    "publishNotReadyAddresses sends traffic to {}; {serving_text}",
                    text::format_count(exposed, "unready pod")
                ),
            ),
            None if serving < size => (false, format!("reduced capacity: {serving_text}")),
            None => (false, format!("none so far: {serving_text}")),
        };
        Impact { users_affected, text }
    }
}
