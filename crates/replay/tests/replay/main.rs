//! Replays, tested through the public interface.

mod models;
mod reports;
mod snapshots;
mod tables;
mod targets;

use plimsoll_replay::{BadTrace, Comparison, Outcome, Peer, ReadOptions, Trace};

const MIB: usize = 1 << 20;

fn parse(contents: impl AsRef<[u8]>) -> Result<Trace, BadTrace> {
    Trace::parse("trace", contents.as_ref(), &ReadOptions::default())
}

fn with_earlier_blocks() -> ReadOptions {
    let mut options = ReadOptions::default();
    options.earlier_blocks = true;
    options
}

/// The events, the live peak and the bytes allocated.
fn figures(trace: &Trace) -> [usize; 3] {
    let allocated = trace.allocated_bytes() as usize;
    [trace.events(), trace.peak_live_bytes(), allocated]
}

fn outcome(name: &str, trace: &Trace, limit: Option<usize>) -> Outcome {
    let mut peers = Peer::built_in();
    peers.retain(|peer| peer.name() == name);
    Comparison::run(trace, &peers, limit).outcomes()[0].clone()
}

fn page(trace: &Trace, peers: &[Peer], limit: Option<usize>) -> String {
    let (comparison, mut page) = (Comparison::run(trace, peers, limit), Vec::new());
    comparison.write_html(&mut page).unwrap();
    String::from_utf8(page).unwrap()
}

#[track_caller]
fn assert_says(text: impl ToString, words: &str) {
    let text = text.to_string();
    assert!(text.contains(words), "{text:?} does not say {words:?}");
}
