"""Writes the edge-case traces that the viewers are tested on, and runs stepscope.

Usage: traces.py DIRECTORY
"""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

Event = dict[str, Any]

LAUNCH_LATENCY_US = 5.3
ESCAPE_TEST_NAMES = [
    "</script><script>alert(1)</script>",
    "<img src=x onerror=alert(1)>",
    '" onpointermove="alert(1)',
    "<!--<script>",
    "{{ 7 * 7 }} `${alert(1)}`",
    '"rank": 9',
    "__proto__",
    "\x00\x1b[31m\r\n\u202egnirts",
    "前向き 🔥",
    "",
    "W" * 1_000_000,
]


def run_stepscope(*arguments: str | Path) -> str:
    return subprocess.run([os.environ["STEPSCOPE"], *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def create_event(category: str, name: str, start: float, duration: float, **args: int) -> Event:
    times = {"ts": round(start, 3), "dur": round(duration, 3)}
    return {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, **times, "args": args}


def create_steps(count: int, phases: Sequence[tuple[str, float]], kernel_us: float = 20.1) -> list[Event]:
    """Returns `count` steps whose phases each launch one kernel, all on one stream. Times are microseconds."""
    events: list[Event] = []
    host_time = 1000.7
    for _ in range(count):
        events.append(create_event("user_annotation", "iteration", host_time, sum(duration for _, duration in phases)))
        for name, duration in phases:
            ids = {"correlation": len(events), "device": 0, "stream": 7}
            events.append(create_event("user_annotation", name, host_time, duration))
            events.append(create_event("cuda_driver", "cuLaunchKernel", host_time + 1, 2, **ids))
            events.append(create_event("kernel", name, host_time + 1 + LAUNCH_LATENCY_US, kernel_us, **ids))
            host_time += duration
    return events


def write_traces(directory: Path) -> None:
    overlapping = create_steps(6, [("a", 10.1), ("b", 10.3), ("c", 40.7)]) + [
        create_event("user_annotation", "crosses a boundary", 1005, 20),
        create_event("user_annotation", "zero duration", 1030, 0),
        create_event("cuda_runtime", "cudaLaunchKernel", 1040, 2, correlation=9001),
        create_event("kernel", "before its launch", 1039, 5, correlation=9001, device=0, stream=7),
        create_event("cuda_runtime", "cudaLaunchKernel", 1045, 0, correlation=9002),
        create_event("kernel", "zero duration", 1050, 0, correlation=9002, device=0, stream=7),
        create_event("cuda_runtime", "cudaLaunchKernel", 1047, 1, correlation=9003),
        create_event("kernel", "on stream 0", 1052, 4, correlation=9003, device=0, stream=0),
    ]
    # The first two are long enough to be named in findings.
    escaping_phases = [(name, 1000 if index < 2 else 100) for index, name in enumerate(ESCAPE_TEST_NAMES)]
    traces = {
        "escaping": create_steps(4, escaping_phases),
        "overlapping": overlapping,
        "dense": create_steps(3, [(f"layer {index % 50}", 10) for index in range(30_000)], kernel_us=7),
        "long_names": create_steps(2, [(f"{index}" + "<\"'" * 200, 10) for index in range(4000)], kernel_us=7),
    }
    (directory / "ranks").mkdir(parents=True)
    for name, events in traces.items():
        (directory / f"{name}.json").write_text(json.dumps(events))
    for rank in range(1024):
        load = 700 if rank == 700 else 200 + rank % 13
        events = create_steps(32, [("data.load", load), ("model.forward", 300), ("allreduce", 800 - load)])
        annotations = [event for event in events if event["cat"] == "user_annotation"]
        trace = {"distributedInfo": {"rank": rank, "world_size": 1024}, "traceEvents": annotations}
        (directory / "ranks" / f"{rank}.json").write_text(json.dumps(trace))


if __name__ == "__main__":
    write_traces(Path(sys.argv[1]))
