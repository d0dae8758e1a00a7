//! Decoding text, and measuring JSON.

use riffle_formats::{JsonExtent, NotText, TextDecoder, decode_text};

fn bytewise(bytes: &[u8]) -> Result<String, NotText> {
    let mut decoder = TextDecoder::default();
    let text: String = bytes.chunks(1).map(|byte| decoder.push(byte, false)).collect::<Result<_, _>>()?;
    Ok(text + &decoder.push(&[], true)?)
}

#[test]
fn text_is_the_same_in_every_encoding_whole_or_in_pieces() {
    let text = "Où ça ?\r\n上 🦀";
    let marked = format!("\u{feff}{text}");
    let wide = |order: fn(u16) -> [u8; 2]| Vec::from_iter(marked.encode_utf16().flat_map(order));
    let saved = [
        ("UTF-8", Vec::from(text)),
        ("UTF-8", marked.clone().into()),
        ("UTF-16LE", wide(u16::to_le_bytes)),
        ("UTF-16BE", wide(u16::to_be_bytes)),
    ];
    for (encoding, bytes) in saved {
        assert_eq!(decode_text(&bytes).unwrap(), text);
        assert_eq!(bytewise(&bytes).unwrap(), text);
        let cut = &bytes[..bytes.len() - 1];
        assert_eq!([decode_text(cut).err(), bytewise(cut).err()], [Some(NotText { encoding }); 2]);
    }
}

#[test]
fn json_is_measured_outside_its_strings() {
    let json = br#"{"a": [1, [2], "[,\"{"], "b\\": {"c": null}}"#;
    assert_eq!(JsonExtent::of(json), JsonExtent { values: 7, depth: 3 });
    assert_eq!(JsonExtent::of(b"]]["), JsonExtent { values: 1, depth: 1 });
}
