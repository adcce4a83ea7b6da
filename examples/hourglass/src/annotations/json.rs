//! JSON read as a stream, so that only what is kept takes memory.

use std::fmt;
use std::io::{BufReader, Read};
use std::marker::PhantomData;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::python::Standard;
use super::{Annotations, Fault, coco, mpii};

pub fn read(file: impl Read) -> Result<Annotations, Fault> {
    let text = DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .utf8_passthru(true)
        .build(file);
    let text = Standard::new(BufReader::new(text));
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(text));
    let annotations = json
        .deserialize_any(AnyFormat)
        .and_then(|read| json.end().map(|()| read));
    annotations.map_err(|error| match error.is_data() || error.is_io() {
        true => error.to_string(),
        false => format!("is neither HDF5 nor valid JSON: {error}"),
    })?
}

struct AnyFormat;

impl<'de> Visitor<'de> for AnyFormat {
    type Value = Result<Annotations, Fault>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a COCO object or an MPII list")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        coco::File::deserialize(MapAccessDeserializer::new(map)).map(coco::File::annotations)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        let people: Gathered<mpii::People> =
            Gathered::deserialize(SeqAccessDeserializer::new(list))?;
        Ok(people.0.annotations())
    }
}

/// Takes the entries of a list one at a time.
pub trait Gather: Default {
    type Entry: de::DeserializeOwned;

    /// How messages name the entry at this place.
    fn name(place: usize) -> String;

    /// An error names the entry.
    fn add(&mut self, place: usize, entry: Self::Entry) -> Result<(), String>;
}

#[derive(Default)]
pub struct Gathered<G>(pub G);

impl<'de, G: Gather> Deserialize<'de> for Gathered<G> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_seq(Entries(PhantomData))
    }
}

struct Entries<G>(PhantomData<G>);

impl<'de, G: Gather> Visitor<'de> for Entries<G> {
    type Value = Gathered<G>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut gathered = G::default();
        for place in 0.. {
            let named = |error| de::Error::custom(format_args!("{}: {error}", G::name(place)));
            let Some(entry) = list.next_element().map_err(named)? else {
                break;
            };
            gathered.add(place, entry).map_err(de::Error::custom)?;
        }
        Ok(Gathered(gathered))
    }
}

/// A flag, which tools write as a number or as `true` and `false`, and some in a list of one.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct Flag(pub bool);

impl TryFrom<serde_json::Value> for Flag {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        let first = value.get(0).unwrap_or(&value);
        let flag = first
            .as_bool()
            .or(first.as_f64().map(|number| number > 0.0));
        flag.map(Self)
            .ok_or_else(|| format!("expected 0 or 1, not {value}"))
    }
}
