"""Writes the GGUF files of tests/language, and records what transformers makes of them.

blocks.gguf has random blocks of each type, beside the floats that the `gguf` package reads in them.
The others are tiny models.
"""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from made_up import made_up
from numpy.typing import NDArray
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

FOLDER = Path(__file__).resolve().parents[2] / "tests/language/gguf"
Kind = gguf.GGMLQuantizationType
# Where each type's block has its f16s.
HALVES = {
    "Q4_0": [0],
    "Q4_1": [0, 2],
    "Q5_0": [0],
    "Q5_1": [0, 2],
    "Q8_0": [0],
    "Q2_K": [80, 82],
    "Q3_K": [108],
    "Q4_K": [0, 2],
    "Q5_K": [0, 2],
    "Q6_K": [208],
}
WIDTH, HEADS, KEY_HEADS, HEAD = 32, 4, 2, 8
TEXT = "the cat  sat 12 é"
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 100.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}


def finish(writer: Any) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_blocks() -> None:
    random = np.random.default_rng(0)
    writer = gguf.GGUFWriter(FOLDER / "blocks.gguf", "none")
    for name, places in HALVES.items():
        weights, size = gguf.GGML_QUANT_SIZES[Kind[name]]
        blocks = random.integers(0, 256, (4, size), np.uint8)
        for place in places:
            blocks[:, place : place + 2] = random.uniform(-1, 1, (4, 1)).astype("f2").view("u1")
        rows = blocks.reshape(2, -1)
        writer.add_tensor(name, rows, raw_dtype=Kind[name])
        writer.add_tensor(
            f"{name} floats", gguf.dequantize(rows, Kind[name]).reshape(2, 2 * weights)
        )
    finish(writer)


def add_pieces(writer: Any) -> int:
    """SentencePiece's kind of vocabulary. Gives its size."""
    pieces = ["at", "▁t", "▁c", "▁cat", "he", "▁the", "▁s", "ca", *"▁thecas12"]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * 259 + [-float(rank) for rank in range(len(pieces))])
    writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * len(pieces))
    writer.add_unk_token_id(0)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    return len(tokens)


def add_bytes(writer: Any) -> int:
    """A byte-level vocabulary. Gives its size."""
    merges = ["a t", "Ġ c", "Ġc at", "h e", "1 2", "Ã ©"]
    letters = [*range(33, 127), *range(161, 173), *range(174, 324)]
    tokens = [*map(chr, letters), *(it.replace(" ", "") for it in merges), "<|endoftext|>"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(tokens)
    writer.add_token_merges(merges)
    writer.add_token_types([1] * (len(tokens) - 1) + [3])
    writer.add_eos_token_id(len(tokens) - 1)
    writer.add_chat_template("{{ messages[0].content }}{{ eos_token }}")
    return len(tokens)


def stretches() -> NDArray[np.float32]:
    """What Llama 3's rule divides each frequency by."""
    turns = 32 * 100.0 ** -np.linspace(0, 1, HEAD // 2, endpoint=False) / (2 * np.pi)
    kept = np.clip((turns - 1) / 3, 0, 1)
    return np.asarray(1 / (kept + (1 - kept) / 8), np.float32)


def write_model(family: str) -> None:
    writer = gguf.GGUFWriter(FOLDER / f"{family}.gguf", family)
    words = add_pieces(writer) if family == "llama" else add_bytes(writer)
    writer.add_context_length(100)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KEY_HEADS)
    writer.add_key_length(HEAD)
    writer.add_layer_norm_rms_eps(1e-3)
    writer.add_rope_freq_base(100.0)

    keys = KEY_HEADS * HEAD
    matrices = {
        "token_embd": (words, Kind.Q4_0),
        "blk.0.attn_q": (WIDTH, Kind.Q8_0),
        "blk.0.attn_k": (keys, Kind.F16),
        "blk.0.attn_v": (keys, Kind.Q4_1),
        "blk.0.attn_output": (WIDTH, Kind.Q5_0),
        "blk.0.ffn_gate": (WIDTH, Kind.Q4_0),
        "blk.0.ffn_up": (WIDTH, Kind.Q5_1),
        "blk.0.ffn_down": (WIDTH, Kind.BF16),
    }
    vectors = {f"{it}_norm.weight": WIDTH for it in ("output", "blk.0.attn", "blk.0.ffn")}
    if family == "llama":
        matrices["output"] = (words, Kind.Q4_0)
        writer.add_tensor("rope_freqs.weight", stretches())
    if family == "qwen2":
        sizes = {"q": WIDTH, "k": keys, "v": keys}
        vectors |= {f"blk.0.attn_{letter}.bias": size for letter, size in sizes.items()}
    if family == "qwen3":
        vectors |= {f"blk.0.attn_{letter}_norm.weight": HEAD for letter in "qk"}
    for name, (rows, kind) in matrices.items():
        values = 2 * made_up(name, WIDTH, rows).T.float().contiguous().numpy()
        writer.add_tensor(f"{name}.weight", gguf.quantize(values, kind), raw_dtype=kind)
    for name, size in vectors.items():
        writer.add_tensor(name, made_up(name, size).float().numpy())
    finish(writer)


def recorded(family: str) -> dict[str, object]:
    file = {"gguf_file": f"{family}.gguf"}
    config = AutoConfig.from_pretrained(FOLDER, **file)
    config.head_dim = HEAD
    if family == "llama":
        config.rope_parameters = LLAMA3
    model = AutoModelForCausalLM.from_pretrained(FOLDER, config=config, dtype=torch.float32, **file)
    logits = model(torch.tensor([[(n * n + 40) % 97 for n in range(40)]])).logits
    return {
        "logits": [round(it, 5) for it in logits.flatten()[::211].tolist()],
        "tokens": AutoTokenizer.from_pretrained(FOLDER, **file).encode(
            TEXT, add_special_tokens=False
        ),
    }


def main() -> None:
    torch.set_grad_enabled(False)
    FOLDER.mkdir(exist_ok=True)
    write_blocks()
    families = ["llama", "qwen2", "qwen3"]
    for family in families:
        write_model(family)
    cases = {"text": TEXT, "models": {family: recorded(family) for family in families}}
    (FOLDER / "transformers.json").write_text(json.dumps(cases) + "\n")


if __name__ == "__main__":
    main()
