//! Sync levels, and the setting that decides which of them wait for the device.

use std::fmt;
use std::str::FromStr;
use std::sync::atomic::{AtomicU8, Ordering};

/// The granularity of a range. It waits for the device if its level is no finer than the sync setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Whole steps.
    Coarsest = 1,
    /// The phases of a step: forward, backward and update.
    Second,
    /// Layers, and every range that names no level.
    Finest,
}

/// The finest level that syncs, or 0 for none.
static SYNC_LEVEL: AtomicU8 = AtomicU8::new(0);

pub(crate) fn store_sync_level(level: Option<Level>) {
    SYNC_LEVEL.store(level.map_or(0, |level| level as u8), Ordering::Relaxed);
}

/// Returns the finest level that waits for the device, if any does.
pub fn get_sync_level() -> Option<Level> {
    [Level::Finest, Level::Second, Level::Coarsest].into_iter().find(|level| level.is_synchronized())
}

impl Level {
    /// Parses a sync setting: `off`, or the name of a level.
    pub fn parse_setting(text: &str) -> Result<Option<Self>, ParseLevelError> {
        if text.eq_ignore_ascii_case("off") {
            return Ok(None);
        }
        text.parse().map(Some).map_err(|_| ParseLevelError { expected: "off, coarsest, second or finest" })
    }

    #[inline]
    pub(crate) fn is_synchronized(self) -> bool {
        self as u8 <= SYNC_LEVEL.load(Ordering::Relaxed)
    }
}

impl FromStr for Level {
    type Err = ParseLevelError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [("coarsest", Self::Coarsest), ("second", Self::Second), ("finest", Self::Finest)]
            .into_iter()
            .find_map(|(name, level)| text.eq_ignore_ascii_case(name).then_some(level))
            .ok_or(ParseLevelError { expected: "coarsest, second or finest" })
    }
}

/// The error for text that is not the name of a level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParseLevelError {
    expected: &'static str,
}

impl fmt::Display for ParseLevelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "expected {}", self.expected)
    }
}

impl std::error::Error for ParseLevelError {}
