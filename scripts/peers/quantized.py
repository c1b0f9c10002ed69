#!/usr/bin/env python3
"""Compares quantised weights with llama.cpp's: speed, peak memory and perplexity.

Run it with a Python that has PyTorch, transformers and gguf. Each row has traxel's own rounding, or
traxel on llama.cpp's file, beside llama.cpp on that file.
"""

import argparse
import json
import os
import re
import statistics
import sys
from pathlib import Path

from language import LONG, MODEL, NEW_TOKENS, SHORT, run
from sides import HERE, cargo_build

# Each of traxel's roundings, and llama.cpp's with the same bits.
BITS = {"int8": "Q8_0", "int4": "Q4_0"}
# Tokens a second in decoding, the same in reading 512, and the peak in MiB.
Figures = tuple[float, float, float]


def made_up(folder: Path) -> str:
    if not (folder / "tokenizer.json").exists():
        # In a process of its own, since a child starts with its parent's peak of memory.
        run([sys.executable, str(HERE / "write_billion.py"), MODEL, str(folder)])
    return str(folder)


def gguf_files(model: str, folder: Path, tools: Path, kinds: list[str]) -> dict[str, str]:
    files = {kind: folder / f"{Path(model).name}-{kind}.gguf" for kind in ["BF16", *kinds]}
    for kind, file in files.items():
        if file.exists():
            continue
        if kind == "BF16":
            run([sys.executable, str(HERE / "write_gguf.py"), model, str(file)])
        else:
            run([str(tools / "llama-quantize"), str(files["BF16"]), str(file), kind])
    return {kind: str(file) for kind, file in files.items()}


def ours(traxel: str, *flags: str) -> Figures:
    """The prompts take turns, so that neither is still in the key-value cache."""
    command = [traxel, "generate", "--json", f"--tokens={NEW_TOKENS}", *flags]
    output = run(command, f"{SHORT}\n{LONG}\n" * 2)
    _, _, short, long = map(json.loads, output.text.splitlines())
    read = long["prompt_tokens"] - long["reused_tokens"]
    if read != 512:
        sys.exit(f"traxel read {read} tokens")
    return short["tokens_per_second"], read / long["prompt_seconds"], output.peak / 2**20


def theirs(tools: Path, file: str) -> Figures:
    """With the faster of its two attention kernels."""
    cores = len(os.sched_getaffinity(0))
    flags = f"-t {cores} -p 512 -n {NEW_TOKENS} -fa 0,1 -r 1 -o json".split()
    output = run([str(tools / "llama-bench"), "-m", file, *flags])
    forms = json.loads(output.text)
    writing, reading = (
        max(it["avg_ts"] for it in forms if it[key]) for key in ("n_gen", "n_prompt")
    )
    return writing, reading, output.peak / 2**20


def speeds(traxel: str, model: str, files: dict[str, str], options: argparse.Namespace) -> None:
    print(f"\n| {Path(model).name} | decoding | ratio | reading 512 | ratio | peak MiB |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for kind in options.kinds:
        own = [bits for bits, same in BITS.items() if same == kind]
        sides = {bits: [f"--weights={model}", f"--quantize={bits}"] for bits in own}
        sides[f"{kind} file"] = [f"--weights={files[kind]}"]
        # This fills the compile cache.
        for flags in sides.values():
            ours(traxel, *flags)
        rounds = [
            (
                {name: ours(traxel, *it) for name, it in sides.items()},
                theirs(options.tools, files[kind]),
            )
            for _ in range(options.rounds)
        ]
        for name in sides:
            cells = []
            for column in range(2):
                ratios = [mine[name][column] / peer[column] for mine, peer in rounds]
                speed = statistics.median(mine[name][column] for mine, _ in rounds)
                spread = f"({min(ratios):.2f}-{max(ratios):.2f})"
                cells += [f"{speed:.0f}", f"{statistics.median(ratios):.2f} {spread}"]
            mine, peer = rounds[0]
            print(
                f"| {name} | {' | '.join(cells)} | {mine[name][2]:.0f} / {peer[2]:.0f} |",
                flush=True,
            )


def perplexities(program: str, files: dict[str, str], options: argparse.Namespace) -> None:
    def found(command: list[str]) -> float:
        output = run(command)
        return float(re.findall(r"PPL = ([\d.]+)", output.text + output.errors)[-1])

    text, chunks = str(options.text), str(options.chunks)
    peer = [str(options.tools / "llama-perplexity"), "-f", text, "--chunks", chunks, "-m"]
    print("\n| perplexity | traxel's rounding | traxel on the file | llama.cpp |")
    print("| --- | ---: | ---: | ---: |")
    for kind, file in files.items():
        own = [[bits] for bits, same in BITS.items() if same == kind] + [[]] * (kind == "BF16")
        rounded = "".join(f"{found([program, MODEL, text, chunks, *bits]):.3f}" for bits in own)
        on_file = found([program, file, text, chunks])
        print(f"| {kind} | {rounded} | {on_file:.3f} | {found([*peer, file]):.3f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("tools", type=Path, help="the folder of llama.cpp's programs, built for this CPU")
    add("folder", type=Path, help="for the models' files, which take up to 9 GB")
    add("--models", nargs="*", choices=["smol", "billion"], default=["smol", "billion"])
    add("--kinds", nargs="+", default=["Q8_0", "Q4_0", "Q4_K_M"], help="llama.cpp's roundings")
    add("--rounds", type=int, default=3)
    add("--text", type=Path, help="measure SmolLM2's perplexity on this file too")
    add("--chunks", type=int, default=20, help="of 512 tokens each")
    options = parser.parse_args()
    programs = cargo_build("--bin=traxel", "--bench=perplexity")
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.models:
        model = MODEL if name == "smol" else made_up(options.folder / "billion")
        files = gguf_files(model, options.folder, options.tools, options.kinds)
        speeds(programs["traxel"], model, files, options)
    if options.text:
        files = gguf_files(MODEL, options.folder, options.tools, options.kinds)
        perplexities(programs["perplexity"], files, options)


if __name__ == "__main__":
    main()
