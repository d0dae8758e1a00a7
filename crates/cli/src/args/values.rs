//! Reads the values of flags: counts, sizes, times and lists.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use riffle_engine::StateFormat;
use riffle_ops::KvFormat;

/// The longest context, whatever a file or a flag says. Tables are sized by it before any is used.
pub const MAX_CONTEXT: usize = 1 << 20;

type Result<T> = std::result::Result<T, String>;

/// A number, or `None` where the choice is left to riffle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Auto(pub Option<usize>);

/// A length of time, or `None` for never.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Time(pub Option<Duration>);

/// Bytes, shown as a flag would take them.
#[derive(Clone, Copy)]
pub struct Size(pub usize);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 as f64 / f64::from(1 << 20) {
            mebibytes @ 10_240.0.. => write!(f, "{:.1}GiB", mebibytes / 1024.0),
            mebibytes @ 10.0.. => write!(f, "{mebibytes:.0}MiB"),
            mebibytes => write!(f, "{mebibytes:.1}MiB"),
        }
    }
}

pub fn count(range: RangeInclusive<usize>) -> impl Fn(&str) -> Result<usize> + Clone {
    move |text| within(text.parse().ok(), &range, "a whole number")
}

/// `K` is 1024 and `M` is 1,000,000, as contexts are usually quoted.
pub fn tokens(range: RangeInclusive<usize>) -> impl Fn(&str) -> Result<usize> + Clone {
    move |text| {
        let units = [("k", 1024.0), ("m", 1e6)];
        within(scaled(&text.to_lowercase(), &units), &range, "a number of tokens, such as 4096 or 32K,")
    }
}

/// llama-server says `auto` with 0 or -1.
pub fn auto_or(parse: impl Fn(&str) -> Result<usize> + Clone) -> impl Fn(&str) -> Result<Auto> + Clone {
    move |text| match text {
        "auto" | "0" | "-1" => Ok(Auto(None)),
        _ => parse(text).map(|value| Auto(Some(value))).map_err(|expected| expected + ", or auto"),
    }
}

/// `K`, `M` and `G` are powers of 1024, with or without `B` or `iB`.
pub fn bytes(text: &str) -> Result<usize> {
    let text = text.to_lowercase();
    let bare =
        text.strip_suffix("ib").filter(|bare| bare.ends_with(['k', 'm', 'g'])).or(text.strip_suffix('b'));
    let units = [("k", 1024.0), ("m", 1024f64.powi(2)), ("g", 1024f64.powi(3))];
    let size = scaled(bare.unwrap_or(&text), &units).filter(|&size| size > 0);
    size.ok_or_else(|| "expected a size, such as 65536, 128M or 2.5GiB".into())
}

/// Unlike under [`auto_or`], 0 is a number.
pub fn auto_or_count(text: &str) -> Result<Auto> {
    if text == "0" { Ok(Auto(Some(0))) } else { auto_or(count(0..=1 << 20))(text) }
}

/// Unlike under [`auto_or`], 0 is a size.
pub fn auto_or_bytes(text: &str) -> Result<Auto> {
    match text {
        "auto" => Ok(Auto(None)),
        "0" | "off" => Ok(Auto(Some(0))),
        _ => bytes(text).map(|size| Auto(Some(size))).map_err(|expected| expected + ", 0 or auto"),
    }
}

/// Seconds, or a number with `s`, `m` or `h`, up to a year.
pub fn time(text: &str) -> Result<Time> {
    if matches!(text, "off" | "0") {
        return Ok(Time(None));
    }
    let text = if text.ends_with(char::is_alphabetic) { text.to_lowercase() } else { format!("{text}s") };
    let milliseconds = scaled(&text, &[("s", 1e3), ("m", 60e3), ("h", 3600e3)]);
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
    move |text| within(text.parse().ok(), &range, "a number")
}

pub fn kv_format() -> impl TypedValueParser<Value = KvFormat> {
    PossibleValuesParser::new(["int8", "bf16", "f32"]).map(|name| match name.as_str() {
        "int8" => KvFormat::Int8,
        "bf16" => KvFormat::Bf16,
        _ => KvFormat::F32,
    })
}

pub fn state_format() -> impl TypedValueParser<Value = StateFormat> {
    let formats = PossibleValuesParser::new(["fp32", "bf16"]);
    formats.map(|name| if name == "bf16" { StateFormat::Bf16 } else { StateFormat::Fp32 })
}

/// A fraction needs a unit.
fn scaled(text: &str, units: &[(&str, f64)]) -> Option<usize> {
    let Some((number, unit)) = units.iter().find_map(|(name, unit)| Some((text.strip_suffix(name)?, unit)))
    else {
        return text.parse().ok();
    };
    let value = number.parse::<f64>().ok()? * unit;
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
        let context = auto_or(tokens(2..=MAX_CONTEXT));
        for (text, count) in
            [("100", 100), ("32K", 32768), ("1.5k", 1536), ("1M", 1_000_000), ("1.01m", 1_010_000)]
        {
            assert_eq!(context(text), Ok(Auto(Some(count))));
        }
        for text in ["auto", "0", "-1"] {
            assert_eq!(context(text), Ok(Auto(None)));
        }
        for text in ["", "1", "2M", "K", "-2", "-4K", "2.5", "1G", "nanK", "infM", "32 K"] {
            assert!(context(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_powers_of_1024() {
        let sizes =
            [("7", 7), ("7B", 7), ("2k", 2048), ("128M", 128 << 20), ("1mb", 1 << 20), ("2.5GiB", 5 << 29)];
        for (text, size) in sizes {
            assert_eq!(bytes(text), Ok(size));
        }
        for text in ["", "0", "B", "7iB", "-1K", "1T", "1Ki", "1e30G"] {
            assert!(bytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_are_seconds_unless_they_say_otherwise() {
        for (text, milliseconds) in
            [("30", 30_000), ("0.25", 250), ("1.5s", 1500), ("10m", 600_000), ("2H", 7_200_000)]
        {
            assert_eq!(time(text), Ok(Time(Some(Duration::from_millis(milliseconds)))));
        }
        assert_eq!((time("off"), time("0")), (Ok(Time(None)), Ok(Time(None))));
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
