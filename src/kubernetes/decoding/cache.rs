//! Caches values that are expensive to decode, because successive versions of an object repeat most of its JSON.

use std::{cell::RefCell, hash::BuildHasher};

const SLOT_COUNT: usize = 128;

type Slot<T> = RefCell<Option<(u64, T)>>;

/// A direct-mapped cache, keyed by a hash of the source text. The text itself is not stored.
pub struct DecodeCache<T> {
    hasher: foldhash::quality::RandomState,
    slots: Box<[Slot<T>]>,
}

impl<T: Clone> Default for DecodeCache<T> {
    fn default() -> Self {
        Self { hasher: Default::default(), slots: vec![RefCell::new(None); SLOT_COUNT].into() }
    }
}

impl<T: Clone> DecodeCache<T> {
    pub fn get_or_decode<E>(&self, text: &str, decode: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let hash = self.hasher.hash_one(text);
        let slot = &self.slots[hash as usize % SLOT_COUNT];
        if let Some((_, value)) = slot.borrow().as_ref().filter(|(cached_hash, _)| *cached_hash == hash) {
            return Ok(value.clone());
        }
        decode().inspect(|value| *slot.borrow_mut() = Some((hash, value.clone())))
    }
}
