"""Time training in PyTorch on synthetic data and print one JSON line.

    ./run python benchmarks/torch_peer.py gpt 1f1b --steps 10

Every mode starts from the same weights and sees the same batches, so `gpt` losses agree across
modes. `resnet` losses differ where BatchNorm sees micro-batches instead of the whole batch.
"""

import argparse
import contextlib
import json
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.multiprocessing.spawn import spawn

VOCAB, SEQUENCE, WIDTH, HEADS, FFN, LAYERS = 256, 256, 256, 4, 1024, 8
BATCH = {"gpt": 16, "resnet": 64}
MICRO_BATCH = {"gpt": 2, "resnet": 16}
RANKS = {"single": 1, "compile": 1, "ddp": 2, "gpipe": 2, "1f1b": 2, "zbv": 2}
CORES, WARMUP_STEPS = 2, 2
# Both models are an input layer, eight blocks and a head; these indices cut them into stages.
TWO_STAGES, FOUR_STAGES = (0, 5, 10), (0, 3, 5, 7, 10)

# Runs forward and backward on one batch; returns this rank's share of the mean loss.
Step = Callable[[Tensor, Tensor], float]


class Embedding(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCAB, WIDTH), nn.Embedding(SEQUENCE, WIDTH)

    def forward(self, ids: Tensor) -> Tensor:
        tokens: Tensor = self.tokens(ids)
        return tokens + self.positions.weight[: ids.shape[1]]


class DecoderBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.out = nn.Linear(WIDTH, WIDTH)
        self.ffn = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, FFN), nn.GELU(), nn.Linear(FFN, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (t.transpose(1, 2) for t in self.qkv(x).unflatten(2, (3, HEADS, -1)).unbind(2))
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        update: Tensor = self.ffn(x)
        return x + update


def conv_norm(c_in: int, c_out: int, kernel: int, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(c_in, c_out, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(c_out))


class ResidualBlock(nn.Module):
    def __init__(self, c_in: int, c_out: int) -> None:
        super().__init__()
        stride = c_out // c_in
        self.first, self.second = conv_norm(c_in, c_out, 3, stride), conv_norm(c_out, c_out, 3)
        self.skip = nn.Identity() if stride == 1 else conv_norm(c_in, c_out, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu_(self.second(self.first(x).relu_()) + self.skip(x))


class Stage(nn.Module):
    """A run of layers. Gloo sends only contiguous tensors, so images cross stages as NHWC."""

    def __init__(self, model: nn.Sequential, start: int, end: int, nhwc: bool) -> None:
        super().__init__()
        self.layers = nn.Sequential(*list(model)[start:end])
        self.nhwc_in, self.nhwc_out = nhwc and start > 0, nhwc and end < len(model)

    def forward(self, x: Tensor) -> Tensor:
        x = self.layers(x.permute(0, 3, 1, 2) if self.nhwc_in else x)
        # The zero-bubble backward detaches outputs in place, which a view does not allow.
        return x.permute(0, 2, 3, 1).clone() if self.nhwc_out else x


def make_model(name: str, nhwc: bool) -> nn.Sequential:
    torch.manual_seed(0)
    if name == "gpt":
        head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCAB, bias=False))
        return nn.Sequential(Embedding(), *(DecoderBlock() for _ in range(LAYERS)), head)
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    model = nn.Sequential(
        nn.Sequential(conv_norm(3, 64, 3), nn.ReLU(inplace=True)),
        *map(ResidualBlock, widths, widths[1:]),
        nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)),
    )
    return model.to(memory_format=torch.channels_last) if nhwc else model


def make_batch(name: str, index: int, nhwc: bool) -> tuple[Tensor, Tensor]:
    """Learnable data: tokens that count up by 1 to 4, or noisy copies of ten class images."""
    rng = torch.Generator().manual_seed(index + 1)
    if name == "gpt":
        ids = torch.randint(1, 5, (BATCH[name], SEQUENCE + 1), generator=rng).cumsum(1) % VOCAB
        return ids[:, :-1].contiguous(), ids[:, 1:].contiguous()
    classes = torch.randn(10, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    labels = torch.randint(10, (BATCH[name],), generator=rng)
    images = classes[labels] + torch.randn(BATCH[name], 3, 32, 32, generator=rng)
    return images.contiguous(memory_format=torch.channels_last) if nhwc else images, labels


def mean_loss(logits: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, -2), target.flatten())


def replica_step(args: argparse.Namespace, rank: int) -> tuple[nn.Module, Step]:
    model, ranks = make_model(args.model, args.nhwc).to(args.device), RANKS[args.mode]
    ddp = None
    if ranks > 1:
        ddp = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    forward: Callable[[Tensor], Tensor] = model if ddp is None else ddp
    if args.compile:
        forward = torch.compile(forward)
    size = MICRO_BATCH[args.model] if args.accumulate else BATCH[args.model] // ranks

    def step(x: Tensor, y: Tensor) -> float:
        parts = list(zip(*(t.chunk(ranks)[rank].split(size) for t in (x, y)), strict=True))
        total = 0.0
        for count, (inputs, target) in enumerate(parts, 1):
            with ddp.no_sync() if ddp and count < len(parts) else contextlib.nullcontext():
                loss = mean_loss(forward(inputs), target) / len(parts)
                loss.backward()
            total += loss.item()
        return total / ranks

    return model, step


