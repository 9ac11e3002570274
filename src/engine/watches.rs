//! The health of every watch, and the gaps in the history that follow from it.

use super::journal::Provenance;
use crate::{
    model::{GapReason, Kind, RecordPayload, Time, TimeDelta, WatchOutage, WorkloadKey},
    source::{Watch, WatchStatus},
};
use std::collections::BTreeMap;

/// After an outage the controllers, too, need time to catch up.
const MAX_GRACE_PERIOD: TimeDelta = TimeDelta::mins(2);

#[derive(
    Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize, strum::IntoStaticStr, strum::EnumIter,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum WatchState {
    Listing,
    Live,
    Stale,
    Absent,
    Forbidden,
}

/// The state of the cached objects of a kind whose watch is not live.
#[derive(Clone, Copy, Debug, PartialEq)]
enum CacheState {
    /// The engine does not start before this watch has reported.
    AwaitingSync,
    /// No cached objects that a finding could depend on.
    Empty,
    /// Objects from an earlier list, which may have changed since.
    Outdated(GapReason),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum WatchHealth {
    Listing(CacheState),
    Live,
    Stale(CacheState),
    Forbidden(CacheState),
    /// The CRD is not installed.
    Absent,
}

impl WatchHealth {
    fn to_state(self) -> WatchState {
        match self {
            Self::Listing(_) => WatchState::Listing,
            Self::Live => WatchState::Live,
            Self::Stale(_) => WatchState::Stale,
            Self::Forbidden(_) => WatchState::Forbidden,
            Self::Absent => WatchState::Absent,
        }
    }

    fn get_cache_state(self) -> Option<CacheState> {
        match self {
            Self::Listing(cache) | Self::Stale(cache) | Self::Forbidden(cache) => Some(cache),
            Self::Live | Self::Absent => None,
        }
    }

    fn get_gap_reason(self) -> Option<GapReason> {
        if let Some(CacheState::Outdated(reason)) = self.get_cache_state() { Some(reason) } else { None }
    }

    fn apply_status(self, status: &WatchStatus, kind: Kind) -> Self {
        // The Event watch relists during normal operation, so that is not a gap.
        let had_objects = (self == Self::Live && !kind.is_advisory()) || self.get_gap_reason().is_some();
        let build_cache_state = |reason, keeps_waiting: bool| match self.get_cache_state() {
            _ if had_objects => CacheState::Outdated(reason),
            Some(CacheState::AwaitingSync) if keeps_waiting => CacheState::AwaitingSync,
            _ => CacheState::Empty,
        };
        match status {
            WatchStatus::Listing => {
                Self::Listing(build_cache_state(self.get_gap_reason().unwrap_or(GapReason::Disconnected), true))
            }
            WatchStatus::Stale { .. } => Self::Stale(build_cache_state(GapReason::Disconnected, kind.is_required())),
            WatchStatus::Forbidden => Self::Forbidden(build_cache_state(GapReason::Forbidden, false)),
            WatchStatus::Listed | WatchStatus::Resumed => Self::Live,
            WatchStatus::Absent => Self::Absent,
        }
    }
}

struct WatchEntry {
    health: WatchHealth,
    /// The number of its latest list, counted over all watches.
    list_number: u32,
    /// Since when and why it is not live.
    outage: Option<WatchOutage>,
    last_gap: LastGap,
    /// The watch has delivered all events before this time.
    confirmed_until: Time,
    /// When the outstanding confirmation was requested.
    confirmation_requested_at: Option<Time>,
}

struct OpenGap {
    since: Time,
    detail: String,
    watch_count: usize,
}

#[derive(Clone, Copy, Default)]
pub struct LastGap {
    pub ended_at: Time,
    /// Time-based findings do not open before this: the gap's end plus its duration, up to `MAX_GRACE_PERIOD`.
    pub grace_until: Time,
}

impl LastGap {
    fn extend(&mut self, since: Time, now: Time) {
        *self = self.merge(Self { ended_at: now, grace_until: now + (now - since).min(MAX_GRACE_PERIOD) });
    }

