//! PyTorch's record of its allocator's actions, which both tables and snapshots hold.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::size;
use crate::trace::{Builder, Label};

#[derive(Clone, Copy)]
pub enum Action {
    Alloc,
    Free(Stage),
    Refusal,
    /// The allocator's dealings with the driver, and marks in the record.
    Other,
}

/// A free is recorded when it is asked for, and again when no stream uses the block any more.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Requested,
    Completed,
}

impl Action {
    pub fn named(name: &str) -> Option<Self> {
        const NAMES: [(&str, Action); 11] = [
            ("alloc", Action::Alloc),
            ("free_requested", Action::Free(Stage::Requested)),
            ("free_completed", Action::Free(Stage::Completed)),
            ("free", Action::Free(Stage::Completed)),
            ("oom", Action::Refusal),
            ("segment_alloc", Action::Other),
            ("segment_free", Action::Other),
            ("segment_map", Action::Other),
            ("segment_unmap", Action::Other),
            ("snapshot", Action::Other),
            ("annotate", Action::Other),
        ];
        let found = (NAMES.iter()).find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|&(_, action)| action)
    }
}

/// A block, by the address that it had in the recorded run.
#[derive(Clone, Copy)]
pub struct Recorded {
    pub address: u64,
    pub bytes: usize,
    pub label: Label,
}

enum Request {
    Allocate(Recorded),
    Free(Stage, u64, usize),
}

#[derive(Default)]
pub struct Recording {
    pub builder: Builder,
    pub refusals: usize,
    pub streams: BTreeSet<u64>,
    /// The blocks that were live when a snapshot was taken.
    pub survivors: Vec<Recorded>,
    requests: Vec<Request>,
}

impl Recording {
    pub fn allocate(&mut self, address: u64, bytes: usize, label: Label) {
        if bytes > 0 {
            self.requests.push(Request::Allocate(Recorded {
                address,
                bytes,
                label,
            }));
        }
    }

    pub fn free(&mut self, stage: Stage, address: u64, bytes: usize) {
        self.requests.push(Request::Free(stage, address, bytes));
    }

    pub fn finish(mut self, with_earlier_blocks: bool) -> Result<Builder, String> {
        self.keep_one_stage();
        let mut earlier = self.earlier_blocks();
        self.write_notes(&earlier, with_earlier_blocks);
        if !with_earlier_blocks {
            earlier.clear();
        }
        let (mut builder, mut live, mut lost_frees) = (self.builder, HashMap::new(), 0);
        for request in (earlier.into_iter().map(Request::Allocate)).chain(self.requests) {
            match request {
                Request::Allocate(block) => {
                    if let Some(overwritten) = live.remove(&block.address) {
                        builder.free(overwritten);
                        lost_frees += 1;
                    }
                    live.insert(block.address, builder.allocate(block.bytes, block.label)?);
                }
                Request::Free(_, address, _) => match live.remove(&address) {
                    Some(block) => builder.free(block),
                    None => builder.unmatched_frees += 1,
                },
            }
        }
        let counts = [
            (builder.unmatched_frees, "unmatched frees, left out"),
            (
                lost_frees,
                "blocks taken as freed because their address was used again",
            ),
            (
                self.refusals,
                "requests that the recorded run was refused, left out",
            ),
        ];
        let noted = counts.iter().filter(|(count, _)| *count > 0);
        (builder.notes).extend(noted.map(|(count, what)| format!("{what}: {count}")));
        Ok(builder)
    }

    /// Memory can be used again once its free has completed, but PyTorch can be told to record
    /// only the requests.
    fn keep_one_stage(&mut self) {
        let is_at =
            |request: &Request, at| matches!(request, Request::Free(stage, ..) if *stage == at);
        if self.requests.iter().any(|r| is_at(r, Stage::Completed)) {
            self.requests.retain(|r| !is_at(r, Stage::Requested));
        }
    }

    /// The blocks that are freed or survive at an address where nothing was allocated before.
    fn earlier_blocks(&mut self) -> Vec<Recorded> {
        let label = self.builder.label("from before the recording");
        let (mut seen, mut earlier) = (HashSet::new(), Vec::new());
        for request in &self.requests {
            match *request {
                Request::Allocate(block) => _ = seen.insert(block.address),
                Request::Free(_, address, bytes) if seen.insert(address) => {
                    earlier.push(Recorded {
                        address,
                        bytes,
                        label,
                    })
                }
                Request::Free(..) => {}
            }
        }
        let lasting = (self.survivors.iter().copied()).filter(|block| seen.insert(block.address));
        lasting.chain(earlier).filter(|b| b.bytes > 0).collect()
    }

    fn write_notes(&mut self, earlier: &[Recorded], with_earlier_blocks: bool) {
        let notes = &mut self.builder.notes;
        if !earlier.is_empty() {
            let bytes = (earlier.iter()).fold(0, |sum, block| block.bytes.saturating_add(sum));
            let fate = match with_earlier_blocks {
                true => "allocated first",
                false => "left out without --earlier-blocks",
            };
            let (count, bytes) = (earlier.len(), size(bytes));
            notes.push(format!(
                "blocks from before the recording, {fate}: {count} ({bytes})"
            ));
        }
        if self.streams.len() > 1 {
            notes.push(format!("streams, replayed as one: {}", self.streams.len()));
        }
    }
}
