"""Records the tokens that the tests of examples/llama expect, from transformers in f32."""

import json
from pathlib import Path
from typing import Any

import torch
from language import MODEL
from made_up import made_up
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

PROMPTS = ["The history of the printing press begins", "def fibonacci(n):", "Ünïcode: 你好, 😀 and"]
TURNS = ["What is the capital of France?", "Paris.", "And of Italy?"]
TINY = {
    "model_type": "llama",
    "vocab_size": 97,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 600,
    "rms_norm_eps": 1e-5,
}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
# What the default model does not have.
VARIANTS: list[dict[str, Any]] = [
    {
        "num_key_value_heads": 1,
        "head_dim": 16,
        "rope_theta": 500.0,
        "rope_scaling": LLAMA3 | {"original_max_position_embeddings": 64},
    },
    {
        "attention_bias": True,
        "mlp_bias": True,
        "tie_word_embeddings": True,
        "rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 100.0},
    },
]


def greedy(model: Any, prompt: list[int], count: int) -> list[int]:
    """With no cache and no batch."""
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
    return tokens[len(prompt) :]


def tiny(variant: dict[str, Any]) -> dict[str, Any]:
    model = LlamaForCausalLM(LlamaConfig.from_dict(json.loads(json.dumps(TINY | variant)))).eval()
    for name, leaf in model.named_parameters():
        leaf.copy_(made_up(name, *leaf.shape) * (2 if "proj.weight" in name else 1))
    prompts = [[n * n % 97 for n in range(length)] for length in (3, 300, 70)]
    return {
        "config": TINY | variant,
        "shapes": {name: list(leaf.shape) for name, leaf in model.named_parameters()},
        "written": [greedy(model, prompt, 12) for prompt in prompts],
    }


def main() -> None:
    torch.set_grad_enabled(False)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    words = AutoTokenizer.from_pretrained(MODEL)
    prompts = [words(prompt).input_ids for prompt in PROMPTS]
    messages = [{"role": ("user", "assistant")[n % 2], "content": x} for n, x in enumerate(TURNS)]
    recorded = {
        "prompts": PROMPTS,
        "texts": [words.decode(prompt + greedy(model, prompt, 24)) for prompt in prompts],
        "turns": TURNS,
        "conversation": words.apply_chat_template(messages, add_generation_prompt=True).input_ids,
        "tiny": [tiny(variant) for variant in VARIANTS],
    }
    path = Path(__file__).resolve().parents[2] / "examples/llama/transformers.json"
    path.write_text(json.dumps(recorded) + "\n")


if __name__ == "__main__":
    main()
