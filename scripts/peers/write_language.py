"""Records what tests/language expects, from transformers and sentence-transformers in f32.

The tiny models have made-up weights, in the files that transformers would save.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from made_up import made_up
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from tiny_language import DECODERS, ENCODERS, VOCABULARY, Config
from torch import Tensor
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

FOLDER = Path(__file__).resolve().parents[2] / "tests/language"
PROMPTS = ["The history of the printing press begins", "def fibonacci(n):", "Ünïcode: 你好, 😀 and"]
TURNS = ["What is the capital of France?", "And of Italy?"]
SENTENCES = [*PROMPTS, "", "A cat sleeps. " * 200]
NEW_TOKENS = 12


def tokens(length: int) -> list[int]:
    return [(n * n + length) % VOCABULARY for n in range(length)]


def sample(values: Tensor, step: int) -> list[float]:
    return [round(it, 5) for it in values.flatten()[::step].tolist()]


def generated(model: Any, prompt: list[int], count: int, **settings: object) -> list[int]:
    """With no cache and no batch."""
    row = model.generate(
        torch.tensor([prompt]),
        attention_mask=torch.ones(1, len(prompt)),
        max_new_tokens=count,
        do_sample=False,
        use_cache=False,
        **settings,
    )
    return list(row[0, len(prompt) :].tolist())


def tiny(config: Config, kind: Any) -> tuple[Any, dict[str, list[int]]]:
    """A model, and the shapes of the tensors in its file."""
    with tempfile.TemporaryDirectory() as name:
        settings, weights = Path(name, "config.json"), Path(name, "model.safetensors")
        settings.write_text(json.dumps(config))
        kind.from_config(AutoConfig.from_pretrained(name)).save_pretrained(name)
        settings.write_text(json.dumps(config))
        shapes = {key: list(it.shape) for key, it in load_file(weights).items()}
        tensors = {key: made_up(key, *shape).float() for key, shape in shapes.items()}
        # Larger matrices make attention and routing choose more sharply.
        tensors = {key: it * it.ndim for key, it in tensors.items()}
        save_file(tensors, weights, {"format": "pt"})
        model = kind.from_pretrained(name, attn_implementation="eager", dtype=torch.float32)
        return model.eval(), shapes


def decoder(config: Config) -> Config:
    model, shapes = tiny(config, AutoModelForCausalLM)
    model.generation_config.eos_token_id = None
    row = torch.tensor([tokens(40)])
    result = model(row, labels=row)
    return {
        "config": config,
        "shapes": shapes,
        "logits": sample(result.logits, 71),
        "loss": result.loss.item(),
        "generated": {n: generated(model, tokens(n), NEW_TOKENS) for n in (3, 40, 300, 505)},
        "penalized": generated(model, tokens(40), NEW_TOKENS, repetition_penalty=1.5),
    }


def encoder(config: Config) -> Config:
    model, shapes = tiny(config, transformers.AutoModelForMaskedLM)
    rows = torch.tensor([tokens(20), [*tokens(13), *[1] * 7]])
    mask = torch.arange(20) < torch.tensor([[20], [13]])
    types = (torch.arange(20) >= 9).long().expand(2, 20)
    pairs = {"token_type_ids": types} if config["model_type"] == "bert" else {}
    features = model.base_model(rows, attention_mask=mask, **pairs).last_hidden_state
    long = model.base_model(torch.tensor([tokens(150)])).last_hidden_state
    return {
        "config": config,
        "shapes": shapes,
        "features": sample(features * mask[..., None], 23),
        "long": sample(long, 97),
    }


def pretrained_decoder(name: str) -> Config:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    words = AutoTokenizer.from_pretrained(name)
    prompts = [words(prompt).input_ids for prompt in PROMPTS]
    rows = [generated(model, prompt, 24) for prompt in prompts]
    messages = []
    for turn in TURNS if words.chat_template else []:
        messages.append({"role": "user", "content": turn})
        prompt = words.apply_chat_template(messages, add_generation_prompt=True).input_ids
        answer = words.decode(generated(model, prompt, 24), skip_special_tokens=True)
        messages.append({"role": "assistant", "content": answer})
    return {
        "logits": sample(model(torch.tensor(prompts[:1])).logits, 9973),
        "texts": words.batch_decode(rows, skip_special_tokens=True),
        "messages": [it["content"] for it in messages],
    }


def pretrained_encoder(name: str) -> list[float]:
    model = AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    pair = AutoTokenizer.from_pretrained(name)(*TURNS, return_tensors="pt")
    return sample(model(**pair).last_hidden_state, 331)


def embeddings(name: str) -> list[float]:
    return sample(SentenceTransformer(name).encode(SENTENCES, convert_to_tensor=True), 53)


def main() -> None:
    torch.set_grad_enabled(False)
    made_up_models = {
        "decoders": {name: decoder(config) for name, config in DECODERS.items()},
        "encoders": {name: encoder(config) for name, config in ENCODERS.items()},
    }
    (FOLDER / "tiny.json").write_text(json.dumps(made_up_models) + "\n")

    decoders = ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"]
    encoders = [
        "distilbert/distilbert-base-uncased",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "google-bert/bert-base-uncased",
    ]
    embedders = [
        "intfloat/e5-small-v2",
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ]
    pretrained = {
        "prompts": PROMPTS,
        "turns": TURNS,
        "decoders": {name: pretrained_decoder(name) for name in decoders},
        "encoders": {name: pretrained_encoder(name) for name in encoders},
        "embedders": {name: embeddings(name) for name in embedders},
    }
    (FOLDER / "pretrained.json").write_text(json.dumps(pretrained) + "\n")


if __name__ == "__main__":
    main()
