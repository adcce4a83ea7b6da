//! Enters an allocator of one's own beside the others.
//!
//! `cargo run --release -p plimsoll-replay --example own_allocator -- TRACE`

use std::collections::HashMap;
use std::error::Error;

use plimsoll_replay::{Books, Comparison, Contender, Peer, ReadOptions, Trace};

/// Keeps each freed block for the next request of the same size, and gives nothing back.
struct SameSize {
    cached: HashMap<usize, Vec<usize>>,
    books: Books,
}

impl Contender for SameSize {
    /// Its address and size.
    type Block = (usize, usize);

    fn allocate(&mut self, bytes: usize) -> Option<Self::Block> {
        let (size, top) = (bytes.next_multiple_of(256), self.books.reserved);
        let cached = self.cached.get_mut(&size).and_then(Vec::pop);
        let address = cached.or_else(|| self.books.reserve(size).then_some(top))?;
        Some((address, size))
    }

    fn free(&mut self, (address, size): Self::Block) {
        self.cached.entry(size).or_default().push(address);
    }

    fn books(&self) -> Books {
        self.books
    }

    fn address(&self, &(address, _): &Self::Block) -> Option<usize> {
        Some(address)
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).ok_or("name a trace")?;
    let trace = Trace::read(path, &ReadOptions::default())?;
    let mut peers = Peer::built_in();
    peers.push(Peer::new("same-size", |limit| SameSize {
        cached: HashMap::new(),
        books: Books::new(limit),
    }));
    println!("{}", Comparison::run(&trace, &peers, None));
    Ok(())
}
