//! A look at a pickle's instructions before it is parsed.

pub enum Fault {
    /// It names a function or a class, which Python would import and call. A snapshot has none.
    Code,
    /// The offset of an index that a pickler would not have written, since it counts up from zero.
    /// The parser sizes its table of shared objects by the highest index that it meets, so one
    /// damaged byte could have it fill tens of gigabytes.
    WildIndex(usize),
}

/// Any other damage is left for the parser to name.
pub fn first_fault(pickle: &[u8]) -> Option<Fault> {
    let mut at = 0;
    loop {
        let (opcode, rest) = pickle.get(at..)?.split_first()?;
        let number = |len: usize| {
            let digits = rest.get(..len)?.iter().rev();
            Some(digits.fold(0_usize, |sum, &digit| {
                sum.saturating_mul(256) | usize::from(digit)
            }))
        };
        let line = || rest.split(|&byte| byte == b'\n').next().unwrap_or(rest);
        let number_in_text = || str::from_utf8(line()).ok()?.parse::<usize>().ok();
        let argument = match opcode {
            b'.' => return None,
            // GLOBAL, INST, the three EXTs and STACK_GLOBAL.
            b'c' | b'i' | 0x82..=0x84 | 0x93 => return Some(Fault::Code),
            // PUT and LONG_BINPUT.
            b'p' if number_in_text().is_none_or(|index| index > at) => {
                return Some(Fault::WildIndex(at));
            }
            b'r' if number(4)? > at => return Some(Fault::WildIndex(at)),
            b'K' | b'h' | b'q' | 0x80 => 1,
            b'M' => 2,
            b'J' | b'j' | b'r' => 4,
            b'G' | 0x95 => 8,
            b'C' | b'U' | 0x8a | 0x8c => number(1)? + 1,
            b'B' | b'T' | b'X' | 0x8b => number(4)?.checked_add(4)?,
            0x8d | 0x8e | 0x96 => number(8)?.checked_add(8)?,
            b'F' | b'I' | b'L' | b'P' | b'S' | b'V' | b'g' | b'p' => line().len() + 1,
            _ => 0,
        };
        at = (at + 1).checked_add(argument)?;
    }
}
