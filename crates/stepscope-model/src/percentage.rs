//! Percentages in settings and command-line arguments.

/// Parses a non-negative percentage such as `2.5%` into a fraction. The `%` sign is required.
pub fn parse_percentage(text: &str) -> Result<f64, &'static str> {
    text.strip_suffix('%')
        .and_then(|number| number.trim().parse::<f64>().ok())
        .filter(|&percent| percent >= 0.0)
        .map(|percent| percent / 100.0)
        .ok_or("expected a percentage, such as 5%")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_percent_sign_is_required_and_negative_values_are_rejected() {
        let fractions = ["2.5%", "50 %", "0%", "0.05", "-1%", "NaN%"].map(|text| parse_percentage(text).ok());
        assert_eq!(fractions, [Some(0.025), Some(0.5), Some(0.0), None, None, None]);
    }
}
