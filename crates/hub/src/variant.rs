//! Which of several GGUF models a variant names.

use crate::Error;
use crate::split::GgufName;

const DEFAULT_VARIANT: &str = "Q4_K_M";

/// Picks from `models`, which is not empty. `place` names the repository or folder in errors.
pub(crate) fn choose<'a>(
    models: &'a [GgufName<'a>],
    variant: Option<&str>,
    place: &str,
) -> Result<&'a GgufName<'a>, Error> {
    if let (None, [only]) = (variant, models) {
        return Ok(only);
    }
    if let Some(model) = variant.and_then(|file| at_path(models, file)) {
        return Ok(model);
    }
    let wanted = variant.unwrap_or(DEFAULT_VARIANT);
    let shared = shared_name(models);
    let is_labelled = |model: &GgufName| label(model, shared, models).eq_ignore_ascii_case(wanted);
    let ends_in_wanted = |model: &GgufName| ends_in(model.stem, wanted);
    // An exact label wins over an ending, so that `Q4_K_M` is not mistaken for `UD-Q4_K_M`.
    let rank = |model: &GgufName| {
        let exactness = [is_labelled(model), ends_in_wanted(model)].iter().position(|&holds| holds)?;
        Some((exactness, !model.folder.is_empty()))
    };
    let best = models.iter().filter_map(rank).min();
    let fitting: Vec<_> = models.iter().filter(|model| rank(model) == best).collect();
    if let (Some(_), [only]) = (best, &fitting[..]) {
        return Ok(only);
    }

    let mut variants: Vec<_> = fitting.iter().map(|model| label(model, shared, models).to_owned()).collect();
    variants.sort();
    variants.dedup();
    let place = place.to_owned();
    Err(match (variant, best) {
        (Some(variant), None) => Error::UnknownVariant { place, variant: variant.to_owned(), variants },
        _ => Error::AmbiguousVariant { place, variants },
    })
}

/// The draft beside a model that `variant` names: by its path, or as `mtp` or `mtp-Q8_0` would.
pub(crate) fn choose_draft<'a>(
    drafts: &'a [GgufName<'a>],
    variant: &str,
    place: &str,
) -> Option<Result<&'a GgufName<'a>, Error>> {
    let is_whole_name = |draft: &&GgufName| draft.stem.eq_ignore_ascii_case(variant);
    if let Some(draft) = at_path(drafts, variant).or(drafts.iter().find(is_whole_name)) {
        return Some(Ok(draft));
    }
    let (kind, ending) = variant.split_once('-').map_or((variant, None), |(kind, rest)| (kind, Some(rest)));
    let fits = |draft: &&GgufName| {
        first_word(draft.stem).eq_ignore_ascii_case(kind) && ending.is_none_or(|end| ends_in(draft.stem, end))
    };
    match &Vec::from_iter(drafts.iter().filter(fits))[..] {
        [] => None,
        [only] => Some(Ok(only)),
        several => {
            let variants = several.iter().map(|draft| draft.stem.to_owned()).collect();
            Some(Err(Error::AmbiguousVariant { place: place.to_owned(), variants }))
        }
    }
}

/// The suffixes of `stem` that start at a word.
pub(crate) fn endings(stem: &str) -> impl Iterator<Item = &str> {
    word_starts(stem).map(|start| &stem[start..])
}

fn ends_in(stem: &str, wanted: &str) -> bool {
    endings(stem).any(|ending| ending.eq_ignore_ascii_case(wanted))
}

fn at_path<'a>(ggufs: &'a [GgufName<'a>], path: &str) -> Option<&'a GgufName<'a>> {
    ggufs.iter().find(|gguf| gguf.parts().iter().any(|part| part.eq_ignore_ascii_case(path)))
}

