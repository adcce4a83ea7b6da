//! Plain text, as one run of tokens that is cut into passages.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::Mutex;

use plimsoll::{Error, Result};

use super::{Sample, read_at, unkept, unreadable};
use crate::tokenizer::Tokenizer;

/// The bytes that are tokenized at a time.
const PIECE: u64 = 256 << 10;

/// Each passage starts with the last token of the one before, so every token is learnt once.
pub struct Passages {
    tokens: Mutex<File>,
    count: usize,
    length: usize,
}

impl Passages {
    /// Also gives the count of passages and a checksum of them.
    pub fn tokenize(
        text: File,
        mut tokens: File,
        tokenizer: &Tokenizer,
        length: usize,
    ) -> Result<(Self, usize, u32)> {
        let (mut pending, mut count, mut lines, mut all) =
            (Vec::new(), 0, 0, crc32fast::Hasher::new());
        let mut is_blank = true;
        loop {
            let is_last = (&text)
                .take(PIECE)
                .read_to_end(&mut pending)
                .map_err(unreadable)?
                < PIECE as usize;
            let piece = Vec::from_iter(pending.drain(
                ..if is_last {
                    pending.len()
                } else {
                    boundary(&pending)
                },
            ));
            let valid = piece.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            let valid = valid.split('\0').next().unwrap_or_default();
            let plain = valid
                .trim_start_matches('\u{feff}')
                .replace("\r\n", "\n")
                .replace('\r', "\n");
            lines += plain.matches('\n').count();
            if valid.len() < piece.len() {
                return Err(Error::Input(format!(
                    "line {} is not text in UTF-8",
                    lines + 1
                )));
            }
            is_blank &= plain.trim().is_empty();
            let mut ids = tokenizer.encode_with(&plain, count == 0)?;
            ids.extend(is_last.then_some(tokenizer.end));
            let bytes = Vec::from_iter(ids.iter().flat_map(|id| id.to_le_bytes()));
            tokens.write_all(&bytes).map_err(unkept)?;
            all.update(&bytes);
            count += ids.len();
            if is_last {
                let passages = if is_blank {
                    0
                } else {
                    (count - 1).div_ceil(length - 1)
                };
                return Ok((
                    Self {
                        tokens: tokens.into(),
                        count,
                        length,
                    },
                    passages,
                    all.finalize(),
                ));
            }
        }
    }

    pub fn sample(&self, index: usize) -> Result<Sample> {
        let first = index * (self.length - 1);
        let mut ids = vec![[0; 4]; self.length.min(self.count - first)];
        read_at(&self.tokens, 4 * first as u64, ids.as_flattened_mut()).map_err(unkept)?;
        Ok(Sample {
            counts: vec![true; ids.len()],
            tokens: ids.into_iter().map(u32::from_le_bytes).collect(),
            is_cut: false,
        })
    }
}

/// Before the last space that follows a word, where no token is cut in two; or failing that, between characters.
fn boundary(text: &[u8]) -> usize {
    let last =
        |is_boundary: fn(&[u8]) -> bool| text.windows(2).rposition(is_boundary).map(|at| at + 1);
    last(|pair| !pair[0].is_ascii_whitespace() && pair[1] == b' ')
        .or_else(|| last(|pair| pair[0] != b'\r' && pair[1] & 0xc0 != 0x80))
        .unwrap_or(text.len())
}
