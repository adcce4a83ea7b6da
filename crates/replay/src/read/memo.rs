//! The pickle parser sizes its table of shared objects by the highest index that it meets, so one
//! damaged byte could have it fill tens of gigabytes. This looks at the indices first.

/// The offset of an index that a pickler would not have written, since it counts up from zero.
/// Any other damage is left for the parser to name.
pub fn wild_index(pickle: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        let (opcode, rest) = pickle.get(at..)?.split_first()?;
        let number = |len: usize| {
            let digits = rest.get(..len)?.iter().rev();
            Some(digits.fold(0_usize, |sum, &digit| {
                sum.saturating_mul(256) | usize::from(digit)
            }))
        };
        let lines = |count| {
            let lines = rest.split_inclusive(|&byte| byte == b'\n').take(count);
            lines.map(<[u8]>::len).sum()
        };
        let argument = match opcode {
            b'.' => return None,
            // PUT in text, which no protocol from 2 on uses, and LONG_BINPUT.
            b'p' => return Some(at),
            b'r' if number(4)? > at => return Some(at),
            b'K' | b'h' | b'q' | 0x80 | 0x82 => 1,
            b'M' | 0x83 => 2,
            b'J' | b'j' | b'r' | 0x84 => 4,
            b'G' | 0x95 => 8,
            b'C' | b'U' | 0x8a | 0x8c => number(1)? + 1,
            b'B' | b'T' | b'X' | 0x8b => number(4)?.checked_add(4)?,
            0x8d | 0x8e | 0x96 => number(8)?.checked_add(8)?,
            b'F' | b'I' | b'L' | b'P' | b'S' | b'V' | b'g' => lines(1),
            b'c' | b'i' => lines(2),
            _ => 0,
        };
        at = (at + 1).checked_add(argument)?;
    }
}
