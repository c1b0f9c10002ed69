"""`traxel generate` in transformers: `MODEL DTYPE TOKENS`. It continues each line of stdin."""

import sys
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}


def main(name: str, dtype: str, count: str) -> None:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=DTYPES[dtype]).eval()
    words = AutoTokenizer.from_pretrained(name)
    for line in sys.stdin:
        prompt = words(line.rstrip("\n"), return_tensors="pt").input_ids
        tokens, cache, text, times = prompt, None, prompt[0].tolist(), [time.perf_counter()]
        # This is faster than `generate`.
        with torch.inference_mode():
            for _ in range(int(count)):
                result = model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
                tokens, cache = result.logits.argmax(-1), result.past_key_values
                text.append(int(tokens))
                times.append(time.perf_counter())
        seconds, rate = times[1] - times[0], (len(times) - 3) / (times[-1] - times[2])
        print(words.decode(text, skip_special_tokens=True), flush=True)
        read = f"{prompt.numel()} tokens read in {seconds:.3f} s"
        print(f"[{read}, then {count} written at {rate:.1f} a second]", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
