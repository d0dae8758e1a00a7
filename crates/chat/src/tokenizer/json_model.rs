//! The `model` of `tokenizer.json`. It holds up to a million strings, so they are borrowed.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::merges::Index;

#[derive(Deserialize)]
pub struct BpeModel<'a> {
    #[serde(rename = "type")]
    _model_type: Option<ModelType>,
    #[serde(borrow, deserialize_with = "entries")]
    vocab: Vec<(Text<'a>, u32)>,
    #[serde(borrow)]
    merges: Vec<Pair<'a>>,
    #[serde(default)]
    pub ignore_merges: bool,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
}

impl BpeModel<'_> {
    pub fn index(&self) -> Index<'_> {
        self.vocab.iter().map(|(Text(text), id)| (&**text, *id)).collect()
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.merges.iter().map(|pair| match pair {
            Pair::Joined(both) => both.split_once(' ').unwrap_or((both, "")),
            Pair::Apart([Text(left), Text(right)]) => (&**left, &**right),
        })
    }

    pub fn marks_word_parts(&self) -> bool {
        [&self.continuing_subword_prefix, &self.end_of_word_suffix]
            .into_iter()
            .flatten()
            .any(|mark| !mark.is_empty())
    }
}

#[derive(Deserialize)]
enum ModelType {
    #[serde(rename = "BPE")]
    Bpe,
}

/// Owned only if the file escapes a character in it.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

fn entries<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Vec<(Text<'a>, u32)>, D::Error> {
    struct Entries;

    impl<'a> Visitor<'a> for Entries {
        type Value = Vec<(Text<'a>, u32)>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a map from tokens to ids")
        }

        fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }

    deserializer.deserialize_map(Entries)
}

enum Pair<'a> {
    /// The older form, with a space between the halves.
    Joined(Cow<'a, str>),
    Apart([Text<'a>; 2]),
}

// Deriving it as `untagged` would buffer every pair, and build an error for each.
impl<'de: 'a, 'a> Deserialize<'de> for Pair<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(PairVisitor)
    }
}

struct PairVisitor;

impl<'a> Visitor<'a> for PairVisitor {
    type Value = Pair<'a>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("two tokens to merge")
    }

    fn visit_borrowed_str<E: Error>(self, both: &'a str) -> Result<Self::Value, E> {
        Ok(Pair::Joined(both.into()))
    }

    fn visit_str<E: Error>(self, both: &str) -> Result<Self::Value, E> {
        Ok(Pair::Joined(both.to_owned().into()))
    }

    fn visit_seq<S: SeqAccess<'a>>(self, halves: S) -> Result<Self::Value, S::Error> {
        Deserialize::deserialize(SeqAccessDeserializer::new(halves)).map(Pair::Apart)
    }
}
