//! The per-call attributes of a range or mark.

use stepscope_model::Color;

use crate::level::Level;

/// The settings of one range or mark.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attributes {
    /// Its color on a timeline.
    pub color: Color,
    /// It waits for the device if the sync setting is this level or a finer one.
    pub level: Level,
    /// Whether it waits for the device regardless of the sync setting.
    pub sync: bool,
    /// A number shown beside the name.
    pub payload: Option<Payload>,
}

impl Attributes {
    /// The attributes of a range that specifies only its name.
    pub const DEFAULT: Self = Self { color: Color::FromName, level: Level::Finest, sync: false, payload: None };

    /// Creates the attributes of a range with a fixed color and level.
    pub const fn styled(argb: u32, level: Level) -> Self {
        Self { color: Color::Argb(argb), level, ..Self::DEFAULT }
    }

    /// Returns whether the range must wait for the device at both ends.
    #[inline(always)]
    pub(crate) fn needs_sync(&self) -> bool {
        self.sync || self.level.is_synchronized()
    }
}

/// A number carried by a range or mark. Every primitive number of up to 64 bits converts into it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Payload {
    /// An unsigned integer.
    Unsigned(u64),
    /// A signed integer.
    Signed(i64),
    /// A floating-point number.
    Float(f64),
}

impl Payload {
    /// Returns the number, to the precision of an `f64`.
    pub fn as_f64(self) -> f64 {
        match self {
            Self::Unsigned(number) => number as f64,
            Self::Signed(number) => number as f64,
            Self::Float(number) => number,
        }
    }
}

macro_rules! impl_from_numbers {
    ($variant:ident: $($number:ty),+) => {$(
        impl From<$number> for Payload {
            fn from(value: $number) -> Self {
                Self::$variant(value as _)
            }
        }
    )+};
}

impl_from_numbers!(Unsigned: u8, u16, u32, u64, usize);
impl_from_numbers!(Signed: i8, i16, i32, i64, isize);
impl_from_numbers!(Float: f32, f64);
