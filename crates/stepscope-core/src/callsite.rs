//! Callsites: one static record for each annotation, and one more for each name that it formats at run time.

use std::borrow::Cow;
use std::fmt::Display;
use std::panic::Location;
use std::ptr;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering};

use once_cell::race::OnceRef;
use stepscope_model::{Color, DATA_LOAD_RANGE_NAME};

use crate::name::NameBuffer;
use crate::nvtx;
use crate::table::Table;
use crate::warning::warn_once;

/// The limit on run-time names from one callsite, which keeps it from using up [`MAX_NAMES`].
const MAX_NAMES_PER_CALLSITE: u32 = 4096;
/// The limit on run-time names in a process.
const MAX_NAMES: u32 = 16384;
/// Stands for "no color" in [`Callsite::recorded_argb`]. It is no `u32`.
const NO_ARGB: u64 = u64::MAX;

/// A named source location that opens ranges or emits marks.
#[derive(Debug)]
pub struct Callsite {
    name: Cow<'static, str>,
    file: &'static str,
    line: u32,
    /// How many run-time names [`Self::named`] has interned for it.
    name_count: AtomicU32,
    /// Its [`CallsiteId`], or 0 until it is first recorded.
    id: AtomicU16,
    /// The same, but always 0 for `data.load`, whose ranges may get a probe when others do not.
    fast_path_id: AtomicU16,
    /// The color of its first recorded range.
    recorded_argb: AtomicU64,
    pub(crate) nvtx: nvtx::CallsiteState,
}

impl Callsite {
    /// Creates a callsite with a fixed name.
    pub const fn new(name: &'static str, file: &'static str, line: u32) -> Self {
        Self::with_name(Cow::Borrowed(name), file, line)
    }

    /// Creates a callsite whose names come from [`Self::named`].
    pub const fn unnamed(file: &'static str, line: u32) -> Self {
        Self::new("(other names)", file, line)
    }

    /// Returns the interned callsite for the source location `caller` and the run-time name `name`.
    pub fn at(caller: &'static Location<'static>, name: &dyn Display) -> &'static Self {
        static BY_LOCATION: Table<Callsite, 64> = Table::new();
        let (file, line) = (caller.file(), caller.line());
        let is_same_location = |callsite: &Self| callsite.line == line && callsite.file == file;
        BY_LOCATION.get_or_insert(line, is_same_location, || Self::unnamed(file, line)).named(name)
    }

    const fn with_name(name: Cow<'static, str>, file: &'static str, line: u32) -> Self {
        Self {
            name,
            file,
            line,
            name_count: AtomicU32::new(0),
            id: AtomicU16::new(0),
            fast_path_id: AtomicU16::new(0),
            recorded_argb: AtomicU64::new(NO_ARGB),
            nvtx: nvtx::CallsiteState::new(),
        }
    }

    /// Returns the interned callsite with this source location and `name`. Only a name's first use allocates.
    ///
    /// Once a limit on run-time names is reached, returns `self` for new names.
    pub fn named(&'static self, name: &dyn Display) -> &'static Self {
        struct Variant {
            base: &'static Callsite,
            callsite: Callsite,
        }
        static VARIANTS: Table<Variant, { MAX_NAMES as usize / 2 }> = Table::new();

        let mut buffer = NameBuffer::default();
        let name = buffer.format(name);
        let is_match = |variant: &Variant| ptr::eq(variant.base, self) && variant.callsite.name == name;
        let create = || {
            let callsite = || Self::with_name(name.to_owned().into(), self.file, self.line);
            self.try_reserve_name().then(|| Variant { base: self, callsite: callsite() })
        };
        VARIANTS
            .get_or_try_insert((ptr::from_ref(self), name), is_match, create)
            .map_or(self, |variant| &variant.callsite)
    }

    /// Returns the name, unescaped.
    pub fn name(&self) -> &str {
        &self.name
    }

    #[inline]
    pub(crate) fn is_data_load(&self) -> bool {
        self.name == DATA_LOAD_RANGE_NAME
    }

    /// Returns the source file, which is empty for stepscope's own ranges.
    pub fn file(&self) -> &'static str {
        self.file
    }

    /// Returns the source line.
    pub fn line(&self) -> u32 {
        self.line
    }

    /// Counts one more run-time name against both limits. Returns `false`, and warns once, if either is reached.
    #[cold]
    fn try_reserve_name(&self) -> bool {
        static PROCESS_NAME_COUNT: AtomicU32 = AtomicU32::new(0);
        /// The `name_count` of a callsite that has printed its warning.
        const EXHAUSTED: u32 = u32::MAX;

        let increment_below = |count: &AtomicU32, limit| {
            count.try_update(Ordering::Relaxed, Ordering::Relaxed, |count| (count < limit).then(|| count + 1))
        };
        let reserved = increment_below(&self.name_count, MAX_NAMES_PER_CALLSITE)
            .and_then(|_| increment_below(&PROCESS_NAME_COUNT, MAX_NAMES));
        if reserved.is_err_and(|count| count != EXHAUSTED) {
            self.name_count.store(EXHAUSTED, Ordering::Relaxed);
            warn_once(format_args!(
                "{}:{} made too many distinct names (the limits are {MAX_NAMES_PER_CALLSITE} per call site and \
                 {MAX_NAMES} per process), so its new ones are merged into `{}`; put what varies in `payload`",
                self.file, self.line, self.name
            ));
        }
        reserved.is_ok()
    }
}

