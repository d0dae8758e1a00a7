//! Measures JSON without parsing it, since parsed values can take some forty times the size of their text.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JsonExtent {
    /// The commas and opening brackets outside strings: one comes before every value but the root.
    pub values: usize,
    /// The deepest nesting of arrays and objects.
    pub depth: usize,
}

impl JsonExtent {
    /// Takes any bytes, valid JSON or not, and allocates nothing.
    pub fn of(json: &[u8]) -> Self {
        let (mut extent, mut depth, mut is_in_string, mut is_escaped) =
            (Self::default(), 0usize, false, false);
        for &byte in json {
            match byte {
                _ if is_escaped => is_escaped = false,
                b'\\' if is_in_string => is_escaped = true,
                b'"' => is_in_string = !is_in_string,
                _ if is_in_string => {}
                b'{' | b'[' => {
                    depth += 1;
                    extent = Self { values: extent.values + 1, depth: extent.depth.max(depth) };
                }
                b',' => extent.values += 1,
                b'}' | b']' => depth = depth.saturating_sub(1),
                _ => {}
            }
        }
        extent
    }
}
