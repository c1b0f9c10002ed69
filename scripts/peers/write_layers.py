"""Records what tests/train/building.rs expects of layers, from PyTorch and transformers."""

import json
from pathlib import Path

import torch
import transformers
from made_up import made_up
from torch import Tensor, nn
from torch.nn import functional
from transformers.models.gptj import modeling_gptj as gptj
from transformers.models.llama import modeling_llama as llama

HEADS, KEY_HEADS, FEATURES, POSITIONS = 4, 2, 16, 40


def dense(name: str, x: Tensor, outputs: int) -> Tensor:
    return x @ made_up(f"{name}.weight", x.shape[-1], outputs) + made_up(f"{name}.bias", outputs)


def attention(x: Tensor, context: Tensor, mask: Tensor | None, turns: bool) -> Tensor:
    def heads(name: str, x: Tensor, count: int) -> Tensor:
        return dense(name, x, FEATURES // HEADS * count).unflatten(-1, (count, -1)).transpose(1, 2)

    q, k = heads("query", x, HEADS), heads("key", context, KEY_HEADS)
    if turns:
        config = transformers.LlamaConfig(hidden_size=FEATURES, num_attention_heads=HEADS)
        angles = llama.LlamaRotaryEmbedding(config)(x, torch.arange(x.shape[1])[None])
        q, k = llama.apply_rotary_pos_emb(q, k, *angles)
    v = heads("value", context, KEY_HEADS)
    y = functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
    return dense("output", y.transpose(1, 2).flatten(2), FEATURES)


def attentions() -> dict[str, Tensor]:
    """Each result and its gradient, of which only the last features are kept."""
    x = (made_up("x", 2, POSITIONS, FEATURES) * 12).requires_grad_()
    back = torch.arange(POSITIONS)[:, None] - torch.arange(POSITIONS)
    context, real = (
        made_up("context", 2, 9, FEATURES) * 6,
        torch.tensor([9, 5])[:, None, None, None],
    )
    results = {
        "grouped": attention(x, x, None, False),
        "rotary causal": attention(x, x, back >= 0, True),
        "window causal": attention(x, x, (back >= 0) & (back < 5), True),
        "window": attention(x, x, back.abs() < 5, True),
        "cross": attention(x, context, torch.arange(9) < real, False),
        "cross, few": attention(x[:, :3], context, torch.arange(9) < real, False),
    }
    return {
        name: torch.cat([y, *torch.autograd.grad(y.sin().sum(), x)], 1)[..., -1]
        for name, y in results.items()
    }


def others() -> dict[str, Tensor]:
    x, scale, shift = made_up("x", 2, 3, 2, 8) * 4, made_up("weight", 8), made_up("bias", 8)
    images = x.permute(0, 3, 1, 2)
    lstm = nn.LSTMCell(8, 4).double()
    for side, name, size in (("ih", "input", 8), ("hh", "hidden", 4)):
        getattr(lstm, f"weight_{side}").data = made_up(f"{name}.weight", size, 16).T
        getattr(lstm, f"bias_{side}").data = made_up(f"{name}.bias", 16)
    kernel = made_up("weight", 4, 4, 8, 2).permute(2, 3, 0, 1)

    def enlarged(padding: int) -> Tensor:
        y = functional.conv_transpose2d(images, kernel, made_up("bias", 2), 2, padding)
        return y.permute(0, 2, 3, 1)

    sin, cos = gptj.create_sinusoidal_positions(3, 4)[None].chunk(2, -1)
    down, up = made_up("lora.down", 8, 2), made_up("lora.up", 2, 3)
    logits, labels = made_up("logits", 6, 5) * 5, torch.tensor([0, 4, -100, 2, 2, -100])
    options = {"weight": made_up("weight", 5), "label_smoothing": 0.2}
    return {
        "rms_norm": functional.rms_norm(x, [8], scale, 0.1),
        "group_norm": functional.group_norm(images, 2, scale, shift).permute(0, 2, 3, 1),
        "lstm": torch.cat(lstm(x[0, 1], lstm(x[0, 0]))),
        "conv_transpose": enlarged(1),
        "conv_transpose, whole": enlarged(0),
        "interleaved": torch.cat([gptj.apply_rotary_pos_emb(x[..., :4], sin, cos), x[..., 4:]], -1),
        "lora": x @ made_up("weight", 8, 3) + made_up("bias", 3) + x @ down @ up * 3,
        "ignored": functional.cross_entropy(logits, labels),
        "weighted": functional.cross_entropy(logits, labels, options["weight"]),
        "smoothed": functional.cross_entropy(logits, labels, **options),
        "smoothed, each": functional.cross_entropy(logits, labels, **options, reduction="none"),
    }


def chances() -> dict[str, Tensor]:
    """The probability of each token."""
    logits = made_up("logits", 1, 12) * 1.5
    warm, top_k, top_p = (
        getattr(transformers, f"{name}LogitsWarper") for name in ("Temperature", "TopK", "TopP")
    )
    rules = {
        "temperature": [warm(0.5)],
        "top_k": [top_k(3)],
        "top_p": [top_p(0.6)],
        "all three": [warm(2.0), top_k(6), top_p(0.7)],
    }
    return {
        name: transformers.LogitsProcessorList(each)(None, logits).softmax(-1)
        for name, each in rules.items()
    }


def main() -> None:
    lines = [
        f"{json.dumps(name)}: [{', '.join(f'{x:.7g}' for x in values.flatten().tolist())}]"
        for name, values in (attentions() | others() | chances()).items()
    ]
    path = Path(__file__).resolve().parents[2] / "tests/train/fixtures/layers.json"
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