/// A callsite's index in the process's registry. It is small enough to share a word of the event buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallsiteId(pub(crate) u16);

static REGISTRY: [OnceRef<'static, Callsite>; u16::MAX as usize] = [const { OnceRef::new() }; u16::MAX as usize];

impl CallsiteId {
    /// Returns the id of `callsite`, if it has been registered and its ranges may take the fast path.
    #[inline(always)]
    pub(crate) fn get_for_fast_path(callsite: &Callsite) -> Option<Self> {
        Self::load(&callsite.fast_path_id)
    }

    #[inline(always)]
    fn load(id: &AtomicU16) -> Option<Self> {
        Some(Self(id.load(Ordering::Acquire))).filter(|id| id.0 != 0)
    }

    /// Returns the id of `callsite`. On first use, registers it with `color` as the color of its recorded ranges.
    #[inline]
    pub fn get_or_register(callsite: &'static Callsite, color: Color) -> Self {
        Self::load(&callsite.id).unwrap_or_else(|| Self::register(callsite, color))
    }

    #[cold]
    fn register(callsite: &'static Callsite, color: Color) -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);
        callsite.recorded_argb.store(color.argb(callsite.name()).map_or(NO_ARGB, u64::from), Ordering::Relaxed);
        // Threads that race here give the callsite two ids, both of which stay valid.
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed).min(u16::MAX.into()) as u16;
        if let Some(slot) = REGISTRY.get(usize::from(id)) {
            slot.get_or_init(|| callsite);
        }
        if !callsite.is_data_load() {
            callsite.fast_path_id.store(id, Ordering::Release);
        }
        callsite.id.store(id, Ordering::Release);
        Self(id)
    }

    /// Returns it as an index.
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// Returns the callsite with this id. Once the registry is full, all new callsites share one placeholder.
    pub fn callsite(self) -> &'static Callsite {
        static PLACEHOLDER: Callsite = Callsite::unnamed("", 0);
        REGISTRY.get(usize::from(self.0)).and_then(OnceRef::get).unwrap_or(&PLACEHOLDER)
    }

    /// Returns the color with which the callsite was registered.
    pub fn argb(self) -> Option<u32> {
        self.callsite().recorded_argb.load(Ordering::Relaxed).try_into().ok()
    }
}
