#!/usr/bin/env python3
"""Runs the inputs of PyTorch's own tests through traxel's ops: values and gradients, in each float type.

They are the sample and the reference inputs of `op_db`, of which the latter have the extremal values.
The expected results are PyTorch's in f64, on the same rounded inputs. It needs `torch` and `expecttest`.
It fails if a difference has no reason in reasons.py.
"""

import argparse
import inspect
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from counterparts import ADAPTERS, ELEMENTWISE, SETTINGS, Call, Tensor, Unlike
from reasons import FLOATS, REASONS, TOLERANCES, Difference
from runner import Array, Case, Outcome, run
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

DTYPES = FLOATS | {"bool": torch.bool, "i32": torch.int32, "i64": torch.int64, "u8": torch.uint8}
NAMES = {dtype: name for name, dtype in DTYPES.items()}
# Factorisations magnify rounding by a matrix's condition number.
MAGNIFIED = ("linalg.", "cholesky", "matrix_exp")
MAGNIFICATION = 30
# Of one sample of an elementwise op, at most so many elements are taken.
MOST_ELEMENTS = 3000


@dataclass
class Trial:
    call: Call
    # PyTorch's op, as a function of the call's inputs.
    reference: Callable[[list[Tensor]], Any]
    # For each input, whether its gradient is compared.
    moves: list[bool]
    is_elementwise: bool


def encoded(x: Tensor) -> Array:
    data = x.detach().contiguous().clone(memory_format=torch.contiguous_format).reshape(-1)
    return Array(
        NAMES[x.dtype], x.shape, data.view(torch.uint8).numpy().tobytes() if x.numel() else b""
    )


def decoded(x: Array) -> Tensor:
    if not x.data:
        return torch.empty(x.shape, dtype=DTYPES[x.dtype])
    return torch.frombuffer(bytearray(x.data), dtype=DTYPES[x.dtype]).reshape(x.shape)


def samples(info: Any, dtype: Any) -> list[Any]:
    """Where PyTorch has no samples in a type, its f32 ones are rounded."""

    def rounded(x: Any) -> Any:
        return x.to(dtype) if torch.is_tensor(x) and x.dtype == torch.float32 else x

    torch.manual_seed(0)
    made_in = dtype if info.supports_dtype(dtype, "cpu") else torch.float32
    found = info.reference_inputs("cpu", made_in)
    parts = [((it.input, *it.args), it.kwargs) for it in found]
    return parts if made_in == dtype else [tree_map(rounded, it) for it in parts]


def elementwise_trials(info: Any, op: str, dtype: Any) -> tuple[list[Trial], int]:
    """The samples that have the same settings become one vector for each operand."""
    groups: dict[Any, list[Tensor]] = defaultdict(list)
    unlike = 0
    for args, named in samples(info, dtype):
        defaults = SETTINGS.get(op, {})
        named = {name: value for name, value in named.items() if value not in (None, False)}
        if op == "softplus":
            # Every sample has a slope and a threshold, which traxel's does not take.
            named, defaults = {}, {"threshold": 700}
        count = 3 if op == "clip" else 2 if "Binary" in type(info).__name__ else 1
        is_numeric = all(torch.is_tensor(x) or isinstance(x, int | float) for x in args)
        if len(args) != count or not is_numeric or not set(named) <= {*defaults, "approximate"}:
            unlike += 1
            continue
        operands = torch.broadcast_tensors(*(torch.as_tensor(x, dtype=torch.float64) for x in args))
        rows = torch.stack([x.reshape(-1) for x in operands]).to(dtype)
        groups[tuple(sorted((defaults | named).items()))].append(rows[:, :MOST_ELEMENTS])
    trials = []
    for items, rows in groups.items():
        named = dict(items)
        name = "gelu_exact" if op == "gelu" and named.get("approximate") != "tanh" else op
        call = Call(name, list(torch.cat(rows, 1)), [named[it] for it in SETTINGS.get(op, {})])

        def reference(inputs: list[Tensor], named: Any = named) -> Any:
            return info.op(*inputs, **named)

        trials.append(Trial(call, reference, [True] * len(call.inputs), True))
    return trials, unlike


def widened(x: Any) -> Any:
    return x.detach().double().clone() if torch.is_tensor(x) and x.is_floating_point() else x


def adapted_trials(info: Any, adapter: Callable[..., Call], dtype: Any) -> tuple[list[Trial], int]:
    trials, unlike = [], 0
    for args, named in samples(info, dtype):
        own = [x for x in tree_leaves((args, named)) if torch.is_tensor(x)]
        try:
            inspect.signature(adapter).bind(*args, **named)
        except TypeError:
            unlike += 1
            continue
        try:
            call = adapter(*args, **named)
        except Unlike:
            unlike += 1
            continue
        if any(x.is_complex() or (x.is_floating_point() and x.dtype != dtype) for x in own):
            unlike += 1
            continue

        def reference(inputs: list[Tensor], sample: Any = (args, named), call: Call = call) -> Any:
            given = {id(old): new for old, new in zip(call.inputs, inputs, strict=True)}
            args, named = tree_map(lambda part: given.get(id(part), widened(part)), sample)
            return info.op(*args, **named)

        # A tensor that stands twice has one gradient in PyTorch, and two here.
        is_once = [sum(x is y for y in call.inputs) == 1 for x in call.inputs]
        moves = [
            once and any(x is y for y in own) for x, once in zip(call.inputs, is_once, strict=True)
        ]
        trials.append(Trial(call, reference, moves, False))
    return trials, unlike


@dataclass
class Expected:
    results: list[Tensor]
    cotangents: list[Tensor] | None
    # For each float input. It is None where PyTorch has no gradient.
    gradients: list[Tensor]


