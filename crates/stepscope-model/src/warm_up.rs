//! Warm-up detection, for the analysis of a finished run and for the recorder as a run starts.
//!
//! A step is an *outlier* if its duration is far above the median of all steps, or under half their lower quartile.
//! *Warm-up* is the leading run of outliers.

use crate::{Histogram, Nanoseconds};

/// Warm-up is at most this long, which is also how many initial steps a recording keeps individually.
pub const MAX_WARM_UP_STEPS: usize = 64;
/// A leading step is an outlier if it exceeds the median by this fraction.
const WARM_UP_MARGIN: f64 = 0.25;
/// A margin widens to this multiple of the distance from the lower quartile to the median.
const SPREAD_MULTIPLE: u64 = 6;

/// Returns how many of the `leading_durations`, from the first, are outliers in the distribution `all_durations`.
pub fn count_warm_up_steps(leading_durations: &[Nanoseconds], all_durations: &Histogram) -> usize {
    let upper_threshold = compute_outlier_threshold(all_durations, WARM_UP_MARGIN);
    // Steps are too short while the host is filling the GPU's launch queue.
    let lower_threshold = all_durations.quantile(0.25).map(|quartile| quartile / 2);
    let is_outlier = |duration| Some(duration) > upper_threshold || Some(duration) < lower_threshold;
    leading_durations.iter().take(MAX_WARM_UP_STEPS).take_while(|&&duration| is_outlier(duration)).count()
}

/// Returns the median of `durations` plus the fraction `margin` of it, or plus more if the durations vary widely.
pub fn compute_outlier_threshold(durations: &Histogram, margin: f64) -> Option<Nanoseconds> {
    let lower_quartile = durations.quantile(0.25)?;
    let median = durations.quantile(0.5)?;
    // The spread is measured below the median, which slow steps cannot affect even in a run of three steps.
    let spread = (median - lower_quartile).saturating_mul(SPREAD_MULTIPLE);
    Some(median.saturating_add(spread.max(Nanoseconds::from_f64(median.as_f64() * margin))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_leading_outliers_are_warm_up() {
        let count = |milliseconds: &[u64]| {
            let durations: Vec<_> = milliseconds.iter().copied().map(Nanoseconds::from_millis).collect();
            count_warm_up_steps(&durations, &durations.iter().copied().collect())
        };
        assert_eq!(
            [count(&[900, 30, 10, 10, 10, 10]), count(&[1, 10, 10, 10, 10]), count(&[10, 10, 900, 10])],
            [2, 1, 0]
        );
    }
}
