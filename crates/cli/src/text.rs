//! Reads text however an editor or a shell saved it: UTF-8 or UTF-16, a byte-order mark, CRLF.

use std::io::{self, BufRead, ErrorKind, Read};

use anyhow::Context;
use riffle_formats::{NotText, TextDecoder, decode_text};

pub fn read(mut source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes)?;
    Ok(refuse_binary(decode_text(&bytes))?.replace("\r\n", "\n"))
}

pub fn all_input() -> anyhow::Result<String> {
    // A caller that never closes the pipe would otherwise wait with no clue.
    tracing::info!("Reading standard input to its end");
    read(io::stdin()).context("cannot read standard input")
}

/// Each line as soon as it arrives.
pub fn lines<'a>(mut source: impl BufRead + 'a) -> impl Iterator<Item = io::Result<String>> + 'a {
    let (mut decoder, mut unread, mut has_ended) = (TextDecoder::default(), String::new(), false);
    let mut next = move || {
        while !has_ended && !unread.contains('\n') {
            let mut bytes = Vec::new();
            source.read_until(b'\n', &mut bytes)?;
            has_ended = !bytes.ends_with(b"\n");
            unread += &refuse_binary(decoder.push(&bytes, has_ended))?;
        }
        // Files that were concatenated each bring a byte-order mark.
        let line = unread.lines().next().map(|line| line.trim_start_matches('\u{feff}').to_owned());
        unread.drain(..unread.find('\n').map_or(unread.len(), |end| end + 1));
        Ok(line)
    };
    std::iter::from_fn(move || next().transpose())
}

/// No prompt or template holds a NUL.
fn refuse_binary<T: AsRef<str>>(decoded: Result<T, NotText>) -> io::Result<T> {
    let cause = "it is neither UTF-8 text nor UTF-16 with a byte-order mark";
    let text = decoded.ok().filter(|text| !text.as_ref().contains('\0'));
    text.ok_or_else(|| io::Error::new(ErrorKind::InvalidData, cause))
}

#[test]
fn text_is_the_same_however_it_was_saved() {
    let (clean, windows) = ("Où ça ?\n\n上 🦀\n", "\u{feff}Où ça ?\r\n\r\n上 🦀\r\n");
    let wide = |text: &str, bytes: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(bytes));
    for saved in
        [clean.into(), windows.into(), wide(windows, u16::to_le_bytes), wide(windows, u16::to_be_bytes)]
    {
        assert_eq!(read(&saved[..]).unwrap(), clean);
        assert_eq!(Vec::from_iter(lines(&saved[..]).map(Result::unwrap)), ["Où ça ?", "", "上 🦀"]);
    }
    assert_eq!(lines(windows.repeat(2).as_bytes()).nth(3).unwrap().unwrap(), "Où ça ?");
    for saved in [b"O\xf9 \xe7a".to_vec(), wide("No mark", u16::to_le_bytes)] {
        assert!(read(&saved[..]).unwrap_err().to_string().contains("UTF-8"));
        assert!(lines(&saved[..]).next().unwrap().is_err());
    }
}
