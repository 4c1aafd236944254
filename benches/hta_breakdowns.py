"""Time HolisticTraceAnalysis's load and its temporal, kernel and idle breakdowns, for comparison with a report.

Usage: hta_breakdowns.py DIRECTORY    (which contains one trace)
"""

import resource
import sys
import time

from hta.trace_analysis import TraceAnalysis

if __name__ == "__main__":
    started = time.perf_counter()
    analysis = TraceAnalysis(trace_dir=sys.argv[1])
    analysis.get_temporal_breakdown(visualize=False)
    analysis.get_gpu_kernel_breakdown(visualize=False)
    analysis.get_idle_time_breakdown(visualize=False)
    peak_kib = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(f"{time.perf_counter() - started:.1f} s, at most {peak_kib} kB")
