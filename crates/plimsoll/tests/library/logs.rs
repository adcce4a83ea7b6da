//! The CSV and the page of a `Log`, and what resuming does to them.

use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;

use plimsoll::Result;
use plimsoll::program::Log;

/// The table's lines, with the rows' times left out.
fn table(folder: &Path) -> Result<Vec<String>> {
    let without_time = |line: &str| {
        let cells = Vec::from_iter(line.splitn(3, ','));
        format!("{},{}", cells[0], cells[2])
    };
    let text = fs::read_to_string(folder.join("scalars.csv"))?;
    Ok(text.lines().map(without_time).collect())
}

fn log_steps(log: &mut Log, steps: RangeInclusive<u64>, value: f64) -> Result<()> {
    steps
        .into_iter()
        .try_for_each(|step| log.scalar("loss", step, value))
}

#[test]
fn a_step_is_one_row_and_a_late_name_gets_a_column() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut log = Log::create(&folder)?;
    log.scalar("loss", 1, f64::NAN)?;
    log.scalar("loss", 2, 0.123_456)?;
    log.scalar("accuracy", 2, f64::NEG_INFINITY)?;
    log.scalar("loss", 2, 0.5)?;
    log.scalar("accuracy", 3, -1e-9)?;
    let expected = ["step,loss,accuracy", "1,NaN,", "2,0.5,'-inf", "3,,-1e-9"];
    assert_eq!(table(folder.path())?, expected);
    Ok(())
}

#[test]
fn names_stay_text_in_a_spreadsheet_and_on_the_page() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let names = [
        "=1+1",
        "-x",
        "@a",
        "1/2",
        "'q",
        "a,\"b\"",
        "two\nlines",
        "step",
        "<script>",
        "Δ",
    ];
    for step in [1, 2] {
        let mut log = Log::resume(&folder, step - 1)?;
        names
            .iter()
            .try_for_each(|name| log.scalar(name, step, 1.0))?;
    }
    let header = "\u{feff}step,'=1+1,'-x,'@a,'1/2,''q,\"a,\"\"b\"\"\",two lines,'step,'<script>,Δ";
    let row = |step| format!("{step}{}", ",1.0".repeat(names.len()));
    assert_eq!(table(folder.path())?, [header.into(), row(1), row(2)]);
    let page = fs::read_to_string(folder.path().join("curves.html"))?;
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
    assert_eq!(page.matches("<svg").count(), names.len());
    Ok(())
}

#[test]
fn a_log_cut_at_any_byte_of_its_rows_resumes_without_duplicates() -> Result<()> {
    let folder = tempfile::tempdir()?;
    log_steps(&mut Log::create(&folder)?, 1..=4, 1.0)?;
    let path = folder.path().join("scalars.csv");
    let whole = fs::read_to_string(&path)?;
    let two_rows: usize = whole.split_inclusive('\n').take(3).map(str::len).sum();
    for len in two_rows..=whole.len() {
        fs::write(&path, &whole[..len])?;
        log_steps(&mut Log::resume(&folder, 2)?, 3..=3, 2.0)?;
        assert_eq!(
            table(folder.path())?,
            ["step,loss", "1,1.0", "2,1.0", "3,2.0"]
        );
    }
    Ok(())
}

#[test]
fn a_table_in_our_own_form_is_cut_where_it_lies_and_keeps_its_curves() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("scalars.csv");
    // Rewriting would spell these numbers differently.
    let kept = "step,time,x,y\n1,5,'-inf,\n2,6,NaN,25e-2\n";
    fs::write(&path, format!("{kept}3,7,1,1\n4,8,"))?;
    let log = Log::resume(&folder, 2)?;
    assert_eq!(fs::read_to_string(&path)?, kept);
    let page = fs::read_to_string(log.draw_page()?)?;
    assert!(
        page.contains("(2 not finite)") && page.contains("0.25"),
        "{page}"
    );

    fs::write(&path, "step,time,x\n3,0,3\n2,0,2\n")?;
    Log::resume(&folder, 2)?;
    assert_eq!(table(folder.path())?, ["step,x", "2,2.0"]);
    Ok(())
}

