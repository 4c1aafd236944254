"""Trains four PyTorch models, each with one common fault and with the fix that a report advises.

Usage: torch_faults.py OUTPUT_DIRECTORY

Writes a torch.profiler trace of each faulty loop, and prints its step time and the fixed loop's, with no profiler.
"""

import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
import transformers

Step = Callable[[], None]
WARM_UP_STEPS = 12
TIMED_STEPS = 40
TRACED_STEPS = 6


class NoisyImages:
    """Images whose augmentation takes CPU time."""

    def __len__(self) -> int:
        return 1_000_000

    def __getitem__(self, index: int) -> torch.Tensor:
        image = np.random.default_rng(index).standard_normal((3, 128, 128), dtype=np.float32)
        return torch.from_numpy(np.tanh(image))


def update(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def create_vit_with_loader(is_fixed: bool) -> Step:
    config = transformers.ViTConfig(image_size=128, patch_size=8, num_hidden_layers=6)
    model = transformers.ViTModel(config, add_pooling_layer=False).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    loader = torch.utils.data.DataLoader(
        NoisyImages(), batch_size=96, num_workers=8 if is_fixed else 0, pin_memory=True
    )
    batches: Iterator[torch.Tensor] = iter(loader)

    def step() -> None:
        images = next(batches).cuda(non_blocking=True)
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(images).last_hidden_state.square().mean()
        update(optimizer, loss)

    return step


def create_bert_with_readbacks(is_fixed: bool) -> Step:
    model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=8), add_pooling_layer=False).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    tokens = torch.randint(30_000, (64, 512), device="cuda")

    def step() -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(tokens).last_hidden_state.square().mean()
        update(optimizer, loss)
        for parameter in model.parameters():
            for statistic in (parameter.grad.norm(), parameter.norm()):
                if not is_fixed:
                    statistic.item()

    return step


def create_convnet_with_uploads(is_fixed: bool) -> Step:
    layers = [torch.nn.Conv2d(3, 64, 4, stride=4)]
    for _ in range(6):
        layers += [torch.nn.Conv2d(64, 64, 3, padding=1), torch.nn.GELU()]
    model = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    images = torch.randn(48, 3, 512, 512, pin_memory=is_fixed)
    return lambda: update(optimizer, model(images.cuda(non_blocking=is_fixed)).square().mean())


def create_mixer_with_unfused_optimizer(is_fixed: bool) -> Step:
    blocks = [torch.nn.Sequential(torch.nn.LayerNorm(256), torch.nn.Linear(256, 256)) for _ in range(40)]
    model = torch.nn.Sequential(*blocks).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False, fused=is_fixed)
    inputs = torch.randn(512, 256, device="cuda")
    return lambda: update(optimizer, model(inputs).square().mean())


def measure_step_ms(step: Step) -> float:
    for _ in range(WARM_UP_STEPS):
        step()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(TIMED_STEPS):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / TIMED_STEPS * 1e3


def write_trace(step: Step, path: Path) -> None:
    schedule = torch.profiler.schedule(wait=0, warmup=2, active=TRACED_STEPS, repeat=1)
    with torch.profiler.profile(schedule=schedule) as profiler:
        for _ in range(2 + TRACED_STEPS):
            step()
            profiler.step()
    profiler.export_chrome_trace(str(path))


def main() -> None:
    factories = {
        "loader": create_vit_with_loader,
        "readbacks": create_bert_with_readbacks,
        "uploads": create_convnet_with_uploads,
        "optimizer": create_mixer_with_unfused_optimizer,
    }
    # All are timed before any is traced, because the profiler stays attached and slows later launches.
    for name, create_step in factories.items():
        faulty_ms, fixed_ms = (measure_step_ms(create_step(is_fixed)) for is_fixed in (False, True))
        print(f"{name}: {faulty_ms:.2f} ms a step, {fixed_ms:.2f} ms once fixed", flush=True)
    for name, create_step in factories.items():
        step = create_step(False)
        for _ in range(WARM_UP_STEPS):
            step()
        write_trace(step, Path(sys.argv[1]) / f"torch-{name}.json.gz")


if __name__ == "__main__":
    main()