    fn merge(self, other: Self) -> Self {
        Self { ended_at: self.ended_at.max(other.ended_at), grace_until: self.grace_until.max(other.grace_until) }
    }
}

/// How up to date the watches are that an evaluation depends on.
#[derive(Clone, Copy)]
pub struct WatchFreshness {
    pub last_gap: LastGap,
    /// The watches have delivered all events before this time.
    pub confirmed_until: Time,
}

pub struct Watches {
    entries: BTreeMap<Watch, WatchEntry>,
    list_count: u32,
    unsynced_count: usize,
    gaps: BTreeMap<GapReason, OpenGap>,
    /// No kind of workload may be read, which counts as one more watch in the forbidden gap.
    is_access_denied: bool,
    last_downtime: LastGap,
    /// The watches to request a confirmation from. `None` if that is impossible, as in a recording.
    pub confirmation_queue: Option<Vec<Watch>>,
}

impl Watches {
    pub fn new(watches: Vec<Watch>) -> Self {
        let create_entry = || WatchEntry {
            health: WatchHealth::Listing(CacheState::AwaitingSync),
            list_number: 0,
            outage: None,
            last_gap: LastGap::default(),
            confirmed_until: Time(0),
            confirmation_requested_at: None,
        };
        let entries: BTreeMap<_, _> = watches.into_iter().map(|watch| (watch, create_entry())).collect();
        Self {
            unsynced_count: entries.len(),
            entries,
            list_count: 0,
            gaps: BTreeMap::new(),
            is_access_denied: false,
            last_downtime: LastGap::default(),
            confirmation_queue: None,
        }
    }

    pub fn is_synced(&self) -> bool {
        self.unsynced_count == 0
    }

    pub fn list_number(&self) -> u32 {
        self.list_count
    }

    pub fn iter_states(&self) -> impl Iterator<Item = (&Watch, WatchState)> {
        self.entries.iter().map(|(watch, entry)| (watch, entry.health.to_state()))
    }

    fn find_entry(&self, kind: Kind, namespace: &str) -> Option<(&Watch, &WatchEntry)> {
        let find_entry = |namespace| self.entries.get_key_value(&Watch { kind, namespace });
        find_entry(None).or_else(|| find_entry(Some(namespace.into())))
    }

    fn get_health(&self, kind: Kind, namespace: &str) -> Option<WatchHealth> {
        self.find_entry(kind, namespace).map(|(_, entry)| entry.health)
    }

    /// The watches that workload `key` depends on, or that cluster findings depend on if `key` is `None`.
    fn iter_dependencies(&self, key: Option<&WorkloadKey>) -> impl Iterator<Item = (&Watch, &WatchEntry)> {
        let workload_watches = key.into_iter().flat_map(|key| {
            key.workload.kind.iter_dependencies().filter_map(|kind| self.find_entry(kind, &key.namespace))
        });
        workload_watches.chain(
            self.entries.iter().take_while(move |_| key.is_none()).filter(|(watch, _)| !watch.kind.is_advisory()),
        )
    }

    /// `None` outside the namespaces that we watch.
    pub fn get_state(&self, kind: Kind, namespace: &str) -> Option<WatchState> {
        self.get_health(kind, namespace).map(WatchHealth::to_state)
    }

    /// What arrives during a list, or in the backlog of a watch that resumes, happened some time earlier.
    pub fn get_provenance(&self, kind: Kind, namespace: &str) -> Provenance {
        match self.get_state(kind, namespace) {
            Some(WatchState::Listing | WatchState::Stale) => Provenance::Inferred,
            _ => Provenance::Observed,
        }
    }

    /// Whether the cache has the current set of objects of `kind` in `namespace`.
    pub fn is_kind_synced(&self, kind: Kind, namespace: &str) -> bool {
        matches!(self.get_state(kind, namespace), Some(WatchState::Live | WatchState::Absent))
    }