#[test]
fn a_fresh_log_keeps_the_earlier_one() -> Result<()> {
    let folder = tempfile::tempdir()?;
    log_steps(&mut Log::create(&folder)?, 1..=2, 1.0)?;
    log_steps(&mut Log::create(&folder)?, 1..=1, 2.0)?;
    assert_eq!(table(folder.path())?, ["step,loss", "1,2.0"]);
    let earlier = folder.path().join("earlier-1");
    assert_eq!(table(&earlier)?, ["step,loss", "1,1.0", "2,1.0"]);
    assert_eq!(fs::read_dir(earlier)?.count(), 3);
    Ok(())
}

/// Resumes after step 2 from a table of these bytes. Gives the new table, and the old one if it was kept.
fn resumed_from(bytes: &[u8]) -> Result<(String, Option<Vec<u8>>)> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("scalars.csv");
    fs::write(&path, bytes)?;
    Log::resume(&folder, 2)?;
    Ok((
        fs::read_to_string(path)?,
        fs::read(folder.path().join("scalars.1.csv")).ok(),
    ))
}

#[test]
fn a_table_that_was_saved_again_resumes_as_a_clean_one() -> Result<()> {
    let clean = "step,time,loss,MiB\n1,10.125,2.5,\n2,11.000,0.125,1500.5\n";
    let utf16 = format!("\u{feff}{}", clean.replace(',', "\t"));
    let utf16 = Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes));
    let forms = [
        clean,
        clean.trim_end(),
        &format!("\u{feff}{clean}3,12,9,9\n\n  \n,,,\n").replace('\n', "\r\n"),
        &clean.replace('\n', ",\r").replace(',', ", "),
        "step;time;loss;MiB\n1;10,125;2,5;\n2;11;0,125;1.500,5\n",
        "loss,MiB,Time,Step\n\"2,5\",,10.125,1.0\n1.25E-01,\"1,500.5\",11,2\n",
    ];
    for form in forms.map(str::as_bytes).into_iter().chain([&utf16[..]]) {
        assert_eq!(
            resumed_from(form)?,
            (clean.into(), None),
            "{}",
            form.escape_ascii()
        );
    }
    Ok(())
}

#[test]
fn a_table_that_cannot_all_be_read_is_kept_and_the_log_goes_on_from_the_rest() -> Result<()> {
    let rest = "step,time,x\n2,0.000,1.0\n";
    let cases = [
        ("a,b\n1,2\n", "step,time\n"),
        ("step,time,x\n1,0,oops\n2,0,1\n", rest),
        ("step,time,x\n1,0,\"1,500\"\n2,0,1\n", rest),
        ("My run\nstep,time,x\n2,0,1\n", rest),
        ("step,time,x,note\n2,0,1,good\n", rest),
        ("step,time,x\n2,0,1,7\n", rest),
        ("step,time,x\n2,0,1\n,,1\n", rest),
    ];
    for (text, expected) in cases {
        assert_eq!(
            resumed_from(text.as_bytes())?,
            (expected.into(), Some(text.into()))
        );
    }
    Ok(())
}

#[test]
fn extreme_values_are_drawn_at_finite_places() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut log = Log::create(&folder)?;
    let curves = [
        [f64::MIN, f64::MAX],
        [5e-324, 1e-323],
        [0.0; 2],
        [1e-300, 1e300],
        [f64::INFINITY; 2],
    ];
    for (number, values) in curves.into_iter().enumerate() {
        for (step, value) in [0, u64::MAX].into_iter().zip(values) {
            log.scalar(&format!("curve {number}"), step, value)?;
        }
    }
    let page = fs::read_to_string(log.draw_page()?)?;
    assert!(!page.contains("NaN") && page.contains("(2 not finite)"));
    Ok(())
}
