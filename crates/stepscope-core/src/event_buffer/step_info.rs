//! What the event buffer carries about a step besides its times.

use stepscope_model::{StepKind, WorkerId};

/// The [sampling levels](crate::sampling::compute_sampling_level) that a step needed to be sampled.
///
/// A level of n means a probability of 2⁻ⁿ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SamplingLevels {
    /// For its time.
    pub step: u8,
    /// For its ranges.
    pub ranges: u8,
}

/// Whether a step runs in several pieces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resumption {
    /// It is whole.
    Never,
    /// This is its first piece, and more may follow.
    Possible,
    /// This piece continues the worker's previous one, and more may follow.
    Resumed,
}

/// A step's identity, and how it is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepInfo {
    /// Its kind.
    pub kind: StepKind,
    /// How many steps of that kind its worker began before it.
    pub number: u64,
    /// Its worker.
    pub worker: WorkerId,
    /// The levels by which it was sampled.
    pub levels: SamplingLevels,
    /// Whether it runs in several pieces.
    pub resumption: Resumption,
    /// Whether its worker's previous step was on another thread, or there was none.
    pub has_moved: bool,
    /// Whether its thread has attached a stream. If not, its host interval is its time.
    pub has_timers: bool,
}

const IS_NAMED: u8 = 1;
const HAS_MOVED: u8 = 1 << 1;
const HAS_TIMERS: u8 = 1 << 2;
const RESUMPTION_SHIFT: u32 = 3;

impl StepInfo {
    /// Packs all but its number into 56 bits.
    #[inline]
    pub(super) fn to_bits(self) -> u64 {
        let flags = (IS_NAMED * u8::from(self.kind == StepKind::Named))
            | (HAS_MOVED * u8::from(self.has_moved))
            | (HAS_TIMERS * u8::from(self.has_timers))
            | (self.resumption as u8) << RESUMPTION_SHIFT;
        let low_bits = u32::from_le_bytes([flags, self.levels.step, self.levels.ranges, 0]);
        u64::from(self.worker.0) << 24 | u64::from(low_bits)
    }

    #[inline]
    pub(super) fn from_bits(bits: u64, number: u64) -> Self {
        let [flags, step, ranges, ..] = bits.to_le_bytes();
        Self {
            kind: if flags & IS_NAMED == 0 { StepKind::Training } else { StepKind::Named },
            number,
            worker: WorkerId((bits >> 24) as u32),
            levels: SamplingLevels { step, ranges },
            resumption: match flags >> RESUMPTION_SHIFT {
                0 => Resumption::Never,
                1 => Resumption::Possible,
                _ => Resumption::Resumed,
            },
            has_moved: flags & HAS_MOVED != 0,
            has_timers: flags & HAS_TIMERS != 0,
        }
    }
}
