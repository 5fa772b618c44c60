//! Finds a row by its hash, in five to eight bytes a row and mostly one look at memory. hashbrown's
//! takes two looks, and doubles when it grows.

/// A slot is 0, or a row's number from 1 in its low bits and some of its hash in the others.
#[derive(Default)]
pub struct Index {
    slots: Vec<u32>,
}

impl Index {
    /// Half full with this many rows.
    pub fn with_room_for(rows: usize) -> Self {
        Self {
            slots: vec![0; 2 * rows.max(4)],
        }
    }

    /// Whether it has room for this many.
    pub fn can_hold(&self, rows: usize) -> bool {
        4 * rows <= 3 * self.slots.len()
    }

    pub fn find(&self, hash: u64, is_it: impl Fn(usize) -> bool) -> Option<usize> {
        let mask = self.row_mask();
        let taken = self
            .places(hash)
            .map(|at| self.slots[at])
            .take_while(|slot| *slot != 0);
        let alike = taken.filter(|slot| (slot ^ hash as u32) & !mask == 0);
        alike
            .map(|slot| (slot & mask) as usize - 1)
            .find(|row| is_it(*row))
    }

    pub fn insert(&mut self, hash: u64, row: usize) {
        let free = self
            .places(hash)
            .find(|at| self.slots[*at] == 0)
            .expect("it is never full");
        self.slots[free] = hash as u32 & !self.row_mask() | (row as u32 + 1);
    }

    fn places(&self, hash: u64) -> impl Iterator<Item = usize> + use<> {
        let first = ((u128::from(hash) * self.slots.len() as u128) >> 64) as usize;
        (first..self.slots.len()).chain(0..first)
    }

    fn row_mask(&self) -> u32 {
        (self.slots.len().next_power_of_two() - 1) as u32
    }
}
