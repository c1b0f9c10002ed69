#!/usr/bin/env python3
"""Exports the models of models.py with both of PyTorch's ONNX exporters, for compare_models.py.

Each export is a folder NAME-EXPORTER, with model.onnx and inputs.npz.
"""

import argparse
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from models import HELD_OUT, MODELS, Case

EXPORTERS = ["script", "dynamo"]
DOWNLOADED = "minilm"


def export(case: Case, exporter: str, folder: Path) -> None:
    options: dict[str, object] = {"dynamic_axes": case.symbolic, "opset_version": 17}
    if exporter == "dynamo":
        axes = [case.symbolic.get(name, {}) for name in case.inputs]
        shapes = tuple(dict.fromkeys(each, torch.export.Dim.AUTO) for each in axes)
        takes_any_number = hasattr(case.module, "names")
        options = {"dynamic_shapes": (shapes,) if takes_any_number else shapes}
    torch.onnx.export(
        case.module.eval(),
        tuple(case.inputs.values()),
        folder / "model.onnx",
        input_names=list(case.inputs),
        dynamo=exporter == "dynamo",
        verbose=False,
        **options,
    )
    np.savez(folder / "inputs.npz", **{name: x.numpy() for name, x in case.inputs.items()})


def download(folder: Path) -> None:
    """A file as its publisher exported it."""
    from huggingface_hub import hf_hub_download
    from models import text

    folder.mkdir(parents=True, exist_ok=True)
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    shutil.copy(path, folder / "model.onnx")
    inputs = {name: x.numpy() for name, x in text(8).items()}
    np.savez(folder / "inputs.npz", **inputs, token_type_ids=inputs["input_ids"] * 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[DOWNLOADED, *MODELS, *HELD_OUT])
    parser.add_argument("--exporters", nargs="+", choices=EXPORTERS, default=EXPORTERS)
    args = parser.parse_args()

    for name in args.names:
        torch.manual_seed(0)
        if name == DOWNLOADED:
            download(args.folder / f"{name}-hub")
            continue
        case = (MODELS | HELD_OUT)[name]()
        for exporter in args.exporters:
            folder = args.folder / f"{name}-{exporter}"
            folder.mkdir(parents=True, exist_ok=True)
            try:
                export(case, exporter, folder)
            except torch.onnx.OnnxExporterError as error:
                shutil.rmtree(folder)
                print(f"PyTorch cannot export {folder.name}: {error}"[:400], file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
