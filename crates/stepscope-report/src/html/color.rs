//! The colors of ranges on the page.

use serde::Serialize;
use stepscope_model::Color;

/// A background color, and a text color that contrasts with it. Both are CSS hex colors.
#[derive(Clone, Debug, Serialize)]
pub(super) struct ColorPair {
    background: String,
    foreground: &'static str,
}

impl ColorPair {
    /// Returns the colors of a range whose own color is `argb`. Without one, the color is derived from `name`.
    pub(super) fn new(argb: Option<u32>, name: &str) -> Self {
        let argb = argb.or(Color::FromName.argb(name)).unwrap_or_default();
        let [_, red, green, blue] = argb.to_be_bytes().map(f64::from);
        let luma = 0.299 * red + 0.587 * green + 0.114 * blue;
        Self {
            background: format!("#{:06x}", argb & 0xFF_FFFF),
            foreground: if luma > 128.0 { "#14171c" } else { "#ffffff" },
        }
    }
}
