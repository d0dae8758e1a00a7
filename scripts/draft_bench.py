"""What speculation gains and costs. Each benchmark prints its figures, and exits 1 if a goal is missed.

text MODEL     rewriting a file and writing prose, with n-grams against without; needs trained weights
useless MODEL  decoding with a draft that is never right; needs random weights and an MTP layer
cost MODEL     drafting and verifying in plain steps, with a random DFlash 2 draft; needs the 27B's geometry
"""

import argparse
import json
import math
import random
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from bench_server import BINARY, Json, serve

ROUNDS = 15
LENGTH: Json = {"max_tokens": 256}
SOURCE = '''def mean(values):
    """Return the arithmetic mean of a list of numbers."""
    if not values:
        raise ValueError("cannot take the mean of an empty list")
    return sum(values) / len(values)


def variance(values):
    """Return the population variance of a list of numbers."""
    centre = mean(values)
    return sum((value - centre) ** 2 for value in values) / len(values)


def median(values):
    """Return the middle value, or the mean of the two middle values."""
    ordered = sorted(values)
    middle = len(ordered) // 2
    if len(ordered) % 2 == 1:
        return ordered[middle]
    return (ordered[middle - 1] + ordered[middle]) / 2
'''
REWRITE = f"Rewrite this file in full, renaming `centre` to `average`.\n\n```python\n{SOURCE}```"
PROSE = "Write a long story about a lighthouse keeper who finds a letter."
# Tokens a round on Qwen3.8-27B, from the draft's model card.
PUBLISHED = {"GSM8K": 5.46, "HumanEval": 4.39, "MT-Bench": 4.10}

# A name, a prompt, the least ratio, and more fields for the request.
Case = tuple[str, str, float, Json]


def compare(model: str, cases: list[Case], *flags: str) -> bool:
    """Two servers take turns to go first, and the median of the rounds' ratios counts."""
    met = True
    with serve(model, "--draft", "off", *flags) as plain, serve(model, *flags) as drafted:
        for name, prompt, goal, fields in cases:
            ratios = []
            for seed in range(ROUNDS):
                body: Json = {"messages": [{"role": "user", "content": prompt}], "seed": seed}
                turn = 1 if seed % 2 else -1
                servers = (plain, drafted)[::turn]
                slow, fast = [s.call("/v1/chat/completions", body | LENGTH | fields) for s in servers][::turn]
                if slow["choices"] != fast["choices"]:
                    raise RuntimeError(f"{name}: the draft changed the answer")
                rates = [reply["timings"]["predicted_per_second"] for reply in (slow, fast)]
                ratios.append(rates[1] / rates[0])
            timings, ratio = fast["timings"], median(ratios)
            met &= ratio >= goal
            print(
                f"{'met' if ratio >= goal else 'MISSED':6} {name}: {ratio:.2f}x (goal {goal}x, rounds "
                f"{min(ratios):.2f} to {max(ratios):.2f}); last round {rates[1]:.1f} against {rates[0]:.1f} "
                f"tok/s, {timings['draft_n_accepted']} of {timings['draft_n']} guesses right"
            )
    return met


def text(model: str) -> bool:
    rewrite: Case = ("rewrite", REWRITE, 1.4, {"temperature": 0})
    prose: Case = ("prose", PROSE, 0.97, {"temperature": 0.8})
    return compare(model, [rewrite, prose], "--quantize", "q8_0")


def useless(model: str) -> bool:
    return compare(model, [("useless draft", PROSE, 0.97, {"temperature": 1, "ignore_eos": True})])


def draft_shapes(hidden: int, width: int, layers: int, taps: int, vocabulary: int) -> dict[str, list[int]]:
    layer = {f"{name}_layernorm.weight": [hidden] for name in ("input", "post_attention")}
    layer |= {f"self_attn.{name}_norm.weight": [128] for name in "qk"}
    layer |= {f"self_attn.{name}_proj.weight": [1024, hidden] for name in "kv"}
    layer |= {"self_attn.q_proj.weight": [4096, hidden], "self_attn.o_proj.weight": [hidden, 4096]}
    layer |= {f"mlp.{name}_proj.weight": [width, hidden] for name in ("gate", "up")}
    layer |= {"mlp.down_proj.weight": [hidden, width]}
    for conv in ("attention_conv", "mlp_conv"):
        layer[f"{conv}.base_kernel"] = [2, 2, hidden]
        layer[f"{conv}.kernel_projection.weight"] = [hidden // 4, hidden]
    shapes = {f"layers.{index}.{name}": shape for index in range(layers) for name, shape in layer.items()}
    shapes |= {"fc.weight": [hidden, taps * hidden], "hidden_norm.weight": [hidden], "norm.weight": [hidden]}
    shapes["candidate_selector.hidden_projection.weight"] = [256, hidden]
    books = ("predecessor", "successor")
    return shapes | {f"candidate_selector.{name}_codebook": [vocabulary, 256] for name in books}


def write_random_draft(folder: Path) -> None:
    """Qwen3.8-27B-DFlash2's geometry in BF16: 3.8 GB."""
    dflash = {"target_layer_ids": [5, 19, 33, 47, 61], "mask_token_id": 248070, "block_size": 8}
    dflash |= {"conv_kernel_size": 2, "conv_group_size": 16, "selector_rank": 256, "selector_top_k": 16}
    config: Json = {"architectures": ["DFlash2DraftModel"], "model_type": "qwen3", "dflash_config": dflash}
    config |= {"hidden_size": 5120, "intermediate_size": 17408, "vocab_size": 248320, "rms_norm_eps": 1e-6}
    config |= {"num_hidden_layers": 5, "num_target_layers": 64, "max_position_embeddings": 262144}
    config |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "is_causal": False}
    config |= {"layer_types": ["sliding_attention"] * 5, "use_sliding_window": True, "sliding_window": 2048}
    config |= {"rope_parameters": {"rope_theta": 1e7, "rope_type": "default"}, "hidden_act": "silu"}
    (folder / "config.json").write_text(json.dumps(config))

    header, size = {}, 0
    for name, shape in draft_shapes(5120, 17408, 5, 5, 248320).items():
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [size, size + 2 * math.prod(shape)]}
        size += 2 * math.prod(shape)
    noise = b"".join(struct.pack("<f", random.gauss(0, 0.02))[2:] for _ in range(1_000_003))
    encoded = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(encoded)) + encoded)
        for start in range(0, size, len(noise)):
            file.write(noise[: size - start])


def cost(model: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        write_random_draft(Path(folder))
        flags = ["--draft-model", folder, "--rows", "1-8", "--prompt-tokens", "0", "--depth", "128"]
        flags += ["--steps", "1", "--rounds", str(ROUNDS)]
        table = subprocess.check_output([BINARY, "bench", model, *flags], text=True)
    lines = {line[:16].strip(): float(line[16:28]) for line in table.splitlines()[4:]}
    steps = {name: milliseconds / lines["decode"] for name, milliseconds in lines.items()}
    print(f"a plain step takes {lines['decode']:.0f} ms")
    for name, share in steps.items():
        print(f"{name}: {share:.2f} steps")
    round_steps = steps["draft 7"] + steps["8 rows"]
    for name, tokens in PUBLISHED.items():
        print(f"projected at {tokens} tokens a round ({name}): {tokens / round_steps:.2f}x")
    return True


def main() -> bool:
    benchmarks = {"text": text, "useless": useless, "cost": cost}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("model")
    arguments = parser.parse_args()
    return benchmarks[arguments.benchmark](arguments.model)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
