//! Text to learn, and its tokens.

use std::{fs::File, io::Read, path::Path};

use encoding_rs_io::DecodeReaderBytesBuilder;
use plimsoll::data::Random;
use plimsoll::{Error, Result};
use tiktoken_rs::r50k_base_singleton as gpt2;

/// The text's tokens stay in memory, at eight bytes each.
const MOST_MIB: u64 = 256;

/// UTF-8, or UTF-16 with its byte order mark, with any system's line ends.
pub fn read(path: &Path) -> Result<String> {
    let file = File::open(path).map_err(|cause| Error::bad_file(path, cause))?;
    if file.metadata()?.len() > MOST_MIB << 20 {
        return Err(Error::bad_file(path, format!("is over {MOST_MIB} MiB")));
    }
    let (mut decoder, mut text) = (DecodeReaderBytesBuilder::new().build(file), String::new());
    (decoder.read_to_string(&mut text)).map_err(|cause| Error::bad_file(path, cause))?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// A harbour's log, in which each line names its cargo twice.
pub fn harbour_log() -> String {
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
