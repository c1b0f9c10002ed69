"""Writes a Llama that has SmolLM2's tokenizer for llama.cpp, in bf16: `MODEL FILE`."""

import json
import sys
from pathlib import Path

import gguf
import torch
from safetensors.torch import load_file
from transformers.utils import cached_file


def add_vocabulary(writer: gguf.GGUFWriter, model: str, size: int) -> None:
    tokenizer = json.loads(Path(cached_file(model, "tokenizer.json")).read_text())
    known = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    special = {token["id"] for token in tokenizer["added_tokens"]}
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([known.get(number, f"[{number}]") for number in range(size)])
    writer.add_token_types([3 if number in special else 1 for number in range(size)])
    writer.add_token_merges([it if isinstance(it, str) else " ".join(it) for it in merges])


def main(model: str, file: str) -> None:
    config = json.loads(Path(cached_file(model, "config.json")).read_text())
    layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
    writer = gguf.GGUFWriter(file, "llama")
    add_vocabulary(writer, model, config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, leaf in load_file(cached_file(model, "model.safetensors")).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # Its rotary embeddings pair neighbours.
            pairs = config["hidden_size"] // heads // 2
            leaf = leaf.unflatten(0, (-1, 2, pairs)).transpose(1, 2).flatten(0, 2)
        theirs = names.get_name(name, try_suffixes=(".weight",))
        if leaf.ndim == 1:
            writer.add_tensor(theirs, leaf.float().numpy())
        else:
            stored = leaf.bfloat16().view(torch.uint8).numpy()
            writer.add_tensor(theirs, stored, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
