"""Exports each input, and compares HolisticTraceAnalysis's temporal breakdown with the report.

Usage: holistic.py DIRECTORY INPUT...
"""

import json
import logging
import os
import sys
from pathlib import Path

from hta.trace_analysis import TraceAnalysis
from traces import run_stepscope


def compare_breakdowns(directory: Path, path: Path) -> None:
    run_stepscope("export", path, "-o", directory)
    workers = {worker["rank"]: worker for worker in json.loads(run_stepscope("report", "--json", path))["workers"]}
    analysis = TraceAnalysis(trace_dir=str(directory), include_last_profiler_step=True)
    ranks = analysis.get_temporal_breakdown(visualize=False).to_dict("records")
    assert sorted(hta_row["rank"] for hta_row in ranks) == sorted(workers)
    for hta_row in ranks:
        worker = workers[hta_row["rank"]]
        step_range = next(metrics for metrics in worker["ranges"] if metrics["path"] == ["iteration"])
        expected_busy_us = step_range["gpu_busy_ns"] / 1000
        busy_us = hta_row["compute_time(us)"] + hta_row["non_compute_time(us)"]
        idle_percent = hta_row["idle_time_pctg"]
        expected_idle_percent = 100 * (1 - worker["traced"]["utilisation"])
        print(f"{path.name}, rank {hta_row['rank']}: busy {busy_us:.1f} µs and idle {idle_percent}%;", end=" ")
        print(f"stepscope {expected_busy_us:.1f} µs and {expected_idle_percent:.2f}%")
        # HTA measures idle time from the first kernel to the last, and stepscope over whole steps after warm-up.
        assert abs(busy_us / expected_busy_us - 1) < 0.001 and abs(idle_percent - expected_idle_percent) < 2


if __name__ == "__main__":
    # By default it truncates each kernel to whole microseconds.
    os.environ.setdefault("HTA_DISABLE_NS_ROUNDING", "1")
    logging.disable(logging.WARNING)
    for path in map(Path, sys.argv[2:]):
        compare_breakdowns(Path(sys.argv[1]) / path.name, path)