def expected(trial: Trial) -> Expected:
    inputs = [widened(x) for x in trial.call.inputs]
    for x, moves in zip(inputs, trial.moves, strict=True):
        x.requires_grad_(moves and x.is_floating_point())
    results = trial.call.finish(trial.reference(inputs))
    results = [torch.view_as_real(y.resolve_conj()) if y.is_complex() else y for y in results]
    floats = [y for y in results if y.is_floating_point()]
    # Every type holds these exactly.
    weights = torch.tensor([1.0] if trial.is_elementwise else [1.0, -0.5, 2.0, 0.75, -1.5]).double()
    cotangents = [weights[torch.arange(y.numel()) % len(weights)].reshape(y.shape) for y in floats]
    total = sum((y * weight).sum() for y, weight in zip(floats, cotangents, strict=True))
    gradients = []
    for x in filter(torch.is_floating_point, inputs):
        try:
            gradients.append(torch.autograd.grad(total, x, retain_graph=True)[0])
        except (RuntimeError, TypeError):
            gradients.append(None)
    has_any = any(it is not None for it in gradients)
    return Expected([y.detach() for y in results], cotangents if has_any else None, gradients)


def differs(ours: Tensor, theirs: Tensor, dtype: str, slack: float, is_elementwise: bool) -> Tensor:
    if not ours.is_floating_point():
        return ours.long() != theirs.long()
    relative, absolute = TOLERANCES[dtype]
    # An element of a sum carries the rounding of the larger ones.
    sizes = theirs.nan_to_num(0, 0, 0).abs()
    scale = sizes if is_elementwise or not sizes.numel() else sizes + sizes.max().clamp(min=0.1)
    is_near = (ours.double() - theirs).abs() <= slack * relative * scale + absolute
    is_same = (ours.double() == theirs.to(ours.dtype).double()) | (ours.isnan() & theirs.isnan())
    return ~(is_near | is_same)


def differences(
    name: str, dtype: str, trial: Trial, wanted: Expected, outcome: Outcome
) -> Iterator[Difference]:
    call = trial.call
    inputs = [x.double() for x in call.inputs]
    value = wanted.results[0] if trial.is_elementwise else None
    difference = partial(Difference, call.op, call.settings, dtype)

    def whole(what: str, text: str) -> Difference:
        nothing = torch.zeros(1).double()
        return difference(what, inputs, value, nothing, nothing, nothing == 0, text)

    if outcome.error is not None:
        yield whole("error", outcome.error)
        return
    slack = MAGNIFICATION if name.startswith(MAGNIFIED) and dtype in ("f32", "f64") else 1
    pairs = [("value", *pair) for pair in zip(outcome.results, wanted.results, strict=True)]
    gradients = zip(outcome.gradients, wanted.gradients, strict=False)
    pairs += [(f"gradient {at}", a, b) for at, (a, b) in enumerate(gradients) if b is not None]
    for what, array, theirs in pairs:
        ours = decoded(array)
        if ours.shape != theirs.shape:
            yield whole("shape", f"{list(ours.shape)}, not {list(theirs.shape)}")
        elif (where := differs(ours, theirs, dtype, slack, trial.is_elementwise)).any():
            yield difference(what, inputs, value, ours.double(), theirs.double(), where, "")


def sweep(name: str) -> tuple[Counter[str], list[str]]:
    """How many samples ran, how many elements each reason explains, and what has none."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    info = INFOS[name]
    counts: Counter[str] = Counter()
    faults = []
    for dtype, theirs in FLOATS.items():
        if name in ELEMENTWISE:
            trials, unlike = elementwise_trials(info, ELEMENTWISE[name], theirs)
        else:
            trials, unlike = adapted_trials(info, ADAPTERS[name], theirs)
        counts.update(samples=len(samples(info, theirs)) - unlike, unlike=unlike)
        all_wanted = [expected(trial) for trial in trials]
        cases = []
        for trial, wanted in zip(trials, all_wanted, strict=True):
            cotangents = wanted.cotangents and [encoded(it.float()) for it in wanted.cotangents]
            inputs = [encoded(x) for x in trial.call.inputs]
            cases.append(Case(trial.call.op, inputs, trial.call.settings, cotangents))
        for trial, wanted, outcome in zip(trials, all_wanted, run(cases), strict=True):
            for difference in differences(name, dtype, trial, wanted, outcome):
                for reason in REASONS:
                    counts[reason.__name__] += difference.explain(reason(difference))
                if difference.where.any():
                    faults.append(f"{name}, {dtype}, {difference.show()}")
    if not counts["samples"]:
        faults.append(f"{name}: no sample has a counterpart")
    return counts, faults


INFOS = {":".join(filter(None, [it.name, it.variant_test_name])): it for it in op_db}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", help="PyTorch's names; by default all that traxel has")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument(
        "--shown", type=int, default=4, help="the most differences to print for an op"
    )
    options = parser.parse_args()
    names = options.ops or [*ELEMENTWISE, *ADAPTERS]
    total: Counter[str] = Counter()
    with ProcessPoolExecutor(options.jobs) as pool:
        for counts, faults in pool.map(sweep, names):
            total.update(counts, faults=len(faults))
            for fault in faults[: options.shown]:
                print(fault, flush=True)
    print(f"\nPyTorch {torch.__version__}: {len(names)} ops, {total['samples']:,} samples.")
    print(f"{total['unlike']:,} more ask for a form that traxel lacks.")
    for reason in REASONS:
        words = " ".join(str(reason.__doc__).split())
        print(f"{total[reason.__name__]:>9,} elements: {words}")
    sys.exit(f"{total['faults']} differences have no reason" if total["faults"] else 0)


if __name__ == "__main__":
    main()
