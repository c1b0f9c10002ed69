#!/usr/bin/env python3
"""Records 20 steps of AdamW in PyTorch, beside both exporters' files of the model.

With no flags the model is tiny, and the record is the tests' fixture. With --bert it is BERT-base
with a classifier, for the test that reads TRAXEL_FINE_TUNING.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from command import ROOT, Arrays
from models import Inputs, named, pretrained, text

STEPS = 20


class Classifier(torch.nn.Module):  # type: ignore[misc]
    """A transformer block. Its positions are a buffer, which must not be trained."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(30, 8)
        self.register_buffer("positions", torch.randn(16, 8))
        self.heads = torch.nn.Linear(8, 24, bias=False)
        self.norm = torch.nn.LayerNorm(8)
        self.mix = torch.nn.Linear(8, 8)
        self.head = torch.nn.Linear(8, 2)
        # The older exporter would merge two vectors that are equal.
        for vector in self.norm.parameters():
            torch.nn.init.normal_(vector)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        x = self.embedding(input_ids) + self.positions
        q, k, v = self.heads(x).reshape(x.shape[0], -1, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind()
        mask = attention_mask[:, None, None, :].bool()
        seen = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)
        x = self.norm(x + seen.transpose(1, 2).flatten(2))
        return self.head(torch.nn.functional.gelu(self.mix(x)).mean(1))


def exported(model: torch.nn.Module, inputs: Inputs, dynamo: bool, folds: bool) -> Arrays:
    import onnx

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        names = {"input_names": list(inputs), "output_names": ["logits"]}
        folding = {"optimize" if dynamo else "do_constant_folding": folds}
        torch.onnx.export(model, tuple(inputs.values()), path, dynamo=dynamo, **folding, **names)
        proto = onnx.load(path)
    # A node's notes hold the paths of the machine that exported it.
    for node in proto.graph.node:
        node.ClearField("metadata_props")
        node.ClearField("doc_string")
    name = "dynamo" if dynamo else "script"
    return {f"{name}:model": np.frombuffer(proto.SerializeToString(), np.uint8)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bert", type=Path, metavar="OUT.npz")
    args = parser.parse_args()

    torch.manual_seed(0)
    inputs = text(4, 16)
    inputs["input_ids"] %= 30
    labels = torch.tensor([0, 1, 1, 0])
    model = Classifier()
    rate = 1e-2
    if args.bert:
        # PyTorch never trains the embedding of token 0, the padding, and ONNX cannot say so.
        inputs["input_ids"] += 1
        bert = pretrained("BertForSequenceClassification", "google-bert/bert-base-uncased")
        model = named(bert, inputs, "logits").module
        rate = 2e-6
    model.eval()

    # Folding would give each of BERT's positions its own copy of the token type's embedding.
    folds = not args.bert
    arrays = exported(model, inputs, True, folds) | exported(model, inputs, False, folds)
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=0.1)
    losses = []
    for _ in range(STEPS):
        logits = model(*inputs.values())
        loss = torch.nn.functional.cross_entropy(logits[0] if args.bert else logits, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(losses)

    arrays |= {f"in:{name}": x.numpy() for name, x in inputs.items()}
    arrays |= {"labels": labels.numpy(), "rate": np.array(rate), "losses": np.array(losses)}
    path = args.bert or ROOT / "tests/train/fixtures/fine_tuning.npz"
    (np.savez if args.bert else np.savez_compressed)(path, allow_pickle=False, **arrays)


if __name__ == "__main__":
    main()
