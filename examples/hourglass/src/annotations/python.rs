//! The numbers that Python's `json` writes, and JSON lacks.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};

use serde::Deserialize;

/// A number that may be `null`, which reads as NaN.
#[derive(Clone, Copy, Deserialize)]
#[serde(from = "Option<f64>")]
pub struct Number(pub f32);

impl From<Option<f64>> for Number {
    fn from(number: Option<f64>) -> Self {
        Self(number.map_or(f32::NAN, |number| number as f32))
    }
}

/// JSON text with `NaN` turned into `null`, and `Infinity` into a number past the range of `f32`.
pub struct Standard<R> {
    text: R,
    ready: VecDeque<u8>,
    /// The letters so far of one of those words.
    word: Vec<u8>,
    is_in_string: bool,
    is_escaped: bool,
}

const WORDS: [(&[u8], &[u8]); 2] = [(b"NaN", b"null"), (b"Infinity", b"1e99")];

impl<R: BufRead> Standard<R> {
    pub fn new(text: R) -> Self {
        Self {
            text,
            ready: VecDeque::new(),
            word: Vec::new(),
            is_in_string: false,
            is_escaped: false,
        }
    }

    fn fill(&mut self) -> io::Result<bool> {
        let piece = self.text.fill_buf()?;
        for &byte in piece {
            if !self.is_in_string && (!self.word.is_empty() || matches!(byte, b'N' | b'I')) {
                self.word.push(byte);
                match WORDS.iter().find(|(word, _)| word.starts_with(&self.word)) {
                    Some((word, _)) if word.len() > self.word.len() => continue,
                    Some((_, standard)) => self.ready.extend(*standard),
                    // The parser refuses it.
                    None => self.ready.extend(&self.word),
                }
                self.word.clear();
                continue;
            }
            self.is_in_string ^= byte == b'"' && !self.is_escaped;
            self.is_escaped = byte == b'\\' && !self.is_escaped;
            self.ready.push_back(byte);
        }
        let len = piece.len();
        self.text.consume(len);
        Ok(len > 0)
    }
}

impl<R: BufRead> Read for Standard<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.ready.is_empty() {
            if !self.fill()? {
                self.ready.extend(self.word.drain(..));
                break;
            }
        }
        self.ready.read(out)
    }
}
