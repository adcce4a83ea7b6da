//! Text to learn, and its tokens.

use std::io::{Read, Seek, SeekFrom, Write};
use std::{fs::File, path::Path};

use encoding_rs_io::DecodeReaderBytesBuilder;
use plimsoll::{Error, Result, data::Random, program::RunArgs};
use tiktoken_rs::r50k_base_singleton as gpt2;

/// So that an endless stream does not fill the disk.
const MOST_MIB: usize = 2048;
const PIECE_BYTES: u64 = 64 << 10;

/// A text's tokens, which lie in a temporary file at two bytes each.
pub struct Text {
    file: File,
    len: usize,
}

impl Text {
    /// UTF-8, or UTF-16 with its byte order mark, with any system's line ends. Without a path it is
    /// the harbour's log.
    pub fn read(path: Option<&Path>, tokens: Tokens, run: &RunArgs) -> Result<Self> {
        let file = run.device_options().temporary_file()?;
        let mut text = Self { file, len: 0 };
        let Some(path) = path else {
            return text.append(&harbour_log(), tokens).map(|()| text);
        };
        let bad = |cause| Error::bad_file(path, cause);
        let mut decoder = DecodeReaderBytesBuilder::new().build(File::open(path).map_err(bad)?);
        let mut pending = Vec::new();
        for _ in 0..(MOST_MIB << 20) / PIECE_BYTES as usize {
            let read = (&mut decoder).take(PIECE_BYTES).read_to_end(&mut pending);
            let is_last = read.map_err(bad)? < PIECE_BYTES as usize;
            let piece = match str::from_utf8(&pending) {
                Ok(rest) if is_last => return text.append(rest, tokens).map(|()| text),
                Err(cause) if is_last || cause.error_len().is_some() => {
                    return Err(Error::bad_file(path, "is not valid UTF-8"));
                }
                _ => whole_words(pending.utf8_chunks().next().map_or("", |it| it.valid())),
            };
            text.append(piece, tokens)?;
            pending.drain(..piece.len());
        }
        Err(Error::bad_file(path, format!("is over {MOST_MIB} MiB")))
    }

    fn append(&mut self, piece: &str, tokens: Tokens) -> Result<()> {
        let tokens = tokens.encode(&piece.replace("\r\n", "\n").replace('\r', "\n"))?;
        let pairs = Vec::from_iter(tokens.iter().map(|&token| (token as u16).to_le_bytes()));
        self.len += pairs.len();
        (self.file.write_all(pairs.as_flattened()))
            .map_err(|cause| Error::from(cause).context("cannot keep the text in --offload-dir"))
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn window(&self, start: usize, len: usize) -> Result<Vec<i64>> {
        let (mut file, mut pairs) = (&self.file, vec![[0; 2]; len]);
        file.seek(SeekFrom::Start(2 * start as u64))?;
        file.read_exact(pairs.as_flattened_mut())?;
        let tokens = pairs.into_iter().map(u16::from_le_bytes);
        Ok(tokens.map(i64::from).collect())
    }
}

/// Up to the end of the last word that a space follows, where no token or line end is cut in two.
fn whole_words(text: &str) -> &str {
    let spaced = text.trim_end_matches(|letter: char| !letter.is_whitespace());
    match spaced.trim_end() {
        "" => text.strip_suffix('\r').unwrap_or(text),
        words => words,
    }
}

/// A harbour's log, in which each line names its cargo twice.
fn harbour_log() -> String {
    let mut random = Random::new(0);
    let mut pick = |words: [&'static str; 5]| words[random.below(5)];
    let line = |_| {
        let ship = pick(["Heron", "Petrel", "Tern", "Gannet", "Curlew"]);
        let cargo = pick(["coal", "salt", "tea", "wool", "iron"]);
        let port = pick(["Hull", "Cork", "Oslo", "Riga", "Brest"]);
        format!("The {ship} loads {cargo}, and the {cargo} sails for {port}.\n")
    };
    (0..2000).map(line).collect()
}

/// How text is cut up. Each stands for the size of its vocabulary.
#[derive(Clone, Copy)]
pub enum Tokens {
    Bytes = 256,
    Gpt2 = 50_257,
}

impl Tokens {
    pub fn for_vocabulary(size: usize) -> Result<Self> {
        let known = [Self::Bytes, Self::Gpt2]
            .into_iter()
            .find(|&it| it as usize == size);
        known.ok_or_else(|| Error::Input(format!("{size} tokens are neither bytes nor GPT-2's")))
    }

    pub fn encode(self, text: &str) -> Result<Vec<i64>> {
        Ok(match self {
            Self::Bytes => text.bytes().map(i64::from).collect(),
            Self::Gpt2 => {
                let (tokens, _) = (gpt2().encode(text, &gpt2().special_tokens()))
                    .map_err(|cause| Error::Input(cause.to_string()))?;
                tokens.into_iter().map(i64::from).collect()
            }
        })
    }

    pub fn decode(self, tokens: &[i64]) -> String {
        let bytes = tokens.iter().flat_map(|&token| match self {
            Self::Bytes => vec![token as u8],
            Self::Gpt2 => gpt2().decode_bytes(&[token as u32]).unwrap_or_default(),
        });
        String::from_utf8_lossy(&Vec::from_iter(bytes)).into()
    }
}
