//! Finds files that end too soon, which their decoders would not refuse.

const START_OF_SCAN: u8 = 0xDA;
const END_OF_IMAGE: [u8; 2] = [0xFF, 0xD9];

/// The decoder paints what is missing grey. Segments are skipped whole, since a thumbnail in one
/// has an end of its own.
pub fn is_whole_jpeg(bytes: &[u8]) -> bool {
    let mut rest = bytes;
    loop {
        rest = match *rest {
            [] => return false,
            [0xFF, START_OF_SCAN, ..] => return rest.windows(2).any(|pair| pair == END_OF_IMAGE),
            [0xFF, 0xC0..=0xCF | 0xDB..=0xFE, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default()
            }
            _ => &rest[1..],
        };
    }
}

/// The decoder allocates whatever length a chunk claims.
pub fn is_whole_webp(bytes: &[u8]) -> bool {
    let length = |at: usize| Some(u32::from_le_bytes(*bytes.get(at + 4..)?.first_chunk()?) as usize);
    let end = length(0).unwrap_or(0).saturating_add(8);
    let mut at = 12;
    while let Some(length) = length(at) {
        if length > bytes.len() - at - 8 {
            // What follows the container is no chunk, unless the decoder would take it for one.
            return at >= end && &bytes[at..at + 4] != b"EXIF";
        }
        at += 8 + length.next_multiple_of(2);
    }
    true
}
