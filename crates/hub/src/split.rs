//! GGUF file names: `STEM.gguf`, or `STEM-00001-of-00003.gguf` for the parts of a split.

/// The first word of a draft that is published beside its model.
const DRAFTS: [&str; 6] = ["mtp", "fastmtp", "dflash", "dflash2", "dspark", "eagle3"];

/// What a file is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Model,
    Draft,
    Projector,
    /// An importance matrix, an adapter, or a checkpoint that does not generate text.
    Other,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GgufName<'a> {
    /// Empty at the root.
    pub folder: &'a str,
    pub stem: &'a str,
    part_count: Option<u32>,
    extension: &'a str,
}

impl<'a> GgufName<'a> {
    /// Every part of one split parses to the same value.
    pub fn parse(path: &'a str) -> Option<Self> {
        let (folder, file) = path.rsplit_once('/').unwrap_or(("", path));
        let (stem, extension) = file.rsplit_once('.').filter(|(_, end)| end.eq_ignore_ascii_case("gguf"))?;
        let (stem, part_count) = strip_part(stem).map_or((stem, None), |(stem, count)| (stem, Some(count)));
        Some(Self { folder, stem, part_count, extension })
    }

    /// `Qwen-MTP-Q8_0` is a model with an MTP layer, and `Qwen-Q4_0-imatrix` one quantized with a matrix.
    pub fn role(&self) -> Role {
        let stem = self.stem.to_ascii_lowercase();
        let words = Vec::from_iter(stem.split(['-', '.', '_']));
        match words[0] {
            _ if stem.contains("mmproj") => Role::Projector,
            first if DRAFTS.contains(&first) => Role::Draft,
            _ if words.contains(&"imatrix") && !words.iter().any(|word| is_type(word)) => Role::Other,
            _ => Role::Model,
        }
    }

    pub fn is_projector(&self) -> bool {
        self.role() == Role::Projector
    }

    /// The paths of all the parts, in order; never empty.
    pub fn parts(&self) -> Vec<String> {
        let Self { folder, stem, extension, .. } = self;
        let slash = if folder.is_empty() { "" } else { "/" };
        match self.part_count {
            None => vec![format!("{folder}{slash}{stem}.{extension}")],
            Some(count) => (1..=count)
                .map(|part| format!("{folder}{slash}{stem}-{part:05}-of-{count:05}.{extension}"))
                .collect(),
        }
    }
}

/// Whether a word in lower case begins the name of a tensor type, as `q4`, `iq2` and `bf16` do.
pub(crate) fn is_type(word: &str) -> bool {
    let letters = word.trim_end_matches(|c: char| c.is_ascii_digit());
    letters != word && ["f", "bf", "fp", "q", "iq", "tq", "pq", "ptq", "mxfp", "nvfp"].contains(&letters)
}

fn strip_part(stem: &str) -> Option<(&str, u32)> {
    let number = |digits: &str| {
        let well_formed = digits.len() == 5 && digits.bytes().all(|byte| byte.is_ascii_digit());
        digits.parse::<u32>().ok().filter(|_| well_formed)
    };
    let (rest, count) = stem.rsplit_once("-of-")?;
    let (stem, part) = rest.rsplit_once('-')?;
    let count = number(count)?;
    (1..=count).contains(&number(part)?).then_some((stem, count))
}
