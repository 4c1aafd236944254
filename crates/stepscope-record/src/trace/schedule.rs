//! The schedule of kernel tracing windows.

use std::str::FromStr;

/// An endless schedule has a window in each of this many cycles, and then backs off. Attaching CUPTI takes memory that
/// it never returns, and staying attached costs nearly as much time as tracing.
const CYCLES_BEFORE_BACKOFF: u64 = 32;
/// From there on it has this many windows each time the run doubles in length.
const WINDOWS_PER_DOUBLING: u64 = 4;

/// Which steps get their kernels traced, besides those that are requested while the program runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Schedule {
    /// None.
    #[default]
    Off,
    /// A window after warm-up, and more as the run goes on. A program that takes no steps gets one at its start.
    Auto,
    /// Cycles, each of some untraced steps followed by a window.
    Cycles {
        /// The number of steps before each window.
        skip: u64,
        /// The number of steps in it.
        length: u64,
        /// The number of cycles, or 0 for no limit. An endless schedule skips more and more windows after the first 32.
        repeat: u64,
    },
}

impl Schedule {
    /// Returns the length of the window that starts at `step`, if one does.
    pub(super) fn get_window_length(self, step: u64) -> Option<u64> {
        let Self::Cycles { skip, length, .. } = self else { return None };
        let is_window_start = step % skip.saturating_add(length) == skip;
        (is_window_start && !self.has_ended(step) && !self.is_backing_off(step)).then_some(length)
    }

    /// Returns whether `step` is in a cycle whose window an endless schedule skips.
    pub(super) fn is_backing_off(self, step: u64) -> bool {
        let Self::Cycles { skip, length, repeat: 0 } = self else { return false };
        let cycle = step / skip.saturating_add(length);
        cycle >= CYCLES_BEFORE_BACKOFF && !cycle.is_multiple_of((1 << cycle.ilog2()) / WINDOWS_PER_DOUBLING)
    }

    /// Returns whether no window starts at `step` or later.
    pub(super) fn has_ended(self, step: u64) -> bool {
        match self {
            Self::Off => true,
            Self::Auto => false,
            Self::Cycles { skip, length, repeat } => repeat > 0 && step / skip.saturating_add(length) >= repeat,
        }
    }
}

impl FromStr for Schedule {
    type Err = &'static str;

    /// Parses `off`, `auto`, or comma-separated values that are named (`length=10`) or positional.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected off, auto, or a schedule such as skip=100,length=10,repeat=3";
        const KEYS: [&str; 3] = ["skip", "length", "repeat"];
        match text {
            "off" => return Ok(Self::Off),
            "auto" => return Ok(Self::Auto),
            _ => {}
        }
        let mut values = [0, 10, 1];
        for (position, part) in text.split(',').enumerate() {
            let (key, value) = part.split_once('=').unwrap_or((KEYS.get(position).ok_or(EXPECTED)?, part));
            let index = KEYS.iter().position(|&known| known == key.trim()).ok_or(EXPECTED)?;
            values[index] = value.trim().parse().or(Err(EXPECTED))?;
        }
        let [skip, length, repeat] = values;
        (length > 0).then_some(Self::Cycles { skip, length, repeat }).ok_or(EXPECTED)
    }
}
