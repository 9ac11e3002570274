//! Warns about the parts of a period for which the history has no records.

use super::{MAX_RECORDS, Snapshot};
use crate::{
    model::{RecordPayload, RecordType, Time, TimeDelta, text::format_count},
    store::Selection,
};

impl Snapshot {
    /// One warning if part of the period has expired, and one for all the gaps in it that have ended.
    pub(super) fn describe_missing_history(&self, since: Option<Time>, until: Option<Time>) -> Vec<String> {
        let format_time = |time: Time| time.format("%F %T");
        let retained_since = self.log.retained_since().filter(|start| since.is_none_or(|since| since < *start));
        let expiry_warning =
            retained_since.map(|start| format!("the history before {} UTC has expired", format_time(start)));
        let gaps = self.find_gaps(since.unwrap_or_default(), until.unwrap_or(self.now));
        let gap_warning = gaps.iter().max_by_key(|(start, end)| *end - *start).map(|(start, end)| {
            let total = gaps.iter().fold(TimeDelta(0), |total, (start, end)| total + (*end - *start));
            let gap_count_clause =
                if gaps.len() > 1 { format!(" in {}, the longest", format_count(gaps.len(), "gap")) } else { String::new() };
            format!(
                "the cluster was not watched in full for {total}{gap_count_clause} from {} to {} UTC, so this may be incomplete",
                format_time(*start),
                format_time(*end)
            )
        });
        expiry_warning.into_iter().chain(gap_warning).collect()
    }

    /// The start and end of each gap that overlaps the period. Overlapping gaps are joined.
    fn find_gaps(&self, since: Time, until: Time) -> Vec<(Time, Time)> {
        // A gap's last record is written when it ends, which may be after `until`.
        let selection = Selection::from_keys([]).with_types(&[RecordType::Gap]).with_range(Some(since), None, 0);
        let records = self.log.read(&selection, MAX_RECORDS, |_| true).records;
        let intervals = records.iter().filter_map(|record| match record.payload {
            RecordPayload::Gap { since: start, until: Some(end), .. } => Some((start, end)),
            _ => None,
        });
        let mut gaps: Vec<_> =
            intervals.filter(|(start, end)| start < end && since < *end && *start <= until).collect();
        gaps.sort();
        gaps.dedup_by(|next, previous| {
            let overlaps = next.0 <= previous.1;
            if overlaps {
                previous.1 = previous.1.max(next.1);
            }
            overlaps
        });
        gaps
    }
}
