//! Text to token ids and back.
//!
//! Encoding cuts out the added tokens, normalizes what lies between them, splits that into words,
//! and merges each word. The middle two steps are the `tokenizers` crate's. The outer two are
//! ours, so that a control token can be quoted and a large vocabulary needs no maps of strings.

mod added;
mod gguf;
mod json;
mod json_model;
mod merges;
mod spelling;

use tokenizers::{Normalizer, Token, normalizer::Range};
use tokenizers::{
    NormalizerWrapper, OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer, PreTokenizerWrapper,
};

use crate::PromptError;
use added::AddedTokens;
pub(crate) use gguf::token_id as gguf_token_id;
use merges::Merges;
use spelling::TokenBytes;

/// About two million tokens. Splitting takes some hundred bytes of memory for each byte of text.
const MAX_TEXT_BYTES: usize = 8 << 20;

pub struct Tokenizer {
    added: AddedTokens,
    normalizer: Option<NormalizerWrapper>,
    splitter: Option<PreTokenizerWrapper>,
    merges: Merges,
    bytes: TokenBytes,
    bos: Option<u32>,
}

impl Tokenizer {
    /// The model may have more logits than this; the extra ids have no bytes.
    pub fn vocabulary(&self) -> usize {
        self.bytes.len()
    }

    /// The token that plain prompts start with, if the model expects one.
    pub fn bos(&self) -> Option<u32> {
        self.bos
    }

    /// Reads the spelling of a control token as that token, and adds nothing.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, PromptError> {
        self.encode_quoting(text, &[])
    }

    /// Reads the spelling of a control token as plain text.
    pub fn encode_plain(&self, text: &str) -> Result<Vec<u32>, PromptError> {
        self.encode_quoting(text, &self.control_offsets(text))
    }

    /// Control tokens that start at the ascending offsets in `quoted` are read as plain text.
    pub(crate) fn encode_quoting(&self, text: &str, quoted: &[usize]) -> Result<Vec<u32>, PromptError> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(PromptError::TooLong { bytes: text.len(), limit: MAX_TEXT_BYTES });
        }
        let words = self.split(text, quoted).map_err(|error| PromptError::Tokenizer(error.to_string()))?;
        let mut ids = Vec::new();
        for (word, _, added) in words.get_splits(OffsetReferential::Normalized, OffsetType::None) {
            match added {
                Some(tokens) => ids.extend(tokens.iter().map(|token| token.id)),
                None => self.merges.encode(word, &mut ids),
            }
        }
        Ok(ids)
    }

    fn split(&self, text: &str, quoted: &[usize]) -> tokenizers::Result<PreTokenizedString> {
        let mut words = PreTokenizedString::from(text);
        words.split(|_, whole| {
            let spans = self.added.partition(text, quoted).into_iter().filter_map(|(range, id)| {
                let token = id.map(|id| vec![Token::new(id, String::new(), (0, 0))]);
                Some((whole.slice(Range::Normalized(range))?, token))
            });
            Ok(spans.collect::<Vec<_>>())
        })?;
        if let Some(normalizer) = &self.normalizer {
            words.normalize(|span| normalizer.normalize(span))?;
        }
        if let Some(splitter) = &self.splitter {
            splitter.pre_tokenize(&mut words)?;
        }
        Ok(words)
    }

    /// Where the spelling of a control token starts in `text`, in ascending order.
    pub(crate) fn control_offsets(&self, text: &str) -> Vec<usize> {
        self.added.control_offsets(text)
    }

    pub fn control_token(&self, text: &str) -> Option<u32> {
        self.added.control_token(text)
    }

    pub fn is_control(&self, id: u32) -> bool {
        self.added.is_control(id)
    }

    /// Not always whole characters. Empty for padding.
    pub fn bytes(&self, id: u32) -> &[u8] {
        self.bytes.get(id)
    }

    /// Spells control tokens out, and replaces invalid UTF-8.
    pub fn decode(&self, ids: &[u32]) -> String {
        let bytes: Vec<u8> = ids.iter().flat_map(|&id| self.bytes(id)).copied().collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}
