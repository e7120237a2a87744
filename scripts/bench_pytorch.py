"""Times PyTorch's MoE layer on the rows of `minimoe bench`, with the same routing and method.

Usage: bench_pytorch.py MINIMOE ROWS.json OUT.json, where ROWS.json comes from a dry run.

A row's time is the better of two layers, each of which sorts, gathers, runs the experts and adds:
one with grouped GEMMs, and one with a GEMM for each expert, whose row counts are fixed beforehand.
"""

import itertools
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

Json = dict[str, Any]
Product = Callable[[Tensor, Tensor], Tensor]

TOLERANCE = 0.01
CHECKED_TOKENS = 8


@torch.compile(dynamic=False)
def activate(both: Tensor) -> Tensor:
    width = both.shape[1] // 2
    return torch.nn.functional.silu(both[:, :width]) * both[:, width:]


@torch.compile(dynamic=False)
def add_up(results: Tensor, places: Tensor, weights: Tensor) -> Tensor:
    return (results[places].float() * weights.unsqueeze(2)).sum(dim=1).to(results.dtype)


def any_rows(tensor: Tensor) -> Tensor:
    """Lets one compiled kernel serve every token count of a shape."""
    torch._dynamo.maybe_mark_dynamic(tensor, 0)
    return tensor


def random(*shape: int, deviation: float = 1) -> Tensor:
    return torch.empty(shape, dtype=torch.bfloat16).normal_(std=deviation)


@dataclass
class Layer:
    up: Tensor  # experts x (gate, then up) x hidden
    down: Tensor
    tokens: Tensor
    experts: Tensor
    weights: Tensor

    def __post_init__(self) -> None:
        self.counts: list[int] = self.experts.flatten().bincount(minlength=len(self.up)).tolist()
        self.names = torch.arange(len(self.up), dtype=self.experts.dtype)
        self.choices = torch.arange(self.experts.numel())

    def grouped(self) -> Tensor:
        by_expert, order = self.experts.flatten().sort()
        ends = torch.searchsorted(by_expert, self.names, right=True, out_int32=True)
        return self.run(order, lambda rows, by: torch._grouped_mm(rows, by.mT, ends))

    def one_by_one(self) -> Tensor:
        def product(rows: Tensor, matrices: Tensor) -> Tensor:
            results = rows.new_empty(len(rows), matrices.shape[1])
            parts = zip(rows.split(self.counts), matrices, results.split(self.counts), strict=True)
            for part, matrix, result in parts:
                torch.mm(part, matrix.T, out=result)
            return results

        return self.run(self.experts.flatten().argsort(), product)

    def run(self, order: Tensor, product: Product) -> Tensor:
        places = torch.empty_like(order).scatter_(0, order, self.choices).view_as(self.experts)
        rows = self.tokens[order // self.experts.shape[1]]
        results = product(activate(any_rows(product(rows, self.up))), self.down)
        return add_up(any_rows(results), any_rows(places), any_rows(self.weights))

    def expected(self, token: int) -> Tensor:
        """In float32, by itself."""
        total = torch.zeros(self.tokens.shape[1])
        for choice, expert in enumerate(self.experts[token].tolist()):
            gate, up = (self.up[expert].float() @ self.tokens[token].float()).chunk(2)
            result = self.down[expert].float() @ (gate * gate.sigmoid() * up)
            total += self.weights[token, choice] * result
        return total

    def error(self, output: Tensor) -> float:
        sample = torch.linspace(0, len(output) - 1, CHECKED_TOKENS).long().tolist()
        expected = torch.stack([self.expected(token) for token in sample])
        return float(((output[sample] - expected).norm(dim=1) / expected.norm(dim=1)).max())


def replay(forward: Callable[[], Tensor], iters: int, rest_s: float) -> tuple[float, Tensor]:
    """The median time in microseconds, and the last output."""
    forward()  # compiles and loads the kernels
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = forward()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(iters + 1)]
    output.fill_(torch.nan)
    torch.cuda.synchronize()
    time.sleep(rest_s)
    marks[0].record()
    for mark in marks[1:]:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    us = statistics.median(a.elapsed_time(b) * 1e3 for a, b in itertools.pairwise(marks))
    return us, output


def routing_of(program: str, row: Json) -> tuple[Tensor, Tensor]:
    """Routing does not depend on a layer's widths, so the narrowest layer can save it."""
    words = [program, "run", "--device=cpu", "--ranks=1", "--transport=p2p", "--iters=1"]
    words += ["--hidden=16", "--intermediate=16", "--check-tokens=1", "--save-routing=-"]
    words += [f"--{key.replace('_', '-')}={row[key]}" for key in ("experts", "top_k", "tokens")]
    words += [f"--routing={row['routing']}"]
    saved = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout
    routes = [json.loads(line) for line in saved.splitlines()[1:]]
    experts = torch.tensor([route["topk_ids"] for route in routes])
    if (experts < 0).any():
        sys.exit("PyTorch's layer takes no unused choices, so its column stays empty")
    return experts, torch.tensor([route["topk_weights"] for route in routes], dtype=torch.float32)


def measure(layer: Layer, row: Json, method: Json) -> Json:
    times = {}
    worst = 0.0
    for forward in (layer.grouped, layer.one_by_one):
        times[forward.__name__], output = replay(forward, method["iters"], method["rest_s"])
        error = layer.error(output)
        if not error <= TOLERANCE:
            sys.exit(f"PyTorch's layer is off by {error:.3g} on {row['shape']}, so it is left out")
        worst = max(worst, error)
    return {key: row[key] for key in ("shape", "tokens", "routing")} | {
        "time_us": {"p50": min(times.values()), **times},
        "max_rel_error": worst,
        "verified": True,
    }


def measure_all(program: str, plan: Json) -> list[Json]:
    measured = []
    rows = [row for row in plan["rows"] if row["table"] == "layer"]
    shapes = itertools.groupby(
        rows, lambda row: (row["experts"], row["hidden"], row["intermediate"])
    )
    for (experts, hidden, width), sizes in shapes:
        torch.compiler.reset()
        up = random(experts, 2 * width, hidden, deviation=hidden**-0.5)
        down = random(experts, hidden, width, deviation=width**-0.5)
        # Kernels are tuned to the first size that they meet, and the largest gains most.
        for row in sorted(sizes, key=lambda row: -row["tokens"]):
            layer = Layer(up, down, random(row["tokens"], hidden), *routing_of(program, row))
            measured.append(measure(layer, row, plan["method"]))
    return measured


def main() -> None:
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    program, plan_path, out_path = sys.argv[1:]
    plan = json.loads(Path(plan_path).read_text())
    if plan["method"]["device"] != "cuda" or not torch.cuda.is_available():
        sys.exit("PyTorch is timed only on a GPU, so its column stays empty")
    torch.manual_seed(1)
    torch.set_default_device("cuda")
    about = {"version": torch.__version__, "gpu": torch.cuda.get_device_name()}
    rows = measure_all(program, plan)
    Path(out_path).write_text(json.dumps({"pytorch": about | {"rows": rows}}))


if __name__ == "__main__":
    main()
