"""Repeats an nsys SQLite export end to end, to make a large one. Usage: tile_nsys.py IN TIMES OUT"""

import shutil
import sqlite3
import sys

source = sys.argv[1]
times = int(sys.argv[2])
target = sys.argv[3]
with sqlite3.connect(shutil.copyfile(source, target)) as export:
    tables = export.execute("SELECT name FROM sqlite_master WHERE name GLOB 'CUPTI_ACTIVITY_*' OR name = 'NVTX_EVENTS'")
    columns = {table: [row[1] for row in export.execute(f"PRAGMA table_info({table})")] for (table,) in list(tables)}

    def compute_offset(column: str) -> int:
        """Return one more than the largest value of `column` in any table."""
        matches = (table for table in columns if column in columns[table])
        return 1 + max(int(export.execute(f'SELECT max("{column}") FROM {table}').fetchone()[0]) for table in matches)

    time_offset = compute_offset("end")
    shifts = {"start": time_offset, "end": time_offset, "correlationId": compute_offset("correlationId")}
    for table, names in columns.items():
        (row_count,) = export.execute(f"SELECT max(rowid) FROM {table}").fetchone()
        values = ", ".join(f'"{name}" + :copy * {shifts[name]}' if name in shifts else f'"{name}"' for name in names)
        copies = ({"copy": copy} for copy in range(1, times))
        export.executemany(f"INSERT INTO {table} SELECT {values} FROM {table} WHERE rowid <= {row_count}", copies)
