//! Reading `scalars.csv` in one quick pass, when it is still as we wrote it.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use super::curve::Curve;
use super::history::curve_names;
use super::row::{Contents, Row, TEXT_MARK, header};

/// The rows up to `steps`, which are the start of the file. `None` if it is in any other form.
pub(super) fn read(path: &Path, steps: u64) -> Option<Contents> {
    let names = curve_names(path)?;
    let mut lines = BufReader::with_capacity(1 << 16, File::open(path).ok()?);
    let (mut line, mut last_line) = (String::new(), String::new());
    let mut len = lines.read_line(&mut line).ok()? as u64;
    if line.as_bytes() != header(&names).ok()? {
        return None;
    }
    let mut curves = Vec::from_iter(names.into_iter().map(Curve::new));
    let (mut values, mut is_past) = (vec![None; curves.len()], false);
    let mut last_step = None;
    loop {
        line.clear();
        lines.read_line(&mut line).ok()?;
        let Some((step, cells)) = line.split_once(',') else {
            // A killed run may have left only the first digits of a step.
            match line.bytes().all(|byte| byte.is_ascii_digit()) {
                true => break,
                false => return None,
            }
        };
        let step = step.parse().ok()?;
        if step > steps {
            is_past = true;
            continue;
        }
        let (_, cells) = (cells.strip_suffix('\n')?.split_once(',')).filter(|_| !is_past)?;
        read_cells(cells, &mut values)?;
        for (curve, value) in curves.iter_mut().zip(&values) {
            if let Some(value) = *value {
                curve.add(step, value);
            }
        }
        (last_step, len) = (Some(step), len + line.len() as u64);
        std::mem::swap(&mut line, &mut last_line);
    }
    let time = last_line
        .split(',')
        .nth(1)
        .and_then(|time| time.parse().ok());
    let last_row = last_step.map(|step| Row {
        step,
        time: time.unwrap_or_default(),
        values,
        len: last_line.len() as u64,
    });
    Some(Contents {
        curves,
        last_row,
        len,
    })
}

/// Reading each number where it stands spares a search for the comma after it.
fn read_cells(cells: &str, values: &mut [Option<f64>]) -> Option<()> {
    const MARK: u8 = TEXT_MARK as u8;
    let mut rest = cells.as_bytes();
    for (column, value) in values.iter_mut().enumerate() {
        if column > 0 {
            let [b',', cell @ ..] = rest else { return None };
            rest = cell;
        }
        *value = None;
        if let [] | [b',', ..] = rest {
            continue;
        }
        if let [MARK, number @ ..] = rest {
            rest = number;
        }
        let (number, len) = fast_float2::parse_partial(rest).ok()?;
        (*value, rest) = (Some(number), &rest[len..]);
    }
    rest.is_empty().then_some(())
}
