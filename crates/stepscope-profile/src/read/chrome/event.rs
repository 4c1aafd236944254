//! One event of the Chrome trace format. Writers differ on its fields' types, so each is parsed on demand.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::stream::BorrowedType;
use crate::read::import::RawInterval;

/// A number, or a string that may hold one.
#[derive(Clone, Copy, Deserialize)]
pub(super) struct Scalar<'a>(#[serde(borrow)] &'a RawValue);

impl<'a> Scalar<'a> {
    /// Returns its JSON text without quotes. Escapes are left as they are.
    pub(super) fn as_str(self) -> &'a str {
        self.0.get().trim_matches('"')
    }

    /// Parses it as a number.
    pub(super) fn parse<T: std::str::FromStr>(self) -> Option<T> {
        // pandas writes integers with a decimal point.
        self.as_str().strip_suffix(".0").unwrap_or(self.as_str()).parse().ok()
    }

    /// Returns its value if it is a string.
    pub(super) fn unescape(self) -> Option<String> {
        serde_json::from_str(self.0.get()).ok()
    }

    /// Parses it as decimal microseconds, and returns nanoseconds, rounded to nearest.
    ///
    /// An `f64` cannot hold nanoseconds since the Unix epoch, so the digits are accumulated as an integer.
    pub(super) fn parse_micros_as_ns(self) -> Option<i64> {
        let (mantissa, exponent) = match self.as_str().split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i16>().ok()?),
            None => (self.as_str(), 0),
        };
        let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let (sign, integer) = integer.strip_prefix('-').map_or((1, integer), |magnitude| (-1, magnitude));
        if integer.is_empty() {
            return None;
        }
        // Three decimals are nanoseconds, and the fourth is for rounding.
        let digit_count = (integer.len() as i64 + i64::from(exponent) + 4).clamp(0, 64) as usize;
        let mut digits = integer.bytes().chain(fraction.bytes()).chain(std::iter::repeat(b'0')).take(digit_count);
        let tenths_of_ns = digits
            .try_fold(0_i128, |sum, digit| sum.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into()))?;
        i64::try_from(tenths_of_ns.checked_add(5)? / 10 * sign).ok()
    }
}

/// The members of an event that we use, under the format's own names.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Event<'a> {
    #[serde(borrow)]
    pub(super) ph: Option<Scalar<'a>>,
    pub(super) cat: Option<Scalar<'a>>,
    /// Bytes, because PyTorch copies names into the file without checking them.
    #[serde(borrow, with = "serde_bytes")]
    pub(super) name: Option<Cow<'a, [u8]>>,
    pub(super) pid: Option<Scalar<'a>>,
    pub(super) tid: Option<Scalar<'a>>,
    pub(super) ts: Option<Scalar<'a>>,
    pub(super) dur: Option<Scalar<'a>>,
    pub(super) id: Option<Scalar<'a>>,
    pub(super) args: Option<Arguments<'a>>,
}

impl<'a> Event<'a> {
    pub(super) fn get_phase(&self) -> &'a str {
        self.ph.map_or("", Scalar::as_str)
    }

    pub(super) fn get_category(&self) -> &'a str {
        self.cat.map_or("", Scalar::as_str)
    }

    pub(super) fn get_name(&self) -> &[u8] {
        self.name.as_deref().unwrap_or_default()
    }

    /// Returns its name, or an empty one if that is not UTF-8.
    pub(super) fn get_name_text(&self) -> &str {
        str::from_utf8(self.get_name()).unwrap_or_default()
    }

    pub(super) fn get_arguments(&self) -> Arguments<'a> {
        self.args.unwrap_or_default()
    }

    /// Returns its interval, or `None` if a time that its phase requires is missing or invalid.
    pub(super) fn parse_interval(&self) -> Option<RawInterval> {
        let start = self.ts?.parse_micros_as_ns()?;
        let end = match self.get_phase() {
            "X" => Some(start.checked_add(self.dur?.parse_micros_as_ns()?)?),
            "B" | "b" => None,
            _ => Some(start),
        };
        Some(RawInterval { start, end })
    }
}

/// The members of an event's `args` that we use.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub(super) struct Arguments<'a> {
    #[serde(borrow)]
    pub(super) correlation: Option<Scalar<'a>>,
    pub(super) device: Option<Scalar<'a>>,
    pub(super) stream: Option<Scalar<'a>>,
    pub(super) bytes: Option<Scalar<'a>>,
    pub(super) name: Option<Scalar<'a>>,
    pub(super) value: Option<Scalar<'a>>,
    pub(super) argb: Option<Scalar<'a>>,
    pub(super) wait_on_stream: Option<Scalar<'a>>,
    pub(super) wait_on_cuda_event_record_corr_id: Option<Scalar<'a>>,
    #[serde(rename = "Input Dims")]
    pub(super) input_shapes: Option<IgnoredAny>,
    // The rest are XLA's.
    pub(super) correlation_id: Option<Scalar<'a>>,
    pub(super) step_num: Option<Scalar<'a>>,
    pub(super) memcpy_details: Option<Scalar<'a>>,
    pub(super) memset_details: Option<Scalar<'a>>,
}

impl BorrowedType for Event<'_> {
    type Of<'a> = Event<'a>;
}

impl BorrowedType for &RawValue {
    type Of<'a> = &'a RawValue;
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_time(text: &str) -> Option<i64> {
        serde_json::from_str::<Scalar<'_>>(text).unwrap().parse_micros_as_ns()
    }

    #[test]
    fn every_notation_of_a_time_parses_to_its_exact_nanoseconds() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let ns = random.i64(0..2_000_000_000_000_000_000) >> random.u32(..60);
            let plain = format!("{}.{:03}", ns / 1000, ns % 1000);
            for text in
                [format!("{plain}4"), format!("\"{plain}\""), format!("{ns}e-3"), format!("0.{ns:019}E+16"), plain]
            {
                assert_eq!(parse_time(&text), Some(ns), "{text}");
            }
        }
        assert_eq!(["-1.5", "0.19999999999", "7"].map(parse_time), [-1500, 200, 7000].map(Some));
        assert_eq!(["1e300", "\"soon\"", "\"\"", "[1]", "true"].map(parse_time), [None; 5]);
    }
}
