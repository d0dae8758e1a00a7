"""Writes the vision fixture of riffle-model: a tiny seeded model with a tower, and transformers' results.

The folder is a Hugging Face checkpoint, and holds the same as `model.gguf` with `mmproj.gguf`.
`expected.gguf` has embeddings and logits for made-up pixels; `chat.json` has the log-probabilities after
two PNG files have gone through the processor.
Needs `pip install torch torchvision transformers safetensors gguf numpy pillow`.
"""

import json
import shutil
from typing import Any

import gguf
import model_fixtures
import numpy as np
import torch
import transformers
from model_fixtures import QWEN, Case, Weights, finish
from numpy.typing import NDArray
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

OUT = model_fixtures.OUT / "vision"
CONTROLS = [
    "<|im_start|>",
    "<|im_end|>",
    "<|vision_start|>",
    "<|image_pad|>",
    "<|vision_end|>",
    "<|video_pad|>",
]
START, PAD, END = 258, 259, 260
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
    "{% if part.type == 'text' %}{{ part.text }}{% else %}<|vision_start|><|image_pad|><|vision_end|>"
    "{% endif %}{% endfor %}{% endif %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
CASE = Case("qwen35", QWEN | {"intermediate_size": 32, "vocab_size": 262}, tied=True)
# As in the published towers, neither a head nor the FFN is a whole number of blocks.
TOWER = {
    "depth": 2,
    "hidden_size": 40,
    "num_heads": 2,
    "intermediate_size": 43,
    "patch_size": 16,
    "num_position_embeddings": 36,
    "out_hidden_size": 32,
}
# In tokens. The table is 3 by 3 of them, so it is shrunk, left as it is and stretched.
GRIDS = [(1, 2), (3, 3), (11, 9)]
# Height and width. The first is enlarged, and the second is shrunk to `MAX_PIXELS`.
PICTURES = [(70, 150), (420, 330)]
MAX_PIXELS = 98304


def build() -> Any:
    config = transformers.Qwen3_5Config(
        text_config=json.loads(json.dumps(CASE.text)) | {"tie_word_embeddings": True},
        vision_config=dict(TOWER),
        tie_word_embeddings=True,
        image_token_id=PAD,
        vision_start_token_id=START,
        vision_end_token_id=END,
    )
    model = transformers.Qwen3_5ForConditionalGeneration(config).eval()
    for name, parameter in model.named_parameters():
        if ".visual." not in name:
            values = model_fixtures.random_weight(name, parameter.shape, CASE)
        elif parameter.ndim == 1:
            values = 0.3 * torch.randn(parameter.shape) + float(name.endswith("weight"))
        else:
            values = torch.randn(parameter.shape) * (
                0.5 if "pos_embed" in name else parameter[0].numel() ** -0.5
            )
        parameter.copy_(values.bfloat16())
    return model


