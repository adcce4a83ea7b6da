use plimsoll_alloc::{Allocator, Counting, Usage};
use plimsoll_replay::Trace;

use crate::{assert_says, figures, parse, with_earlier_blocks};

const PLAIN: &str = "id,lower,upper,size\na,0,2,1000\nb,1,3,2048000\nc,2,4,500\n";
const FIGURES: [usize; 3] = [6, 2_049_000, 2_049_500];

#[test]
fn a_table_gives_the_same_however_it_was_saved() {
    let saved = [
        PLAIN.into(),
        PLAIN.replace(',', ";"),
        PLAIN.replace(',', "\t"),
        PLAIN.replace(',', " , "),
        PLAIN.replace('\n', "\r\n\r\n"),
        PLAIN.replace('\n', "\r"),
        PLAIN.replace('\n', ",,\n,,,,,\n"),
        PLAIN.to_uppercase(),
        PLAIN.replace("1000", "0X3E8"),
        PLAIN.replace("2048000", "2.048000E+06"),
        format!("{PLAIN}Total,3,9,2049500\n"),
        format!(
            "\u{feff}{}",
            PLAIN.replace(',', "\";\"").replace('\n', "\"\n\"")
        )
        .replacen("id", "\"id", 1),
        format!("sep=,\nRun 7\n\n{PLAIN}# the end\n"),
        "\u{feff}Size;Upper;note;Lower\n500,00;4;\"x;\ny\";2\n1.000;2;;0\n2.048.000;3;;1".into(),
        "id,lower,upper,size\n#1,0.0,2,\"1,000\"\n#2,1,3,2 048 000\n#3,2,4,0x1f4".into(),
    ];
    for text in saved {
        assert_eq!(figures(&parse(&text).unwrap()), FIGURES, "{text:?}");
    }
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let wide = Vec::from_iter(format!("\u{feff}{PLAIN}").encode_utf16().flat_map(order));
        assert_eq!(figures(&parse(wide).unwrap()), FIGURES);
    }
    let latin1 = [PLAIN.as_bytes(), b"caf\xe9,9,9,1"].concat();
    assert_eq!(figures(&parse(latin1).unwrap()), FIGURES);
}

#[test]
fn a_bad_row_is_named_by_its_line_and_cause() {
    let rows = [
        ("d,0,1,big", "size \"big\" is not a whole number"),
        ("d,0,1,-4", "size \"-4\" is not a whole number"),
        ("d,0,1.500,4", "upper \"1.500\" is not a whole number"),
        ("d,0,1,1.2E+09", "size \"1.2E+09\" may have lost digits"),
        (
            "d,0,1,99999999999999999999",
            "size \"99999999999999999999\" is too large",
        ),
        (
            "d,0,1,9999999999999999",
            "size 9999999999999999 is over the limit",
        ),
        ("d,0,1,1,024", "it has more cells than the header"),
        ("d,5,4,1", "upper 4 is below lower 5"),
        ("d,0,1", "size is missing"),
    ];
    for (row, cause) in rows {
        for newline in ["\n", "\r\n", "\r"] {
            let text = format!("{PLAIN}\n\n{row}\n").replace('\n', newline);
            assert_says(parse(text).unwrap_err(), &format!("trace: line 7: {cause}"));
        }
    }
    let unknown = parse("action,addr,size\nalloc,1,1\nmalloc,2,1");
    assert_says(unknown.unwrap_err(), "line 3: \"malloc\" is no action");
}

#[test]
fn a_file_that_is_no_trace_says_why() {
    let files = [
        ("", "empty"),
        ("id,lower,upper,size\n", "no allocation"),
        ("id,lower,size\n1,2,3", "no header has the columns"),
        (
            "lower,upper,size,SIZE\n1,2,3,4",
            "more than one column named size",
        ),
        ("PK\x03\x04", "zip archive"),
        (
            "lower,upper,size\n0,1,8000000000000\n0,1,8000000000000",
            "live at once",
        ),
    ];
    for (contents, cause) in files {
        assert_says(parse(contents).unwrap_err(), cause);
    }
}

#[test]
fn blocks_that_are_never_live_are_left_out_and_counted() {
    let trace = parse(format!("{PLAIN}d,1,1,77\ne,0,9,0\n")).unwrap();
    assert_eq!(figures(&trace), FIGURES);
    assert_says(&trace.notes()[0], "no lifetime, left out: 2");
}

const EVENTS: &str = "action,addr,size,stream,time_us
segment_alloc,64,2097152,0,1
alloc,64,100,0,2
free_requested,8,7000,0,3
free_completed,8,7000,0,4
free_requested,64,100,0,5
alloc,640,20,0,6
free_completed,64,100,0,7
oom,,99999,0,8
alloc,64,30,0,9
";

#[test]
fn a_block_lives_until_its_free_completes_and_unmatched_frees_are_counted() {
    let trace = parse(EVENTS).unwrap();
    assert_eq!(
        (figures(&trace), trace.unmatched_frees()),
        ([4, 120, 150], 1)
    );
    assert_says(trace.notes().join("\n"), "unmatched frees, left out: 1");
    assert_says(trace.notes().join("\n"), "refused, left out: 1");

    let whole = Trace::parse("", EVENTS.as_bytes(), &with_earlier_blocks()).unwrap();
    assert_eq!(
        (figures(&whole), whole.unmatched_frees()),
        ([6, 7100, 7150], 0)
    );
}

#[test]
fn requests_to_free_count_where_no_completion_was_recorded() {
    let trace = parse(EVENTS.replace("free_completed", "snapshot")).unwrap();
    assert_eq!(figures(&trace), [4, 100, 150]);
}

#[test]
fn an_address_that_is_used_again_ends_the_block_before() {
    let trace = parse("action,addr,size\nalloc,1,10\nalloc,1,20").unwrap();
    assert_eq!(figures(&trace), [3, 20, 30]);
    assert_says(&trace.notes()[0], "used again: 1");
}

#[test]
fn the_allocators_own_trace_reads_back() {
    let (allocator, mut csv) = (Allocator::new(Counting::new(), usize::MAX), Vec::new());
    allocator.start_trace();
    let _kept = allocator.allocate(700, Usage::Weights).unwrap();
    drop(allocator.allocate(5000, Usage::Scratch));
    drop(allocator.allocate(300, Usage::Scratch));
    allocator.write_trace(&mut csv).unwrap();
    assert_eq!(figures(&parse(csv).unwrap()), [6, 5700, 6000]);
}
