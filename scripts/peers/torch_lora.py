"""examples/lora in PEFT: `MODEL DTYPE TEXT ADAPTERS STEPS ACCUMULATE BATCH LENGTH`.

ADAPTERS is the file that the example writes with `--steps 0`.
"""

import sys
import time
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from torch.nn import functional
from torch_generate import DTYPES
from transformers import AutoModelForCausalLM, AutoTokenizer

RANK, RATE, DECAY = 8, 1e-3, 0.01
NAMES = {"query": "q_proj", "value": "v_proj", "down": "lora_A", "up": "lora_B"}


def main(name: str, dtype: str, text: str, adapters: str, *sizes: str) -> None:
    steps, parts, batch, length = map(int, sizes)
    tokens = AutoTokenizer.from_pretrained(name)(Path(text).read_text(), add_special_tokens=False)
    tokens = torch.tensor(tokens.input_ids)
    base = AutoModelForCausalLM.from_pretrained(name, dtype=DTYPES[dtype])
    config = LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=["q_proj", "v_proj"])
    model = get_peft_model(base, config)
    for path, leaf in load_file(adapters).items():
        theirs = ".".join(NAMES.get(part, part) for part in path.split(".") if part != "lora")
        base.get_parameter(f"model.{theirs}.default.weight").data.copy_(leaf.T)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, RATE, weight_decay=DECAY, fused=True)

    for step in range(steps):
        began, total = time.perf_counter(), 0.0
        for part in range(step * parts, (step + 1) * parts):
            shares = [n * 0.618033988749895 % 1 for n in range(part * batch, (part + 1) * batch)]
            starts = [int(share * (len(tokens) - length)) for share in shares]
            rows = torch.stack([tokens[start : start + length + 1] for start in starts])
            logits = model(rows[:, :-1], use_cache=False).logits.float()
            loss = functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten()) / parts
            del logits
            loss.backward()
            total += loss.item()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step + 1}: loss {total:.5f}, {time.perf_counter() - began:.3f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
