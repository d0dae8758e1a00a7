//! Reads the values of flags: counts, sizes, times, choices and paths. Words are in any letter case.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::builder::{PathBufValueParser, PossibleValue, PossibleValuesParser, TypedValueParser};
use riffle::{KvFormat, StateFormat};
use tracing::level_filters::LevelFilter;

type Result<T> = std::result::Result<T, String>;

/// A number, or `None` where the choice is left to riffle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Auto(pub Option<usize>);

/// A length of time, or `None` for never.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Time(pub Option<Duration>);

pub fn count(range: RangeInclusive<usize>) -> impl Fn(&str) -> Result<usize> + Clone {
    move |text| within(text.trim().parse().ok(), &range, "a whole number")
}

/// `K` is 1024 and `M` is 1,000,000, as contexts are usually quoted.
pub fn tokens(range: RangeInclusive<usize>) -> impl Fn(&str) -> Result<usize> + Clone {
    move |text| {
        let count = text.trim().parse().ok().or_else(|| scaled(text, &[("k", 1024.0), ("m", 1e6)]));
        within(count, &range, "a number of tokens, such as 4096 or 32K,")
    }
}

/// llama-server says `auto` with 0 or -1.
pub fn auto_or(parse: impl Fn(&str) -> Result<usize> + Clone) -> impl Fn(&str) -> Result<Auto> + Clone {
    move |text| match text {
        _ if is_one_of(text, "auto 0 -1") => Ok(Auto(None)),
        _ => parse(text).map(|value| Auto(Some(value))).map_err(|expected| expected + ", or auto"),
    }
}

/// `K`, `M`, `G` and `T` are powers of 1024, with or without `B` or `iB`.
pub fn bytes(text: &str) -> Result<usize> {
    let names = ["b", "k kb ki kib", "m mb mi mib", "g gb gi gib", "t tb ti tib"];
    let units = Vec::from_iter(names.into_iter().zip((0..).map(|power| 1024f64.powi(power))));
    let size = text.trim().parse().ok().or_else(|| scaled(text, &units)).filter(|&size| size > 0);
    size.ok_or_else(|| "expected a size, such as 65536, 128M or 2.5GiB".into())
}

/// Unlike under [`auto_or`], 0 is a number.
pub fn auto_or_count(text: &str) -> Result<Auto> {
    if is_one_of(text, "0") { Ok(Auto(Some(0))) } else { auto_or(count(0..=1 << 20))(text) }
}

/// Unlike under [`auto_or`], 0 is a size.
pub fn auto_or_bytes(text: &str) -> Result<Auto> {
    match text {
        _ if is_one_of(text, "auto") => Ok(Auto(None)),
        _ if is_one_of(text, "0 off none") => Ok(Auto(Some(0))),
        _ => bytes(text).map(|size| Auto(Some(size))).map_err(|expected| expected + ", 0 or auto"),
    }
}

/// Seconds, or a number with `s`, `m` or `h`, up to a year.
pub fn time(text: &str) -> Result<Time> {
    if is_one_of(text, "0 off none never") {
        return Ok(Time(None));
    }
    let units = [
        ("s sec secs second seconds", 1e3),
        ("m min mins minute minutes", 60e3),
        ("h hr hrs hour hours", 3600e3),
    ];
    let milliseconds = scaled(text, &units).or_else(|| times(text, 1e3));
    let milliseconds = milliseconds.filter(|time| (1..=365 * 24 * 3_600_000).contains(time));
    let time = milliseconds.map(|time| Time(Some(Duration::from_millis(time as u64))));
    time.ok_or_else(|| "expected a time, such as 30, 1.5s, 10m or 2h, or off".into())
}

/// `N`, or `FIRST-LAST`.
pub fn span(range: RangeInclusive<usize>) -> impl Fn(&str) -> Result<RangeInclusive<usize>> + Clone {
    move |text| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let first = count(range.clone())(first)?;
        Ok(first..=count(first..=*range.end())(last)?)
    }
}

pub fn number<T>(range: RangeInclusive<T>) -> impl Fn(&str) -> Result<T> + Clone
where
    T: FromStr + PartialOrd + fmt::Display + Clone,
{
    move |text| within(text.trim().parse().ok(), &range, "a number")
}

pub fn kv_format() -> impl TypedValueParser<Value = KvFormat> {
    choice([
        ("int8 q8_0", KvFormat::Int8),
        ("int4 q4_0", KvFormat::Int4),
        ("bf16", KvFormat::Bf16),
        ("f32 fp32", KvFormat::F32),
    ])
}

pub fn state_format() -> impl TypedValueParser<Value = StateFormat> {
    choice([("fp32 f32", StateFormat::Fp32), ("bf16", StateFormat::Bf16)])
}