def write_projector(weights: Weights) -> None:
    writer = gguf.GGUFWriter(OUT / "mmproj.gguf", "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type("qwen3vl_merger")
    writer.add_vision_use_gelu(True)
    writer.add_vision_block_count(TOWER["depth"])
    writer.add_vision_embedding_length(TOWER["hidden_size"])
    writer.add_vision_feed_forward_length(TOWER["intermediate_size"])
    writer.add_vision_head_count(TOWER["num_heads"])
    writer.add_vision_projection_dim(TOWER["out_hidden_size"])
    writer.add_vision_patch_size(16)
    writer.add_vision_image_size(6 * 16)
    writer.add_vision_spatial_merge_size(2)
    writer.add_vision_attention_layernorm_eps(1e-6)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    writer.add_vision_is_deepstack_layers([False] * TOWER["depth"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, TOWER["depth"])
    merger = {"merger.norm": "v.post_ln", "merger.linear_fc1": "mm.0", "merger.linear_fc2": "mm.2"}
    for name, weight in weights.items():
        if not name.startswith("model.visual."):
            continue
        stem, ending = name.removeprefix("model.visual.").rsplit(".", 1)
        target = f"{merger.get(stem) or names.get_name('visual.' + stem)}.{ending}"
        frames = (
            {target: weight[:, :, 0], f"{target}.1": weight[:, :, 1]}
            if weight.ndim == 5
            else {target: weight}
        )
        for target, values in frames.items():
            kind = gguf.GGMLQuantizationType.BF16 if values.ndim > 1 else gguf.GGMLQuantizationType.F32
            writer.add_tensor(target, gguf.quantize(values.contiguous().numpy(), kind), raw_dtype=kind)
    finish(writer)


def write_processor() -> Any:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(CONTROLS)
    tokenizer.save(str(OUT / "tokenizer.json"), pretty=False)
    (OUT / "chat_template.jinja").write_text(TEMPLATE)
    pixels = transformers.Qwen2VLImageProcessorPil(
        patch_size=16,
        size={"shortest_edge": 65536, "longest_edge": MAX_PIXELS},
        image_mean=[0.5] * 3,
        image_std=[0.5] * 3,
    )
    return transformers.Qwen3VLProcessor(
        image_processor=pixels,
        tokenizer=transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer),
        video_processor=transformers.Qwen3VLVideoProcessor(),
        chat_template=TEMPLATE,
    )


def made_up(height: int, width: int) -> NDArray[np.uint8]:
    """The tests make the same bytes."""
    index = np.arange(height * width * 3)
    return (index * index // 7 % 251).astype(np.uint8).reshape(height, width, 3)


def write_expected(model: Any, processor: Any) -> None:
    images = [Image.fromarray(made_up(32 * rows, 32 * columns)) for rows, columns in GRIDS]
    inputs = processor.image_processor(images, do_resize=False, return_tensors="pt")
    tokens = []
    for rows, columns in GRIDS:
        tokens += [*torch.randint(256, (5,)).tolist(), START, *[PAD] * (rows * columns), END]
    ids = torch.tensor([tokens + torch.randint(256, (12,)).tolist()])
    embeddings = model.model.visual(inputs["pixel_values"], grid_thw=inputs["image_grid_thw"]).pooler_output
    logits = model(input_ids=ids, mm_token_type_ids=(ids == PAD).int(), **inputs).logits

    writer = gguf.GGUFWriter(OUT / "expected.gguf", "expected")
    writer.add_string("transformers", transformers.__version__)
    writer.add_array("tokens", ids[0].tolist())
    writer.add_array("grids", [side for grid in GRIDS for side in grid])
    writer.add_tensor("embeddings", embeddings.numpy())
    writer.add_tensor("logits", logits[0, -1:].numpy())
    finish(writer)


def write_chat(model: Any, processor: Any) -> None:
    content: list[dict[str, Any]] = [{"type": "text", "text": "Compare"}]
    for index, size in enumerate(PICTURES):
        y, x = np.indices(size)
        picture = Image.fromarray(
            np.stack([x // 9 * 40, y // 7 * 30, (x + y) // 20 * 90], -1).astype(np.uint8)
        )
        picture.save(OUT / f"{index}.png", optimize=True)
        content += [{"type": "image", "image": picture}, {"type": "text", "text": " and"}]
    messages = [{"role": "user", "content": content}]
    inputs = processor.apply_chat_template(messages, tokenize=True, return_dict=True, return_tensors="pt")
    logprobs = model(**inputs).logits[0, -1].log_softmax(-1).topk(20).values
    chat = {
        "max_pixels": MAX_PIXELS,
        "prompt_tokens": inputs["input_ids"].shape[1],
        "logprobs": logprobs.tolist(),
    }
    (OUT / "chat.json").write_text(json.dumps(chat) + "\n")


def main() -> None:
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    model, processor = build(), write_processor()
    weights = model_fixtures.checkpoint_weights(model, CASE)
    model_fixtures.write_folder(OUT, model, weights, CASE)
    model_fixtures.write_gguf(OUT / "model.gguf", model, weights, CASE)
    write_projector(weights)
    write_expected(model, processor)
    write_chat(model, processor)


if __name__ == "__main__":
    main()
