//! A [`HashIndex`] finds a table's row by its hash, with linear probing. It takes five to eight
//! bytes a row, and mostly one memory access. hashbrown's takes two, and doubles when it grows.

const EMPTY_SLOT: u32 = 0;
/// Even the smallest index has room for this many rows.
const MIN_ROWS: usize = 4;

/// A map from hashes to the positions of rows. It never grows: its owner builds a larger one.
#[derive(Default)]
pub(super) struct HashIndex {
    /// A slot that is not empty has a row's position plus 1 in its low bits, and some of the row's
    /// hash in the others.
    slots: Vec<u32>,
}

impl HashIndex {
    /// Returns an empty index that this many rows make half full.
    pub fn with_room_for(rows: usize) -> Self {
        Self {
            slots: vec![EMPTY_SLOT; 2 * rows.max(MIN_ROWS)],
        }
    }

    /// Returns whether this many rows leave the index at most three quarters full.
    pub fn can_hold(&self, rows: usize) -> bool {
        4 * rows <= 3 * self.slots.len()
    }

    /// Returns the position of the row that has this hash, and for which `is_match` is true.
    pub fn find(&self, hash: u64, is_match: impl Fn(usize) -> bool) -> Option<usize> {
        let position_mask = self.position_mask();
        let hash_bits = hash as u32 & !position_mask;
        self.probe_sequence(hash)
            .map(|index| self.slots[index])
            .take_while(|slot| *slot != EMPTY_SLOT)
            .filter(|slot| slot & !position_mask == hash_bits)
            .map(|slot| (slot & position_mask) as usize - 1)
            .find(|position| is_match(*position))
    }

    /// Adds a row that is not in the index yet. The caller has checked [`Self::can_hold`].
    pub fn insert(&mut self, hash: u64, position: usize) {
        let free = self
            .probe_sequence(hash)
            .find(|index| self.slots[*index] == EMPTY_SLOT)
            .expect("it is never full");
        let hash_bits = hash as u32 & !self.position_mask();
        self.slots[free] = hash_bits | (position as u32 + 1);
    }

    /// Yields the indices of all slots, in the order in which they are tried for this hash.
    fn probe_sequence(&self, hash: u64) -> impl Iterator<Item = usize> + use<> {
        // This scales the hash to the number of slots, without a division.
        let first = ((u128::from(hash) * self.slots.len() as u128) >> u64::BITS) as usize;
        (first..self.slots.len()).chain(0..first)
    }

    /// Returns the bits of a slot that hold the row's position.
    fn position_mask(&self) -> u32 {
        (self.slots.len().next_power_of_two() - 1) as u32
    }
}
