use std::io::{self, BufWriter, Write};

use crate::heap::Id;

/// The most blocks that a trace records, at 16 bytes each. Later blocks are left out.
pub const MAX_TRACED_BLOCKS: usize = 1 << 21;

/// The lifetimes of blocks, on a clock that ticks at each allocation and each free.
#[derive(Clone, Default)]
pub(crate) struct Trace {
    rows: Vec<Lifetime>,
    /// For each block id, its place in `rows`.
    row_of: Vec<Option<u32>>,
    clock: u32,
}

#[derive(Clone, Copy)]
struct Lifetime {
    lower: u32,
    /// `u32::MAX` while the block lives.
    upper: u32,
    size: usize,
}

impl Trace {
    pub fn allocated(&mut self, block: Id, size: usize) {
        if size == 0 || self.rows.len() == MAX_TRACED_BLOCKS {
            return;
        }
        if self.row_of.len() <= block.index() {
            self.row_of.resize(block.index() + 1, None);
        }
        self.row_of[block.index()] = Some(self.rows.len() as u32);
        self.rows.push(Lifetime {
            lower: self.clock,
            upper: u32::MAX,
            size,
        });
        self.clock += 1;
    }

    pub fn freed(&mut self, block: Id) {
        if let Some(row) = self.row_of.get_mut(block.index()).and_then(Option::take) {
            self.rows[row as usize].upper = self.clock;
            self.clock += 1;
        }
    }

    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let mut out = BufWriter::new(out);
        writeln!(out, "id,lower,upper,size")?;
        for (id, row) in self.rows.iter().enumerate() {
            let upper = row.upper.min(self.clock);
            writeln!(out, "{id},{},{upper},{}", row.lower, row.size)?;
        }
        out.flush()
    }
}
