//! `tools/make_snapshot_fixtures.py` says what the files hold: among the rest, shared entries and a
//! cycle.

use plimsoll_replay::{ReadOptions, Trace};

use crate::{MIB, assert_says, figures, page, parse, with_earlier_blocks};

fn fixture(name: &str) -> Vec<u8> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/replay/fixtures");
    std::fs::read(format!("{folder}/{name}.pickle")).unwrap()
}

#[test]
fn every_protocol_gives_the_busiest_devices_history() {
    for protocol in 0..=5 {
        let mut options = ReadOptions::default();
        options.recorded_only = true;
        let trace = Trace::parse("", &fixture(&format!("protocol{protocol}")), &options).unwrap();
        assert_eq!(
            (figures(&trace), trace.unmatched_frees()),
            ([9, 5 * MIB, 11 * MIB], 1)
        );
        for note in [
            "device 1 of [0, 1]",
            "unknown kinds, left out: 1",
            ": 2 (11.0 MiB)",
        ] {
            assert_says(trace.notes().join("\n"), note);
        }
    }
}

#[test]
fn earlier_blocks_are_those_freed_and_those_that_survive() {
    let trace = parse(fixture("protocol4")).unwrap();
    assert_eq!(figures(&trace), [12, 16 * MIB, 22 * MIB]);
}

#[test]
fn another_device_can_be_chosen() {
    let on = |device| {
        let mut options = ReadOptions::default();
        options.device = Some(device);
        Trace::parse("", &fixture("protocol4"), &options)
    };
    assert_eq!(on(0).unwrap().peak_live_bytes(), 9 * MIB);
    assert_says(
        on(7).unwrap_err(),
        "device 7 has no history; those that do are [0, 1]",
    );
}

#[test]
fn a_snapshot_without_history_says_how_to_record_one() {
    assert_says(
        parse(fixture("no_history")).unwrap_err(),
        "_record_memory_history",
    );
    let listed = Trace::parse("", &fixture("no_history"), &with_earlier_blocks()).unwrap();
    assert_eq!(figures(&listed), [2, 8 * MIB, 8 * MIB]);
}

#[test]
fn blocks_are_named_by_their_python_frame() {
    let trace = parse(fixture("protocol5")).unwrap();
    assert_says(
        page(&trace, &[], None),
        "<td>&lt;lambda&gt; (net.py:12)</td>",
    );
}

#[test]
fn a_pickle_that_would_run_code_is_refused() {
    for name in ["code0", "code2", "code4"] {
        assert_says(parse(fixture(name)).unwrap_err(), "would run code");
    }
}

#[test]
fn a_bad_pickle_says_what_is_wrong() {
    assert_says(
        parse(fixture("bad_entry")).unwrap_err(),
        "device_traces[0][0] has no size",
    );
    assert_says(
        parse(fixture("no_snapshot")).unwrap_err(),
        "no memory snapshot",
    );
    let whole = fixture("protocol4");
    for len in 1..whole.len() {
        assert_says(parse(&whole[..len]).unwrap_err(), "cut short");
    }
}

#[test]
fn a_damaged_byte_never_crashes_or_takes_memory() {
    assert_says(
        parse(b"\x80\x02]r\x00\x00\x10\x00.").unwrap_err(),
        "bad index at offset 3",
    );
    assert_says(
        parse(b"(dp0\n(lp4000000000\n.").unwrap_err(),
        "bad index at offset 7",
    );
    let rng = &mut fastrand::Rng::with_seed(1);
    for whole in ["protocol0", "protocol2", "protocol5"].map(fixture) {
        for at in 0..whole.len() {
            let mut damaged = whole.clone();
            damaged[at] = if rng.bool() { b'r' } else { rng.u8(..) };
            if let Err(error) = parse(damaged) {
                assert!(!error.to_string().contains("gave up"), "byte {at}");
            }
        }
    }
}
