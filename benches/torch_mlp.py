"""The trainer's network in PyTorch, in TF32, to check that a slow trainer does not hide stepscope's overhead.

Usage: torch_mlp.py BATCH WIDTH STEPS
"""

import statistics
import sys
import time
from itertools import pairwise

import torch

FEATURES = 784
CLASSES = 10
ROUNDS = 10


def measure_median_step_us(batch: int, width: int, steps: int) -> float:
    """Train four layers by fused SGD with momentum, on one batch that is on the GPU already."""
    torch.set_float32_matmul_precision("high")
    sizes = [FEATURES, width, width, width, CLASSES]
    layers: list[torch.nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        layers += [torch.nn.Linear(inputs, outputs), torch.nn.ReLU(inplace=True)]
    model = torch.nn.Sequential(*layers[:-1]).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)
    x = torch.rand(batch, FEATURES, device="cuda") * 2 - 1
    labels = torch.randint(CLASSES, (batch,), device="cuda")

    step_times_us = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        for _ in range(steps // ROUNDS):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), labels).backward()
            optimizer.step()
        torch.cuda.synchronize()
        step_times_us.append((time.perf_counter() - started) * 1e6 / (steps // ROUNDS))
    return statistics.median(step_times_us)


if __name__ == "__main__":
    print(f"median step {measure_median_step_us(*map(int, sys.argv[1:])):.2f} us")
