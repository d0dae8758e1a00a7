//! Text from bytes that arrive in pieces, since a token can end in the middle of a character.

#[derive(Default)]
pub struct Utf8Decoder {
    incomplete: Vec<u8>,
}

impl Utf8Decoder {
    /// Holds back the start of a character, and replaces bytes that can never become one.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        self.incomplete.extend_from_slice(bytes);
        let last = self.incomplete.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let may_complete = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
        let settled = self.incomplete.len() - if may_complete { last.len() } else { 0 };
        String::from_utf8_lossy(self.incomplete.drain(..settled).as_slice()).into_owned()
    }

    pub fn finish(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.incomplete)).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_split_decodes_like_the_whole() {
        let broken = b"a\xF0\x9F\xA6b\x80\xFF\xED\xA0\x80\xC3\xA9\xE2\x82";
        for bytes in ["𠮷🦦ё.".as_bytes(), broken] {
            for size in 1..=bytes.len() {
                let mut decoder = Utf8Decoder::default();
                let text: String = bytes.chunks(size).map(|chunk| decoder.push(chunk)).collect();
                assert_eq!(text + &decoder.finish(), String::from_utf8_lossy(bytes));
            }
        }
    }

    #[test]
    fn only_what_may_still_complete_is_held_back() {
        let mut decoder = Utf8Decoder::default();
        assert_eq!(decoder.push(b"a\xFF"), "a\u{FFFD}");
        assert_eq!(decoder.push(b"b\xD1"), "b");
        assert_eq!(decoder.push(b"\x91"), "ё");
    }
}
