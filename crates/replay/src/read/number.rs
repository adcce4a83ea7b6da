//! Whole numbers, as spreadsheets write them.

const NOT_WHOLE: &str = "is not a whole number from 0 up";

/// `thousands` is the one of `.` and `,` that groups digits in this file. Spaces and apostrophes
/// always do. An error completes a sentence about the cell.
pub fn whole(cell: &str, thousands: char) -> Result<u64, &'static str> {
    if let Ok(number) = cell.parse() {
        return Ok(number);
    }
    if let Some(digits) = cell.strip_prefix("0x").or(cell.strip_prefix("0X")) {
        return u64::from_str_radix(digits, 16).map_err(|_| NOT_WHOLE);
    }
    if let Some((mantissa, exponent)) = cell.split_once(['e', 'E'])
        && let Ok(exponent) = exponent.parse::<usize>()
    {
        let (integer, fraction) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, ""));
        return match fraction.split_at_checked(exponent) {
            Some((digits, rest)) if rest.bytes().all(|digit| digit == b'0') => {
                format!("{integer}{digits}").parse().map_err(|_| NOT_WHOLE)
            }
            Some(_) => Err(NOT_WHOLE),
            None => {
                Err("may have lost digits; format the column as whole numbers and save it again")
            }
        };
    }
    // Three zeros may be a group of thousands, and any other number of them is a fraction.
    let integer = match cell.rsplit_once(['.', ',']) {
        Some((integer, zeros)) if zeros.len() != 3 && zeros.bytes().all(|b| b == b'0') => integer,
        _ => cell,
    };
    let groups = integer.split([thousands, ' ', '\u{a0}', '\u{202f}', '\'', '’', '_']);
    let digits = String::from_iter(groups.clone());
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(NOT_WHOLE);
    }
    if groups.skip(1).any(|group| group.len() != 3) {
        return Err(NOT_WHOLE);
    }
    digits.parse().map_err(|_| "is too large")
}
