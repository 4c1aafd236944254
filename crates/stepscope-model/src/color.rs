//! Colors: explicit, selected from CuPy's palette, or derived from a name.

const CUPY_PALETTE: [u32; 10] = [
    0xFF00FF00, 0xFF007FFF, 0xFF7F00FF, 0xFFFF0000, 0xFF7FFF00, 0xFF00FF7F, 0xFF0000FF, 0xFFFF007F, 0xFFFF7F00,
    0xFF7F7F7F,
];

/// The color of a range or mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Color {
    /// Derived from the name, and the same in every run.
    FromName,
    /// Unspecified, so the viewer chooses.
    None,
    /// Alpha, red, green and blue, from the high byte down.
    Argb(u32),
}

impl Color {
    /// Returns entry `id % 10` of CuPy's palette, or no color if `id` is negative.
    #[inline]
    pub fn from_id(id: impl TryInto<u64>) -> Self {
        id.try_into().map_or(Self::None, |id| Self::Argb(CUPY_PALETTE[(id % CUPY_PALETTE.len() as u64) as usize]))
    }

    /// Returns the ARGB value that this color has on a range called `name`.
    pub fn argb(self, name: &str) -> Option<u32> {
        match self {
            Self::FromName => Some(derive_argb(name)),
            Self::None => None,
            Self::Argb(argb) => Some(argb),
        }
    }
}

/// Hashes `name` to a pastel hue, light enough for a timeline's black labels.
fn derive_argb(name: &str) -> u32 {
    const MIN_CHANNEL: u8 = 0x70;
    const MAX_CHANNEL: u8 = 0xEF;
    // FNV-1a, whose output is specified and so does not change between releases.
    let hash = name.bytes().fold(0x811C_9DC5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    // The last byte affects few bits of that hash. Mix again, so that `fc1` and `fc2` get different hues.
    let hue = hash.wrapping_mul(0x9E37_79B9) >> 16;
    // The hue circle has six sectors. In each, one channel ramps while the other two are constant.
    let sector = (hue * 6) >> 16;
    let offset_in_sector = ((hue * 6) >> 9) as u8 & 0x7F;
    let rising = MIN_CHANNEL + offset_in_sector;
    let falling = MAX_CHANNEL - offset_in_sector;
    let [red, green, blue] = match sector {
        0 => [MAX_CHANNEL, rising, MIN_CHANNEL],
        1 => [falling, MAX_CHANNEL, MIN_CHANNEL],
        2 => [MIN_CHANNEL, MAX_CHANNEL, rising],
        3 => [MIN_CHANNEL, falling, MAX_CHANNEL],
        4 => [rising, MIN_CHANNEL, MAX_CHANNEL],
        _ => [MAX_CHANNEL, MIN_CHANNEL, falling],
    };
    u32::from_be_bytes([0xFF, red, green, blue])
}
