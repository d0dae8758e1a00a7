//! Bytes to text, for every file, pipe and request body: UTF-8, unless a byte-order mark says UTF-16.

use std::borrow::Cow;

use encoding_rs::{Decoder, UTF_8};

/// The bytes are malformed in their encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not valid {encoding}")]
pub struct NotText {
    /// `UTF-8`, `UTF-16LE` or `UTF-16BE`.
    pub encoding: &'static str,
}

/// Drops the byte-order mark, and leaves line ends alone.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    match UTF_8.decode(bytes) {
        (_, encoding, true) => Err(NotText { encoding: encoding.name() }),
        (text, ..) => Ok(text),
    }
}

/// [`decode_text`] for bytes that arrive in pieces, which may end inside a character.
pub struct TextDecoder(Decoder);

impl Default for TextDecoder {
    fn default() -> Self {
        Self(UTF_8.new_decoder())
    }
}

impl TextDecoder {
    /// The characters that `bytes` complete. Nothing may be pushed after the last piece.
    pub fn push(&mut self, bytes: &[u8], is_last: bool) -> Result<String, NotText> {
        let most =
            self.0.max_utf8_buffer_length(bytes.len()).expect("a slice is far shorter than usize::MAX");
        let mut text = String::with_capacity(most);
        match self.0.decode_to_string(bytes, &mut text, is_last) {
            (.., true) => Err(NotText { encoding: self.0.encoding().name() }),
            _ => Ok(text),
        }
    }
}