/// The variant that one of `models` is listed under.
pub(crate) fn name<'a>(model: &GgufName<'a>, models: &[GgufName<'a>]) -> &'a str {
    label(model, shared_name(models), models)
}

pub(crate) fn first_word(stem: &str) -> &str {
    word_starts(stem).nth(1).map_or(stem, |second| &stem[..second - 1])
}

fn label<'a>(model: &GgufName<'a>, shared: &str, models: &[GgufName]) -> &'a str {
    if model.folder.is_empty() {
        return model.stem.strip_prefix(shared).unwrap_or(model.stem);
    }
    let alone = models.iter().filter(|other| other.folder == model.folder).count() == 1;
    if alone && !model.folder.contains('/') { model.folder } else { model.stem }
}

/// The whole words that the root files start with, such as `Qwen3.6-27B-`. Only files with the commonest
/// first word count, or a stray `imatrix.gguf` would leave nothing in common.
fn shared_name<'a>(models: &[GgufName<'a>]) -> &'a str {
    let stems = || models.iter().filter(|model| model.folder.is_empty()).map(|model| model.stem);
    let starting_with = |prefix: &str| stems().filter(|stem| stem.starts_with(prefix)).count();
    stems()
        .flat_map(|stem| word_starts(stem).skip(1).map(move |start| &stem[..start]))
        .max_by_key(|prefix| (starting_with(prefix), prefix.len()))
        .unwrap_or_default()
}

/// Words are divided by `-`, or by a `.` that is not a decimal point: `model-0.5B.Q8_0` has three.
fn word_starts(stem: &str) -> impl Iterator<Item = usize> {
    let divides = |pair: &[u8]| pair[0] == b'-' || (pair[0] == b'.' && !pair[1].is_ascii_digit());
    let later = stem.as_bytes().windows(2).enumerate().filter(move |(_, pair)| divides(pair));
    std::iter::once(0).chain(later.map(|(index, _)| index + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pick(files: &[&str], variant: Option<&str>) -> Result<String, Error> {
        let models: Vec<_> = files.iter().map(|file| GgufName::parse(file).unwrap()).collect();
        choose(&models, variant, "o/r").map(|model| model.parts().remove(0))
    }

    #[test]
    fn shared_name_then_folder_then_ending() {
        let files = ["M-Q4_K_M.gguf", "Q4_K_M/M-00001-of-00002.gguf", "M-UD-Q4_K_M.gguf", "M-Q8_0.gguf"];
        for first in 0..3 {
            assert_eq!(pick(&files[first..], Some("q4_k_m")).unwrap(), files[first]);
        }
        assert_eq!(pick(&files, Some("ud-Q4_K_M")).unwrap(), "M-UD-Q4_K_M.gguf");
    }

    #[test]
    fn a_stray_file_does_not_hide_the_shared_name() {
        let files = ["M-7B-Q4_K_M.gguf", "M-7B-UD-Q4_K_M.gguf", "M-7B-UD-Q2_K.gguf", "imatrix.gguf"];
        assert_eq!(pick(&files, None).unwrap(), files[0]);
    }

    #[test]
    fn only_whole_words_match() {
        let files = ["m-0.5B.BF16.gguf", "m-0.5B.IQ4_XS.gguf"];
        assert_eq!(pick(&files, Some("bf16")).unwrap(), files[0]);
        let message = pick(&files, Some("F16")).unwrap_err().to_string();
        assert_eq!(message, "o/r has no variant F16; choose one of: BF16, IQ4_XS");
        assert!(matches!(pick(&files[..1], Some("F16")), Err(Error::UnknownVariant { .. })));
    }

    #[test]
    fn every_listed_variant_can_be_chosen() {
        let files =
            ["M-4B-Q8_0.gguf", "M-9B-Q8_0.gguf", "x.gguf", "BF16/M.gguf", "d/a-F16.gguf", "d/b-F16.gguf"];
        let Err(Error::AmbiguousVariant { variants, .. }) = pick(&files, None) else { panic!("guessed") };
        let mut picked: Vec<_> = variants.iter().map(|name| pick(&files, Some(name)).unwrap()).collect();
        picked.sort();
        picked.dedup();
        assert_eq!(picked.len(), files.len());

        let Err(Error::AmbiguousVariant { variants, .. }) = pick(&files, Some("Q8_0")) else {
            panic!("guessed")
        };
        assert_eq!(variants, ["4B-Q8_0", "9B-Q8_0"]);
    }
}
