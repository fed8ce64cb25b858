"""Compares Heddle with LiteRT on generated cases.

LiteRT runs each case alone. Heddle runs those that LiteRT accepted side by side in one model, which
saves most of the compile time, and runs them alone only if that fails.
"""

import importlib
import pkgutil
import re
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from tests.differential import generators
from tests.differential.case import STEPS, Case
from tests.differential.damage import damage
from tests.differential.engines import Crash, Refusal, Worker, run_heddle, run_litert
from tests.tflite_builder import STRING, Model, dtype_of

CASES_PER_MODEL = 12

# A crash, or invalid IR: an error that names an operation of MLIR rather than of the model.
BROKEN_COMPILER = re.compile(
    r"compiler (failed|ended|.* while compiling)|'(graph|arith|math|llvm|vector|scf)\.\w+'"
)

# The rounding of the result itself, below which no tolerance makes sense.
RESOLUTION = {"float16": 2**-10, "bfloat16": 2**-7}

for module in pkgutil.iter_modules(generators.__path__):
    importlib.import_module(f"{generators.__name__}.{module.name}")


def difference(got, want, tolerance, steps_off):
    """Describes how two outputs differ, or gives None if they agree."""
    dtype = dtype_of(want)
    if (dtype_of(got), got.shape) != (dtype, want.shape):
        return f"got {dtype_of(got)}{list(got.shape)}, want {dtype}{list(want.shape)}"
    if dtype in (STRING, "bool"):
        wrong = got != want
    elif "int" in dtype:
        wrong = abs(got.astype("int64") - want) > steps_off if steps_off else got != want
    else:
        a, b = got.astype("complex128"), want.astype("complex128")
        largest = np.abs(b[np.isfinite(b)]).max(initial=1)
        allowed = tolerance and max(tolerance, RESOLUTION.get(dtype, 0)) * largest
        with np.errstate(invalid="ignore"):
            wrong = ~((a == b) | (abs(a - b) <= allowed) | (np.isnan(a) & np.isnan(b)))
    if not np.any(wrong):
        return None
    at = np.unravel_index(np.argmax(wrong), want.shape)
    return (
        f"{np.sum(wrong)} elements of {dtype}{list(want.shape)} differ; "
        f"at {[int(i) for i in at]} got {got[at]}, want {want[at]}"
    )


@dataclass
class Expectation:
    case: Case
    feeds: list
    outputs: list

    def fault(self, results):
        for step, (got, want) in enumerate(zip(results, self.outputs, strict=True)):
            for index, tensor in enumerate(self.case.outputs):
                steps_off = self.case.steps_off if tensor.quantization else 0
                if found := difference(got[index], want[index], self.case.tolerance, steps_off):
                    return f"step {step}, output {index}: {found}"
        return None


@dataclass
class Tally:
    passed: int = 0
    refused: list = field(default_factory=list)  # By LiteRT: these prove nothing.
    failed: list = field(default_factory=list)

    def __str__(self):
        return (
            f"{self.passed} match, {len(self.failed)} fail, {len(self.refused)} refused by LiteRT"
        )


class Harness:
    """With no library, it only finds out which cases LiteRT accepts."""

    def __init__(self, library, **options):
        self.library, self.options = library, options
        self.litert, self.heddle = Worker(run_litert, 60, quiet=True), Worker(run_heddle)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.litert.close()
        self.heddle.close()

    def run(self, key, seeds):
        tally = Tally()
        groups = defaultdict(list)
        for seed in seeds:
            case = Case(key, seed, Model())
            try:
                groups[case.exact, case.dynamic].append(self.expect(case))
            except (Refusal, Crash) as error:
                tally.refused.append(f"{case}: {error}")
        for group in groups.values() if self.library else []:
            for start in range(0, len(group), CASES_PER_MODEL):
                self.check(group[start : start + CASES_PER_MODEL], tally)
        return tally

    def run_damaged(self, key, seeds):
        """Heddle may run a damaged case or refuse it, but must not break on it."""
        tally = Tally()
        for seed in seeds:
            case = Case(key, seed, Model())
            change, runnable = damage(case)
            try:
                self.run_on_heddle(case.model, case.feeds(False)[:runnable], case.exact)
            except (Refusal, Crash) as error:
                if isinstance(error, Crash) or BROKEN_COMPILER.search(str(error)):
                    tally.failed.append(f"{case} --damage: {change}: {error}")
                    continue
            tally.passed += 1
        return tally

    def run_on_heddle(self, model, feeds, exact):
        with tempfile.TemporaryDirectory() as cache:
            options = {"cache-dir": cache, "exact": str(int(exact))} | self.options
            return self.heddle(model.serialize(), feeds, self.library, options)

    def expect(self, case):
        """Asks LiteRT. If it refuses to resize the case, the case keeps its declared shapes."""
        model = case.model.serialize()
        errors = []
        for resize in [True, False] if case.dynamic else [False]:
            feeds = case.feeds(resize)
            for kernels in case.kernels:
                try:
                    return Expectation(case, feeds, self.litert(model, feeds, kernels))
                except Refusal as error:
                    errors.append(error)
        raise errors[-1]

    def check(self, batch, tally):
        faults = self.faults(batch)
        if not any(faults):
            tally.passed += len(batch)
        elif len(batch) == 1:
            tally.failed.append(f"{batch[0].case}: {faults[0]}")
        else:
            failures = len(tally.failed)
            suspects = [one for one, fault in zip(batch, faults, strict=True) if fault]
            tally.passed += len(batch) - len(suspects)
            for suspect in suspects:
                self.check([suspect], tally)
            if len(tally.failed) == failures:
                seeds = " ".join(str(one.case.seed) for one in batch)
                fault = next(filter(None, faults))
                tally.passed -= 1
                tally.failed.append(f"{batch[0].case.key} --seed {seeds}: only together: {fault}")

    def faults(self, batch):
        """What is wrong with each case when they run as one model."""
        model = Model()
        for one in batch:
            Case(one.case.key, one.case.seed, model)
        feeds = [[array for one in batch for array in one.feeds[step]] for step in range(STEPS)]
        try:
            results = self.run_on_heddle(model, feeds, batch[0].case.exact)
        except (Refusal, Crash) as error:
            return [str(error)] * len(batch)
        faults = []
        for one in batch:
            faults.append(one.fault(results))
            results = [outputs[len(one.case.outputs) :] for outputs in results]
        return faults
