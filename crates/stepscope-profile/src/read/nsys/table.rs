//! Reading SQLite tables whose columns vary between versions of nsys.

use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row};

/// Calls `visit` with each row of `table`, as the cells of `columns`. A column that the table lacks is null.
///
/// Returns whether the table exists: nsys omits those that would be empty.
pub(super) fn for_each_row<const N: usize>(
    database: &Connection,
    table: &str,
    columns: [&str; N],
    mut visit: impl FnMut([Cell<'_>; N]),
) -> rusqlite::Result<bool> {
    // Only stored columns are read, because a view or a computed column could run without end.
    let query = "SELECT info.name FROM sqlite_master, pragma_table_info(?1) info \
                 WHERE sqlite_master.name = ?1 AND sqlite_master.type = 'table' AND rootpage > 0";
    let stored_columns: Vec<String> =
        database.prepare(query)?.query_map([table], |row| row.get(0))?.collect::<Result<_, _>>()?;
    if stored_columns.is_empty() {
        return Ok(false);
    }
    let columns = columns.map(|column| if stored_columns.iter().any(|name| name == column) { column } else { "NULL" });
    let mut statement = database.prepare(&format!("SELECT {} FROM {table}", columns.join(", ")))?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        visit(std::array::from_fn(|column| Cell { row, column }));
    }
    Ok(true)
}

/// One cell, fetched on demand. Each accessor returns `None` for null and for a value of another type.
#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    row: &'a Row<'a>,
    column: usize,
}

impl<'a> Cell<'a> {
    pub(super) fn as_i64(self) -> Option<i64> {
        self.row.get_ref(self.column).ok()?.as_i64().ok()
    }

    pub(super) fn as_f64(self) -> Option<f64> {
        if let Ok(ValueRef::Real(value)) = self.row.get_ref(self.column) { Some(value) } else { None }
    }

    pub(super) fn as_bytes(self) -> Option<&'a [u8]> {
        self.row.get_ref(self.column).ok()?.as_bytes().ok()
    }
}