pub fn log_level() -> impl TypedValueParser<Value = LevelFilter> {
    choice([
        ("off none", LevelFilter::OFF),
        ("error", LevelFilter::ERROR),
        ("warn warning", LevelFilter::WARN),
        ("info", LevelFilter::INFO),
        ("debug", LevelFilter::DEBUG),
        ("trace", LevelFilter::TRACE),
    ])
}

/// Each value comes with its names, of which the help shows the first.
pub fn choice<T, const N: usize>(choices: [(&'static str, T); N]) -> impl TypedValueParser<Value = T>
where
    T: Copy + Send + Sync + 'static,
{
    let listed = choices.map(|(names, _)| {
        let mut names = names.split(' ');
        PossibleValue::new(names.next().unwrap_or_default()).aliases(names)
    });
    PossibleValuesParser::new(listed).map(move |name| {
        choices.iter().find(|(names, _)| is_one_of(&name, names)).expect("the parser takes no other").1
    })
}

pub fn path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(|path| path.to_str().map(riffle_hub::expand_home).unwrap_or(path))
}

/// A name or a key. Space around one would not survive in a header.
pub fn word(text: &str) -> Result<String> {
    Some(text.trim().to_owned()).filter(|word| !word.is_empty()).ok_or_else(|| "it is empty".into())
}

/// `words` has spaces between them.
pub fn is_one_of(text: &str, words: &str) -> bool {
    words.split(' ').any(|word| word.eq_ignore_ascii_case(text.trim()))
}

/// A number, which may have a fraction, and one of a unit's names.
fn scaled(text: &str, units: &[(&str, f64)]) -> Option<usize> {
    let number = text.trim_end().trim_end_matches(char::is_alphabetic);
    times(number, units.iter().find(|(names, _)| is_one_of(&text[number.len()..], names))?.1)
}

fn times(number: &str, unit: f64) -> Option<usize> {
    let value = number.trim().parse::<f64>().ok()? * unit;
    (0.0..usize::MAX as f64).contains(&value).then(|| value.round() as usize)
}

fn within<T: PartialOrd + fmt::Display>(
    value: Option<T>,
    range: &RangeInclusive<T>,
    what: &str,
) -> Result<T> {
    let value = value.filter(|value| range.contains(value));
    value.ok_or_else(|| format!("expected {what} from {} to {}", range.start(), range.end()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn token_counts_take_suffixes_or_auto() {
        let context = auto_or(tokens(2..=riffle::MAX_CONTEXT));
        for (text, count) in
            [("100", 100), ("32K", 32768), ("1.5 k", 1536), ("1M", 1_000_000), ("1.01m", 1_010_000)]
        {
            assert_eq!(context(text), Ok(Auto(Some(count))));
        }
        for text in ["auto", "AUTO", "0", "-1"] {
            assert_eq!(context(text), Ok(Auto(None)));
        }
        for text in ["", "1", "2M", "K", "-2", "-4K", "2.5", "1G", "nanK", "infM", "3 2K"] {
            assert!(context(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_powers_of_1024() {
        let sizes = [
            ("7", 7),
            ("7B", 7),
            ("2k", 2048),
            ("128M", 128 << 20),
            ("1mb", 1 << 20),
            ("2.5GiB", 5 << 29),
            (" 2 GB", 2 << 30),
            ("4Gi", 4 << 30),
            ("1T", 1 << 40),
        ];
        for (text, size) in sizes {
            assert_eq!(bytes(text), Ok(size));
        }
        for text in ["", "0", "B", "7iB", "-1K", "1P", "2.5", "1,5G", "1e30G"] {
            assert!(bytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_are_seconds_unless_they_say_otherwise() {
        for (text, milliseconds) in [
            ("30", 30_000),
            ("0.25", 250),
            ("1.5s", 1500),
            ("10m", 600_000),
            ("2H", 7_200_000),
            ("5min", 300_000),
            ("2 Hours", 7_200_000),
            ("3 sec", 3000),
        ] {
            assert_eq!(time(text), Ok(Time(Some(Duration::from_millis(milliseconds)))));
        }
        for text in ["off", "OFF", "never", "none", "0"] {
            assert_eq!(time(text), Ok(Time(None)));
        }
        for text in ["", "s", "-1", "0s", "5d", "10ms", "nan", "infs", "1e9h"] {
            assert!(time(text).is_err(), "{text}");
        }
    }

    #[test]
    fn spans_are_one_number_or_two_in_order() {
        let rows = span(1..=64);
        assert_eq!((rows("8"), rows("2-16")), (Ok(8..=8), Ok(2..=16)));
        for text in ["0", "4-2", "1-65", "-3", "3-", "1-2-3"] {
            assert!(rows(text).is_err(), "{text}");
        }
    }
}
