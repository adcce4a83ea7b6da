//! Brings values of more than 8 bits down to 8.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Mutex, PoisonError};

use plimsoll_tensor::{Error, Result, notice};
use serde::{Serialize, Serializer};

/// How many pictures are named before the rest pass in silence.
const NAMED: usize = 3;
/// Values that reach no higher than this fraction of the range have two bits or more unused.
const CRUSHED: f64 = 0.25;
/// Resampling overshoots a little.
const OVERSHOOT: f64 = 0.1;

/// The values that become black and white, in a picture of more than 8 bits a value. It is parsed
/// from text such as `0..4095`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PixelRange {
    black: f64,
    white: f64,
}

impl FromStr for PixelRange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = |text: &str| text.parse().ok().filter(|value: &f64| value.is_finite());
        let ends =
            (text.split_once("..")).and_then(|(black, white)| number(black).zip(number(white)));
        match ends {
            Some((black, white)) if black < white => Ok(Self { black, white }),
            _ => Err(Error::Input(
                "expected the value of black and a higher one of white, such as 0..4095".into(),
            )),
        }
    }
}

impl fmt::Display for PixelRange {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}..{}", self.black, self.white)
    }
}

impl Serialize for PixelRange {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

/// Scales one picture's values, and notes how far they reach.
pub(super) struct Scale {
    given: Option<PixelRange>,
    /// The range that was taken for want of a given one.
    assumed: Option<PixelRange>,
    lowest: f64,
    highest: f64,
    /// For each byte, which sixteenths of it the values fell in.
    levels: [u16; 256],
}

impl Scale {
    pub(super) fn new(given: Option<PixelRange>) -> Self {
        Self {
            given,
            assumed: None,
            lowest: f64::INFINITY,
            highest: f64::NEG_INFINITY,
            levels: [0; 256],
        }
    }

    /// `white` is the usual one for the value's type.
    pub(super) fn byte(&mut self, value: f64, white: f64) -> u8 {
        (self.lowest, self.highest) = (self.lowest.min(value), self.highest.max(value));
        let range =
            (self.given).unwrap_or_else(|| *self.assumed.insert(PixelRange { black: 0.0, white }));
        let level = (value - range.black) * 255.0 / (range.white - range.black);
        let byte = level.round() as u8;
        self.levels[usize::from(byte)] |= 1 << ((level * 16.0) as u32 % 16);
        byte
    }

    /// Whether many levels became few, as with an offset or a stray bright pixel.
    fn has_merged_levels(&self) -> bool {
        let kept = self.levels.iter().filter(|&&level| level != 0).count() as u32;
        let had: u32 = self.levels.iter().map(|level| level.count_ones()).sum();
        f64::from(kept) < 256.0 * CRUSHED && had > 8 * kept
    }

    /// Names a picture that has lost most of its levels, or had values cut off.
    pub(super) fn warn_if_crushed(&self, path: &Path) {
        static TOLD: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
        let (
            Some(range),
            Self {
                lowest, highest, ..
            },
        ) = (self.assumed, self)
        else {
            return;
        };
        let [low, high] = [lowest, highest].map(|value| value / range.white);
        let fills_range =
            low >= -OVERSHOOT && high <= 1.0 + OVERSHOOT && (high >= CRUSHED || high <= 0.0);
        if fills_range && !self.has_merged_levels() {
            return;
        }
        let mut told = TOLD.lock().unwrap_or_else(PoisonError::into_inner);
        if told.len() < NAMED && !told.iter().any(|told| told == path) {
            told.push(path.into());
            notice!(
                warn,
                "{}: its values run from {lowest} to {highest}, but are read as of the range {range}, which \
                 loses detail; give the data's own with --pixel-range BLACK..WHITE",
                path.display()
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Scale;

    #[test]
    fn levels_merge_in_a_narrow_band_wherever_it_lies_but_not_in_a_mask_or_a_full_range() {
        let merges = |values: Vec<u32>| {
            let mut scale = Scale::new(None);
            values
                .into_iter()
                .for_each(|value| _ = scale.byte(value.into(), 65535.0));
            scale.has_merged_levels()
        };
        assert!(merges((0..4096).chain([65535]).collect()));
        assert!(merges((31744..33792).collect()));
        assert!(!merges(vec![0, 65535]));
        assert!(!merges((0..65536).collect()));
    }
}
