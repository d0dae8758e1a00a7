"""Writes small images, with the pixels and the prompts that transformers makes of them.

Needs: pip install transformers torch torchvision pillow jinja2
"""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from transformers import (
    PreTrainedTokenizerFast,
    Qwen2VLImageProcessorPil,
    Qwen3VLProcessor,
    Qwen3VLVideoProcessor,
)

CRATES = Path(__file__).parent.parent / "crates"
OUT = CRATES / "media/tests/fixtures"
CHAT = CRATES / "chat/tests/fixtures"
MIN_PIXELS, BUDGET = 1 << 16, 1 << 20
# An image of this size and budget is not resized, so that what differs is its decoder.
PLAIN, PLAIN_BUDGET = (96, 64), 96 * 64
ORIENTATION = 0x0112

Json = dict[str, Any]


def scene(width: int, height: int, channels: int = 3) -> NDArray[np.uint8]:
    """Blocks of any colour, whose hard edges make the filter overshoot."""
    blocks = np.random.default_rng(width).integers(0, 256, (7, 9, channels), dtype=np.uint8)
    return blocks[np.arange(height) * 7 // height][:, np.arange(width) * 9 // width]


def drawing(width: int, height: int, channels: int = 3) -> Image.Image:
    return Image.fromarray(scene(width, height, channels))


def photo(channels: int = 3) -> Image.Image:
    return drawing(9, 7, channels).resize(PLAIN)


def turned(orientation: int) -> Image.Exif:
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    return exif


def write_images() -> list[tuple[str, int]]:
    """Each file's name, with a budget."""
    cases: list[tuple[str, int]] = []

    def add(name: str, image: Image.Image, budget: int = BUDGET, **options: object) -> None:
        image.save(OUT / name, **options)
        cases.append((name, budget))

    noise = np.random.default_rng(0).integers(0, 256, (37, 53, 3), dtype=np.uint8)
    add("noise.png", Image.fromarray(noise))
    cases.append(("noise.png", 1024))
    add("dot.png", drawing(1, 1))
    add("ties.png", drawing(400, 432))
    add("large.png", drawing(1501, 997), 200_000)
    add("wide.png", drawing(1400, 7))
    add("tall.png", drawing(41, 6000), 220_000)
    add("grey.png", drawing(50, 40).convert("L"))
    add("grey-alpha.png", drawing(50, 40, 2))
    add("bilevel.png", drawing(50, 40).convert("1"))
    add("palette.png", drawing(50, 40).quantize(16), transparency=bytes(range(0, 256, 16)))
    value, alpha = np.indices((256, 256), dtype=np.uint8)
    add("every-alpha.png", Image.fromarray(np.dstack([value, 255 - value, value, alpha])))
    add("deep.png", Image.fromarray(scene(50, 40, 2).copy().view(np.uint16)[..., 0]))
    for orientation in range(2, 9):
        add(f"turned-{orientation}.png", drawing(50, 30), exif=turned(orientation))
    frames = {"save_all": True, "append_images": [ImageOps.flip(drawing(50, 40))]}
    add("animated.gif", drawing(50, 40), BUDGET, **frames)
    add("clear.gif", drawing(50, 40).quantize(16), transparency=3)
    add("lossless.webp", drawing(50, 40, 4), lossless=True, exif=turned(8))
    add("lossy.webp", photo(4), PLAIN_BUDGET)
    add("full.jpg", photo(), PLAIN_BUDGET, subsampling=0)
    add("turned.jpg", photo(), PLAIN_BUDGET, exif=turned(6))
    add("grey.jpg", photo().convert("L"), PLAIN_BUDGET)
    add("progressive-cmyk.jpg", photo().convert("CMYK"), PLAIN_BUDGET, progressive=True)
    Image.new("1", (9000, 9000)).save(OUT / "enormous.png")
    return cases


def load(name: str) -> Image.Image:
    image = ImageOps.exif_transpose(Image.open(OUT / name))
    # Pillow would clip 16-bit grey at 255. Of 16-bit colour it keeps the high byte, as here.
    return Image.fromarray((np.array(image) >> 8).astype(np.uint8)) if image.mode == "I;16" else image


def image_processor(budget: int) -> Qwen2VLImageProcessorPil:
    size = {"shortest_edge": min(MIN_PIXELS, budget), "longest_edge": budget}
    return Qwen2VLImageProcessorPil(size=size, patch_size=16, do_rescale=False, do_normalize=False)


def expected(name: str, budget: int) -> Json:
    output = image_processor(budget)(load(name), return_tensors="np")
    _, rows, columns = output["image_grid_thw"][0].tolist()
    # [block row, block column, patch row, patch column, channel, time, y, x]
    patches = output["pixel_values"].reshape(rows // 2, columns // 2, 2, 2, 3, 2, 16, 16)
    rgb = patches[:, :, :, :, :, 0].transpose(0, 2, 5, 1, 3, 6, 4).reshape(16 * rows, 16 * columns, 3)
    rgb = rgb.astype(np.uint8)
    case: Json = {"name": name, "max_pixels": budget, "width": 16 * columns, "height": 16 * rows}
    if name.endswith(".jpg"):
        Image.fromarray(rgb).save(OUT / f"{name}.png", optimize=True)
        return case
    return case | {"sha256": hashlib.sha256(rgb.tobytes()).hexdigest()}


def turn(role: str, *parts: str, **more: object) -> Json:
    content = [{"image": part} if (OUT / part).is_file() else {"text": part} for part in parts]
    return {"role": role, "content": content, **more}


def call(key: str) -> Json:
    return {"id": key, "type": "function", "function": {"name": "look", "arguments": {}}}


def prompts() -> list[Json]:
    two = [turn("system", "Be brief."), turn("user", " Is\n", "noise.png", " like ", "ties.png", "?\n")]
    again = [*two, turn("assistant", "No."), turn("user", "dot.png", "noise.png")]
    loop = [
        turn("user", "Look."),
        turn("assistant", tool_calls=[call("a"), call("b")]),
        turn("tool", "turned.jpg", tool_call_id="a"),
        turn("tool", "Here: ", "wide.png", "\n", tool_call_id="b"),
    ]
    cases: list[tuple[list[Json], Json]] = [(two, {}), (again, {"add_vision_id": True}), (loop, {})]
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(CHAT / "qwen/tokenizer.json"))
    processor = Qwen3VLProcessor(image_processor(BUDGET), tokenizer, Qwen3VLVideoProcessor())
    templates = json.loads((CHAT / "templates.json").read_text())["templates"]
    outcomes = []
    for messages, variables in cases:
        images = [load(part["image"]) for turn in messages for part in turn["content"] if "image" in part]
        tokens = {}
        for name in ["qwen3_5_think", "qwen3_5_nothink", "qwen3_6", "qwen3_8"]:
            options = {"chat_template": templates[name]["source"], "add_generation_prompt": True}
            text = tokenizer.apply_chat_template(messages, tokenize=False, **options, **variables)
            output = processor(text=[text], images=images)
            tokens[name] = [int(token) for token in output["input_ids"][0]]
        grids = [[int(rows) // 2, int(columns) // 2] for _, rows, columns in output["image_grid_thw"]]
        outcomes.append({"messages": messages, "variables": variables, "tokens": tokens, "grids": grids})
    return outcomes


def write_lines(path: Path, cases: list[Json]) -> None:
    lines = (json.dumps(case, separators=(",", ":")) for case in cases)
    path.write_text("[\n" + ",\n".join(lines) + "\n]\n")


def main() -> None:
    OUT.mkdir(parents=True, exist_ok=True)
    write_lines(OUT / "images.json", [expected(*case) for case in write_images()])
    write_lines(CHAT / "images.json", prompts())


if __name__ == "__main__":
    main()
