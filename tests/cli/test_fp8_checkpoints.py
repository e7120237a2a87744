"""An FP8 checkpoint gives the bits of a float32 one that holds the same values."""

import json
import math
import random
import struct

from harness import BRIEF, Case, Tensor, run, write_tensors

EXPERTS, BLOCK = 2, 128
PREFIX = "model.layers.0.mlp."
FINITE_CODES = [code for code in range(256) if code % 128 != 127]
Tensors = dict[str, Tensor]


def e4m3(code: int) -> float:
    exponent, fraction = code >> 3 & 15, (code & 7) / 8
    size = math.ldexp(1 + fraction, exponent - 7) if exponent else math.ldexp(fraction, -6)
    return -size if code & 128 else size


def floats(shape: list[int], values: list[float]) -> Tensor:
    return Tensor("F32", shape, struct.pack(f"<{len(values)}f", *values))


def draw_matrices(name: str, shape: list[int], narrow: Tensors, wide: Tensors) -> None:
    draw, value_of = random.Random(name), [e4m3(code) for code in range(256)]
    *stack, rows, columns = shape
    bands, across = math.ceil(rows / BLOCK), math.ceil(columns / BLOCK)
    codes = draw.choices(FINITE_CODES, k=math.prod(shape))
    scales = [draw.randint(100, 4000) / 2**22 for _ in range(math.prod(stack) * bands * across)]
    values = []
    for line in range(len(codes) // columns):
        first = (line // rows * bands + line % rows // BLOCK) * across
        row = enumerate(codes[line * columns : (line + 1) * columns])
        values += [value_of[code] * scales[first + column // BLOCK] for column, code in row]
    narrow[PREFIX + name] = Tensor("F8_E4M3", shape, bytes(codes))
    narrow[PREFIX + name + "_scale_inv"] = floats([*stack, bands, across], scales)
    wide[PREFIX + name] = floats(shape, values)


def shapes_of(layout: str, hidden: int, width: int) -> dict[str, list[int]]:
    if layout == "separate":
        parts = {"gate": [width, hidden], "up": [width, hidden], "down": [hidden, width]}
        owners = [*(f"experts.{expert}" for expert in range(EXPERTS)), "shared_experts"]
        return {f"{owner}.{part}_proj.weight": parts[part] for owner in owners for part in parts}
    turn = -1 if layout == "transposed" else 1
    return {
        "experts.gate_up_proj": [EXPERTS, *[2 * width, hidden][::turn]],
        "experts.down_proj": [EXPERTS, *[hidden, width][::turn]],
    }


class Fp8Checkpoints(Case):
    def save(self, name: str, config: dict, tensors: Tensors) -> tuple:
        folder = self.folder / name
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(config))
        write_tensors(folder / "model.safetensors", tensors)
        return ("--model", folder, "--transport", "p2p", "--tokens", 4, *BRIEF)

    def draw(self, layout: str, hidden: int, width: int) -> tuple[dict, Tensors, Tensors]:
        config = {
            "model_type": "deepseek_v2",
            "hidden_size": hidden,
            "moe_intermediate_size": width,
            "n_routed_experts": EXPERTS,
            "n_shared_experts": int(layout == "separate"),
            "num_experts_per_tok": EXPERTS,
            "quantization_config": {"quant_method": "fp8", "weight_block_size": [BLOCK, BLOCK]},
        }
        router = [math.sin(index) / hidden for index in range(EXPERTS * hidden)]
        narrow = {PREFIX + "gate.weight": floats([EXPERTS, hidden], router)}
        wide = dict(narrow)
        for name, shape in shapes_of(layout, hidden, width).items():
            draw_matrices(name, shape, narrow, wide)
        return config, narrow, wide

    def test_every_layout_loads_with_ragged_blocks(self) -> None:
        def check(case: tuple[str, int, int]) -> None:
            config, narrow, wide = self.draw(*case)
            fp8 = self.report(*self.save(f"{case}-fp8", config, narrow))
            del config["quantization_config"]
            self.one_hash(fp8["results"] + self.results(*self.save(f"{case}-f32", config, wide)))
            self.assertIn("FP8", fp8["model"]["notes"][0])

        ragged = [(layout, 272, 144) for layout in ("separate", "stacked", "transposed")]
        self.each(check, [*ragged, ("stacked", 8336, 16)])

    def test_missing_or_misshapen_scales_are_refused(self) -> None:
        config, tensors, _ = self.draw("separate", 144, 16)
        name = PREFIX + "experts.1.down_proj.weight_scale_inv"
        tensors[name] = tensors[name]._replace(shape=[1, 2])
        outcome = run(*self.save("turned", config, tensors))
        self.assert_fails(outcome, 2, r"weight_scale_inv is \[1, 2\] .* \[2, 1\]")
        del tensors[name]
        self.assert_fails(run(*self.save("missing", config, tensors)), 2, "has no " + name)
