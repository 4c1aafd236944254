//! Statistics of weighted samples. A sample's *weight* is the number of steps that it stands for.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// One value with its weight.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(crate) value: f64,
    pub(crate) weight: f64,
}

/// The weighted mean and variance of some samples.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Moments {
    pub(crate) count: usize,
    pub(crate) total_weight: f64,
    /// It is 0 without samples.
    pub(crate) mean: f64,
    /// The sample variance, which is 0 for fewer than two samples.
    pub(crate) variance: f64,
}

impl Moments {
    pub(crate) fn new(samples: impl IntoIterator<Item = Sample>) -> Self {
        let mut moments = Self::default();
        let mut squared_deviation_sum = 0.0;
        for Sample { value, weight } in samples.into_iter().filter(|sample| sample.weight > 0.0) {
            moments.count += 1;
            moments.total_weight += weight;
            let deviation = value - moments.mean;
            moments.mean += deviation * weight / moments.total_weight;
            squared_deviation_sum += weight * deviation * (value - moments.mean);
        }
        if moments.count > 1 {
            let bessel_correction = moments.count as f64 / (moments.count - 1) as f64;
            moments.variance = (bessel_correction * squared_deviation_sum / moments.total_weight).max(0.0);
        }
        moments
    }

    /// Returns the half-width of the mean's confidence interval at `confidence_level`. It is infinite for one sample.
    pub(crate) fn compute_margin(&self, confidence_level: f64) -> f64 {
        compute_margin(self.variance / self.count as f64, self.count, confidence_level)
    }
}

/// Returns the half-width of the confidence interval of the mean of `values`, which have equal weights.
pub(crate) fn compute_mean_margin(values: &[f64], confidence_level: f64) -> f64 {
    Moments::new(values.iter().map(|&value| Sample { value, weight: 1.0 })).compute_margin(confidence_level)
}

/// Returns the half-width of Student's two-sided interval for an estimate that has `variance`.
///
/// The variance was estimated from `sample_count` samples. With fewer than two, the result is infinite.
pub(crate) fn compute_margin(variance: f64, sample_count: usize, confidence_level: f64) -> f64 {
    /// With more degrees of freedom the quantile changes by under 0.2%, and takes ever longer to compute.
    const MAX_DEGREES_OF_FREEDOM: usize = 1000;
    let degrees_of_freedom = sample_count.saturating_sub(1).min(MAX_DEGREES_OF_FREEDOM);
    match StudentsT::new(0.0, 1.0, degrees_of_freedom as f64) {
        Ok(distribution) => distribution.inverse_cdf(confidence_level.midpoint(1.0)) * variance.sqrt(),
        Err(_) => f64::INFINITY,
    }
}

/// Returns the least value at or below which `samples` have the part `fraction` of their weight, or 0 without samples.
pub(crate) fn compute_quantile(samples: impl IntoIterator<Item = Sample>, fraction: f64) -> f64 {
    let mut samples = Vec::from_iter(samples);
    samples.sort_unstable_by(|a, b| a.value.total_cmp(&b.value));
    let mut remaining_weight = fraction * samples.iter().map(|sample| sample.weight).sum::<f64>();
    for sample in &samples {
        remaining_weight -= sample.weight;
        if remaining_weight <= 0.0 {
            return sample.value;
        }
    }
    samples.last().map_or(0.0, |sample| sample.value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_weight_counts_as_repetitions_in_means_and_quantiles() {
        let samples = [Sample { value: 9.0, weight: 1.0 }, Sample { value: 1.0, weight: 3.0 }];
        assert_eq!(Moments::new(samples).mean, 3.0);
        assert_eq!([0.5, 0.75, 0.8].map(|fraction| compute_quantile(samples, fraction)), [1.0, 1.0, 9.0]);
    }

    #[test]
    fn margins_follow_the_t_table() {
        assert!((compute_margin(4.0, 10, 0.99) - 2.0 * 3.250).abs() < 0.001);
        assert_eq!(compute_margin(0.0, 1, 0.99), f64::INFINITY);
    }
}
