//! String interning.

use rustc_hash::FxHashMap;

use crate::StringId;

/// Assigns consecutive ids to distinct strings.
///
/// ```
/// let mut table = stepscope_model::StringTable::default();
/// let id = table.intern("sgemm");
/// assert_eq!((table.intern(b"sgemm"), table.get(id)), (id, "sgemm"));
/// ```
#[derive(Clone, Debug, Default)]
pub struct StringTable {
    ids: FxHashMap<Box<[u8]>, StringId>,
    strings: Vec<String>,
}

impl StringTable {
    /// Returns the id of `text`, adding it if it is new. Invalid UTF-8 is stored with replacement characters.
    pub fn intern(&mut self, text: impl AsRef<[u8]>) -> StringId {
        let bytes = text.as_ref();
        if let Some(&id) = self.ids.get(bytes) {
            return id;
        }
        let id = StringId(self.strings.len() as u32);
        self.strings.push(String::from_utf8_lossy(bytes).into_owned());
        self.ids.insert(bytes.into(), id);
        id
    }

    /// Returns the id of `text`, if it has been added.
    pub fn find(&self, text: &str) -> Option<StringId> {
        self.ids.get(text.as_bytes()).copied()
    }

    /// Returns the string that `id` stands for.
    pub fn get(&self, id: StringId) -> &str {
        &self.strings[id.index()]
    }

    /// Returns the strings, indexed by id.
    pub fn into_strings(self) -> Vec<String> {
        self.strings
    }
}
