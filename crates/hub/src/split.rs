//! GGUF file names: `STEM.gguf`, or `STEM-00001-of-00003.gguf` for the parts of a split.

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

    pub fn is_projector(&self) -> bool {
        self.stem.to_ascii_lowercase().contains("mmproj")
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