    /// Whether any watch that `key` depends on is in a gap. Kinds that were never readable do not count.
    pub fn is_stale(&self, key: &WorkloadKey) -> bool {
        !self.gaps.is_empty()
            && self.iter_dependencies(Some(key)).any(|(_, entry)| entry.health.get_gap_reason().is_some())
    }

    /// Whether any kind of workload may be read.
    pub fn has_access(&self) -> bool {
        self.iter_states().any(|(watch, state)| {
            watch.kind.is_workload() && !matches!(state, WatchState::Forbidden | WatchState::Absent)
        })
    }

    pub fn get_outage(&self, watch: &Watch) -> Option<&WatchOutage> {
        self.entries.get(watch)?.outage.as_ref().filter(|_| !watch.kind.is_advisory())
    }

    pub fn get_freshness(&self, key: Option<&WorkloadKey>) -> WatchFreshness {
        let initial = WatchFreshness { last_gap: self.last_downtime, confirmed_until: Time(i64::MAX) };
        self.iter_dependencies(key).fold(initial, |freshness, (_, entry)| WatchFreshness {
            last_gap: freshness.last_gap.merge(entry.last_gap),
            confirmed_until: match self.confirmation_queue.is_some() && entry.health == WatchHealth::Live {
                true => freshness.confirmed_until.min(entry.confirmed_until),
                false => freshness.confirmed_until,
            },
        })
    }

    /// Requests confirmation from watches not confirmed up to `since`: a dead connection looks like an idle one.
    pub fn request_confirmation(&mut self, key: Option<&WorkloadKey>, since: Time, now: Time) {
        let is_due = |entry: &WatchEntry| {
            entry.health == WatchHealth::Live
                && entry.confirmed_until < since
                && entry.confirmation_requested_at.is_none()
        };
        let due_watches: Vec<_> =
            self.iter_dependencies(key).filter(|(_, entry)| is_due(entry)).map(|(watch, _)| watch.clone()).collect();
        for watch in due_watches {
            self.entries.entry(watch.clone()).and_modify(|entry| entry.confirmation_requested_at = Some(now));
            self.confirmation_queue.iter_mut().for_each(|queue| queue.push(watch.clone()));
        }
    }

    pub fn confirm(&mut self, watch: &Watch) {
        if let Some(entry) = self.entries.get_mut(watch) {
            entry.confirmed_until = entry.confirmation_requested_at.take().unwrap_or(entry.confirmed_until);
        }
    }

    pub fn end_downtime(&mut self, since: Time, now: Time) {
        self.last_downtime.extend(since, now);
    }

    /// Clears timestamps that may be in the future after the clock was set back.
    pub fn reset_timestamps(&mut self) {
        self.last_downtime = LastGap::default();
        for entry in self.entries.values_mut() {
            (entry.last_gap, entry.confirmed_until, entry.confirmation_requested_at) =
                (LastGap::default(), Time(0), None);
        }
    }

    pub fn build_open_gap_records(&self) -> Vec<RecordPayload> {
        let to_payload = |(reason, gap): (&GapReason, &OpenGap)| RecordPayload::Gap {
            since: gap.since,
            until: None,
            reason: *reason,
            detail: gap.detail.clone(),
        };
        self.gaps.iter().map(to_payload).collect()
    }

    /// Opens a gap if `kind`, which a previous run could watch, is now forbidden or disconnected.
    pub fn require_watch(&mut self, kind: Kind, namespace: &str, now: Time) {
        let Some((watch, entry)) = self.find_entry(kind, namespace) else { return };
        let (health, reason) = match entry.health {
            WatchHealth::Forbidden(CacheState::Empty) => (WatchHealth::Forbidden as fn(_) -> _, GapReason::Forbidden),
            WatchHealth::Stale(CacheState::Empty) => (WatchHealth::Stale as _, GapReason::Disconnected),
            _ => return,
        };
        let (watch, detail) = (watch.clone(), entry.outage.iter().map(|outage| outage.reason.as_str()).collect());
        self.entries.entry(watch).and_modify(|entry| entry.health = health(CacheState::Outdated(reason)));
        self.join_gap(reason, now, detail);
    }