def pipeline_step(args: argparse.Namespace, rank: int) -> tuple[nn.Module, Step]:
    from torch.distributed import pipelining as pp

    cuts, owned = (FOUR_STAGES, [rank, 3 - rank]) if args.mode == "zbv" else (TWO_STAGES, [rank])
    model, count = make_model(args.model, args.nhwc), len(cuts) - 1
    modules = nn.ModuleList(Stage(model, cuts[i], cuts[i + 1], args.nhwc) for i in owned)
    if args.compile:
        for module in modules:
            module.compile()
    modules.to(args.device)
    stages = [
        pp.PipelineStage(m, i, count, args.device) for m, i in zip(modules, owned, strict=True)
    ]
    micro_batches = BATCH[args.model] // MICRO_BATCH[args.model]
    kind = {"gpipe": pp.ScheduleGPipe, "1f1b": pp.Schedule1F1B, "zbv": pp.ScheduleZBVZeroBubble}
    schedule = kind[args.mode](stages if len(stages) > 1 else stages[0], micro_batches, mean_loss)

    def step(x: Tensor, y: Tensor) -> float:
        losses: list[Tensor] = []
        inputs, target = (x,) if 0 in owned else (), y if count - 1 in owned else None
        schedule.step(*inputs, target=target, losses=losses, return_outputs=False)
        return sum(loss.item() for loss in losses) / micro_batches

    return modules, step


def run_rank(rank: int, args: argparse.Namespace, folder: Path, started: float) -> None:
    ranks = RANKS[args.mode]
    torch.set_num_threads(CORES // ranks)
    args.device = torch.device(f"cuda:{rank}" if args.cuda else "cpu")
    if args.cuda:
        torch.cuda.set_device(args.device)
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
    if ranks > 1:
        backend = "nccl" if args.cuda else "gloo"
        dist.init_process_group(backend, (folder / "store").as_uri(), rank=rank, world_size=ranks)
    build = replica_step if args.mode in ("single", "compile", "ddp") else pipeline_step
    model, step = build(args, rank)
    optimizer = (
        torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
        if args.model == "gpt"
        else torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)
    )
    wall, cpu, losses, first_step_s = [], [], [], 0.0
    for index in range(WARMUP_STEPS + args.steps):
        x, y = make_batch(args.model, index, args.nhwc)
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        optimizer.zero_grad()
        with torch.autocast(args.device.type, torch.bfloat16, enabled=args.bf16):
            losses.append(step(x.to(args.device), y.to(args.device)))
        optimizer.step()
        if args.cuda:
            torch.cuda.synchronize()
        if ranks > 1:
            dist.barrier()  # A step ends when every rank has updated its weights.
        wall.append(1000 * (time.perf_counter() - wall_start))
        cpu.append(1000 * (time.process_time() - cpu_start))
        first_step_s = first_step_s or time.time() - started
    result = {
        "wall": wall[WARMUP_STEPS:],
        "cpu": cpu[WARMUP_STEPS:],
        "losses": losses,
        "first_step_s": first_step_s,
        "isa": None,
        "rss": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }
    if args.compile:
        from torch._inductor.cpu_vec_isa import pick_vec_isa

        result["isa"] = str(pick_vec_isa())  # INVALID_VEC_ISA means scalar code: not a fair run.
    (folder / f"{rank}.json").write_text(json.dumps(result))
    if ranks > 1:
        dist.destroy_process_group()


def gpu_matmul_rate(size: int = 8192, products: int = 10) -> float:
    square = torch.randn(size, size, device="cuda")
    times = []
    for _ in range(products):
        start = time.perf_counter()
        torch.mm(square, square)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)


def main() -> None:
    if sys.argv[1:] == ["--limit"]:
        print(json.dumps({"flops": gpu_matmul_rate()}))
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=BATCH)
    parser.add_argument("mode", choices=RANKS)
    parser.add_argument("--steps", type=int, default=10, help="timed steps after the warm-up")
    parser.add_argument("--compile", action="store_true", help="add torch.compile to any mode")
    parser.add_argument("--accumulate", action="store_true", help="micro-batch without a pipeline")
    parser.add_argument("--nchw", action="store_true", help="resnet: do not use channels_last")
    parser.add_argument("--cuda", action="store_true", help="a GPU for each rank")
    parser.add_argument("--bf16", action="store_true", help="under autocast")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    args.compile |= args.mode == "compile"
    args.nhwc = args.model == "resnet" and not args.nchw
    ranks = RANKS[args.mode]
    os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS=str(CORES // ranks))
    # With a compiler from outside a conda environment, Inductor's SIMD probe can fail to load.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder:
        spawn(run_rank, (args, Path(folder), time.time()), nprocs=ranks)
        results = [json.loads(Path(folder, f"{r}.json").read_text()) for r in range(ranks)]
    steps = [statistics.mean(times) for times in zip(*(r["wall"] for r in results), strict=True)]
    print(
        json.dumps(
            {
                "model": args.model,
                "mode": args.mode,
                "ranks": ranks,
                "threads": CORES // ranks,
                "batch": BATCH[args.model],
                "examples_per_s": round(1000 * BATCH[args.model] / min(steps), 2),
                "step_ms": round(
                    min(steps), 1
                ),  # The best step: the least disturbed by other load.
                "peak_rss_mib_per_rank": [r["rss"] for r in results],
                "first_loss": round(sum(r["losses"][0] for r in results), 5),
                "last_loss": round(sum(r["losses"][-1] for r in results), 5),
                "median_step_ms": round(statistics.median(steps), 1),
                "cpu_ms_per_rank": [round(min(r["cpu"]), 1) for r in results],
                "first_step_s": round(max(r["first_step_s"] for r in results), 1),
                "compiled": args.compile,
                "accumulate": args.accumulate,
                "channels_last": args.nhwc,
                "eager_isa": torch.backends.cpu.get_cpu_capability(),
                "compile_isa": results[0]["isa"],
            }
        )
    )


if __name__ == "__main__":
    main()
