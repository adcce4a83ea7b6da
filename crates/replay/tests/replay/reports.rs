use plimsoll_replay::{Books, Comparison, Contender, Peer, Trace};
use serde_json::{Value, json};

use crate::{MIB, assert_says, page};

/// Never frees, and pays no heed to its limit. It lays blocks 1 MiB apart.
struct Leaky(Books);

impl Contender for Leaky {
    type Block = usize;

    fn allocate(&mut self, bytes: usize) -> Option<usize> {
        let address = self.0.reserved;
        self.0.reserve(bytes + MIB).then_some(address)
    }

    fn free(&mut self, _: usize) {}

    fn books(&self) -> Books {
        self.0
    }

    fn address(&self, &address: &usize) -> Option<usize> {
        Some(address)
    }
}

fn leaky() -> Leaky {
    Leaky(Books::new(usize::MAX))
}

fn trace() -> Trace {
    Trace::from_lifetimes(
        "three",
        [(0..2, 15 * MIB), (1..4, 15 * MIB), (3..4, 7 * MIB)],
    )
    .unwrap()
}

#[test]
fn json_has_an_object_for_each_allocator() {
    let (trace, peers) = (trace(), Peer::built_in());
    let list: Vec<Value> =
        serde_json::from_str(&Comparison::run(&trace, &peers, None).to_json()).unwrap();
    let expected = json!({
        "allocator": "pytorch", "peak_live_bytes": 30 * MIB, "peak_reserved_bytes": 32 * MIB,
        "smallest_limit_bytes": 32 * MIB, "moved_bytes": 0, "source_calls": 2, "completed": true,
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&list[4][key], value, "{key}");
    }
    assert!(list.iter().all(|one| one["ns_per_op"].as_f64() > Some(0.0)));
    assert_eq!(list.len(), peers.len());
}

#[test]
fn the_table_labels_models_and_says_where_an_allocator_failed() {
    let (trace, peers) = (trace(), Peer::built_in());
    let table = Comparison::run(&trace, &peers, Some(31 * MIB)).to_string();
    let row = |name| table.lines().find(|line| line.starts_with(name)).unwrap();
    assert_says(row("plimsoll "), "30.0 MiB   1.000");
    assert_says(row("pytorch "), "fails at event 2");
    for model in ["pytorch ", "pytorch-expandable", "tensorflow-bfc"] {
        assert_says(row(model), "a model of");
    }
}

#[test]
fn an_allocator_that_passes_its_limit_has_failed() {
    let peers = [
        Peer::new("heedless", |_| leaky()),
        Peer::without_limit("driver", leaky),
    ];
    let trace = trace();
    for outcome in Comparison::run(&trace, &peers, Some(35 * MIB)).outcomes() {
        assert!(!outcome.completed);
        assert_eq!(outcome.smallest_limit_bytes, Some(40 * MIB));
    }
}

#[test]
fn names_stay_text_and_the_page_loads_nothing() {
    let attack = "</title><script>alert('x')</script><img src=x>";
    let csv = format!("id,lower,upper,size\n{attack},0,1,5");
    let trace = Trace::parse(attack, csv.as_bytes(), &Default::default()).unwrap();
    let page = page(
        &trace,
        &[Peer::new(attack, |_| leaky()).described_as(attack)],
        None,
    );
    assert_eq!(page.matches("&lt;img src=x&gt;").count(), 8);
    for forbidden in ["<script", "<img", "<link", "href", "url(", "://"] {
        assert!(!page.contains(forbidden), "{forbidden}");
    }
}

#[test]
fn the_map_shows_the_hole_that_a_freed_block_leaves() {
    let page = page(&trace(), &[Peer::new("leaky", |_| leaky())], None);
    let path = |shade| page.lines().find(|line| line.contains(shade)).unwrap();
    // A row is 41.25 MiB / 160. After the third event, 16 to 31 MiB are live of 32 reserved.
    assert_says(path("map s0"), "M2.5 0v124.1M");
    assert_says(path("map s4"), "M2.5 62v58M3.5");
}

#[test]
fn every_built_in_allocator_with_addresses_gets_a_map_even_when_it_fails() {
    for limit in [None, Some(21 * MIB)] {
        let page = page(&trace(), &Peer::built_in(), limit);
        assert_eq!(page.matches("<figure>").count(), 6);
        assert_eq!(page.matches("class=\"line").count(), 7);
    }
}