    /// Returns a gap record if the last workload kind became unreadable, or the first became readable.
    pub fn update_access_gap(&mut self, now: Time) -> Option<RecordPayload> {
        let is_access_denied = !self.has_access();
        match (std::mem::replace(&mut self.is_access_denied, is_access_denied), is_access_denied) {
            (false, true) => {
                self.join_gap(GapReason::Forbidden, now, "not allowed to list and watch any workload".into())
            }
            (true, false) => self.leave_gap(GapReason::Forbidden, now),
            _ => None,
        }
    }

    /// Returns the resulting gap records and, if a list completed, its number for pruning unlisted objects.
    pub fn apply_status(
        &mut self,
        watch: &Watch,
        status: &WatchStatus,
        now: Time,
    ) -> (Vec<RecordPayload>, Option<u32>) {
        let Some(entry) = self.entries.get_mut(watch) else { return (Vec::new(), None) };
        if matches!(status, WatchStatus::Listing | WatchStatus::Absent) {
            self.list_count += 1;
            entry.list_number = self.list_count;
        }
        let (previous, current) = (entry.health, entry.health.apply_status(status, watch.kind));
        (entry.health, entry.confirmed_until, entry.confirmation_requested_at) = (current, now, None);
        self.unsynced_count -= usize::from(
            previous.get_cache_state() == Some(CacheState::AwaitingSync)
                && current.get_cache_state() != Some(CacheState::AwaitingSync),
        );
        let prune_list_number =
            matches!(status, WatchStatus::Listed | WatchStatus::Absent).then_some(entry.list_number);
        let (since, detail) = match status {
            WatchStatus::Stale { since, reason: detail, .. } => (now.min(*since), detail.clone()),
            WatchStatus::Forbidden => (now, format!("not allowed to list and watch {watch}")),
            _ if previous.get_gap_reason().is_some() || previous == WatchHealth::Live => {
                (now, format!("watch {watch}: resourceVersion expired; relisting"))
            }
            _ => (now, format!("the list of {watch} is not complete yet")),
        };
        let previous_outage = entry.outage.take();
        if let (Some(previous_outage), Some(_), None) =
            (&previous_outage, previous.get_gap_reason(), current.get_gap_reason())
        {
            entry.last_gap.extend(previous_outage.since, now);
        }
        entry.outage = current.get_cache_state().map(|_| match previous_outage {
            // Keep the previous error while the list is retried.
            Some(previous_outage) if *status == WatchStatus::Listing => previous_outage,
            previous_outage => {
                WatchOutage::new(previous_outage.map_or(since, |previous_outage| previous_outage.since), &detail)
            }
        });
        if previous.get_gap_reason() == current.get_gap_reason() {
            return (Vec::new(), prune_list_number);
        }
        let gap_start = current.get_gap_reason().and_then(|reason| self.join_gap(reason, since, detail));
        let gap_end = previous.get_gap_reason().and_then(|reason| self.leave_gap(reason, now));
        (gap_start.into_iter().chain(gap_end).collect(), prune_list_number)
    }

    /// The first watch to join begins the gap.
    fn join_gap(&mut self, reason: GapReason, since: Time, detail: String) -> Option<RecordPayload> {
        let gap = self.gaps.entry(reason).or_insert_with(|| OpenGap { since, detail: detail.clone(), watch_count: 0 });
        gap.watch_count += 1;
        (gap.watch_count == 1).then_some(RecordPayload::Gap { since, until: None, reason, detail })
    }

    /// The last watch to leave ends the gap.
    fn leave_gap(&mut self, reason: GapReason, now: Time) -> Option<RecordPayload> {
        let mut gap = self.gaps.remove(&reason)?;

        gap.watch_count -= 1;
        if gap.watch_count > 0 {
            self.gaps.insert(reason, gap);
            return None;
        }
        Some(RecordPayload::Gap { since: gap.since, until: Some(now), reason, detail: gap.detail })
    }
}
