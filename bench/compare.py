"""Times Heddle beside LiteRT (XNNPACK) and OpenVINO, after checking that they agree.

python -m bench.compare MODEL_OR_FOLDER... [--page docs/performance.md]
"""

import argparse
import platform
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.engines import Arrays, OpenVino, Tflite, Worker
from bench.report import HEDDLE, LITERT, OPENVINO, Figures, Row, chart, markdown

LITERT_MODULE = "ai_edge_litert.interpreter"
PAGE_START, PAGE_END = "<!-- make bench -->\n", "<!-- end of make bench -->\n"
CHART = "performance.svg"

# Relative errors that rounding explains: of floats, and of models that round to 8 bits inside.
FLOAT_ERROR, QUANTIZED_ERROR = 1e-4, 2e-2


class Case:
    """A model, its inputs, and the outputs of LiteRT's portable kernels."""

    def __init__(self, model: Path) -> None:
        plain = Tflite(LITERT_MODULE, "BUILTIN_WITHOUT_DEFAULT_DELEGATES")
        try:
            invoke = plain.load(model, 1, [])
        except RuntimeError as error:
            if "unresolved custom op" not in str(error):
                raise
            # XNNPACK has MediaPipe's operators, which the portable kernels lack.
            plain = Tflite(LITERT_MODULE)
            invoke = plain.load(model, 1, [])
        random = np.random.default_rng(0)
        self.model = model
        self.inputs: Arrays = [
            random_input(details, random) for details in plain.interpreter.get_input_details()
        ]
        plain.feed(self.inputs)
        invoke()
        self.output_details = plain.interpreter.get_output_details()
        self.wanted = plain.outputs()
        types = {details["dtype"] for details in plain.interpreter.get_tensor_details()}
        self.rounding = QUANTIZED_ERROR if types & {np.int8, np.uint8} else FLOAT_ERROR

    def error(self, outputs: list[bytes]) -> float:
        """The largest relative L2 error among the outputs."""
        if list(map(len, outputs)) != list(map(len, self.wanted)):
            return np.inf
        errors = [0.0]
        for got, wanted, details in zip(outputs, self.wanted, self.output_details, strict=True):
            a, b = (
                np.frombuffer(data, details["dtype"]).astype(complex) - details["quantization"][1]
                for data in (got, wanted)
            )
            errors.append(float(np.linalg.norm(a - b)) / max(float(np.linalg.norm(b)), 1e-9))
        return float(np.max(errors))


def random_input(details: dict[str, Any], random: np.random.Generator) -> NDArray[Any]:
    dtype, shape = np.dtype(details["dtype"]), tuple(details["shape"])
    if dtype.kind == "f":
        return np.asarray(random.random(shape), dtype)
    if details["quantization"][0] or dtype == np.uint8:
        return np.asarray(random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape), dtype)
    return np.asarray(random.integers(0, 2, shape), dtype)  # Probably indices.


def measure(case: Case, threads: int, rounds: int, seconds: float) -> Row:
    with ExitStack() as stack:
        cache = stack.enter_context(tempfile.TemporaryDirectory())
        heddle = partial(Tflite, "heddle.tflite", heddle_options={"cache-dir": cache})
        task = (case.model, threads, case.inputs)
        with Worker() as cold:
            row = Row(case.model.stem, threads, cold.start(heddle, *task).load_seconds, {}, {})

        workers = {name: stack.enter_context(Worker()) for name in (HEDDLE, LITERT, OPENVINO)}
        firsts = {
            HEDDLE: workers[HEDDLE].start(heddle, *task),
            LITERT: workers[LITERT].start(partial(Tflite, LITERT_MODULE), *task),
        }
        try:
            firsts[OPENVINO] = workers[OPENVINO].start(OpenVino, *task)
        except (RuntimeError, ValueError) as error:
            print(f"{row.model}: OpenVINO: {error}", file=sys.stderr)
            row.left_out[OPENVINO] = "cannot run"

        # LiteRT's two sets of kernels show how far apart right answers can be.
        allowed = max(case.rounding, 3 * case.error(firsts[LITERT].outputs))
        for name, first in firsts.items():
            if (distance := case.error(first.outputs)) <= allowed:
                row.engines[name] = Figures(first.load_seconds, first.peak_bytes)
            elif name == OPENVINO:
                row.left_out[name] = "disagrees"
            else:
                raise RuntimeError(f"{name}'s error is {distance:.3g}, over {allowed:.3g}")

        for _ in range(rounds):
            for name, figures in row.engines.items():
                time.sleep(seconds / 3)  # The engine before may still be spinning.
                figures.rounds.append(workers[name].latency(seconds))
        return row


def setting() -> str:
    processor = Path("/proc/cpuinfo").read_text().partition("model name")[2].split("\n")[0]
    peers = ", ".join(
        f"{package.name} {package.version}"
        for package in metadata.distributions()
        if package.name.replace("_", "-") in ("ai-edge-litert", "openvino")
    )
    processor = processor.partition(":")[2].strip() or platform.machine()
    return f"Measured by `make bench` on {processor}, beside {peers}."


def update_page(page: Path, tables: str) -> None:
    """Replaces the part between the markers, which are added at the end if they are missing."""
    before, _, rest = page.read_text().partition(PAGE_START)
    page.write_text(before + PAGE_START + tables + PAGE_END + rest.partition(PAGE_END)[2])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help=".tflite files, or folders of them")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7, help="turns that each engine takes")
    parser.add_argument("--seconds", type=float, default=0.15, help="the length of a turn")
    parser.add_argument("--output", type=Path, default=Path("build/bench"))
    parser.add_argument("--page", type=Path, help="a Markdown page to put the results in")
    arguments = parser.parse_args()
    models = [
        model
        for path in arguments.models
        for model in (sorted(path.rglob("*.tflite")) if path.is_dir() else [path])
    ]
    if not models:
        parser.error("there are no .tflite files there")

    rows, failed = [], False
    for model in models:
        try:
            case = Case(model)
            for threads in arguments.threads:
                rows.append(measure(case, threads, arguments.rounds, arguments.seconds))
                print(f"{model.stem}, {threads}: {rows[-1].speedup():.2f}x", file=sys.stderr)
        except (RuntimeError, ValueError) as error:
            print(f"{model}: {error}", file=sys.stderr)
            failed = True
    if not rows:
        return 1

    tables = markdown(rows, setting(), CHART)
    print(tables)
    arguments.output.mkdir(parents=True, exist_ok=True)
    (arguments.output / "performance.md").write_text(tables)
    (arguments.output / CHART).write_text(chart(rows))
    # A page must not show a mean over only the models that went well.
    if arguments.page and not failed:
        update_page(arguments.page, tables)
        arguments.page.with_name(CHART).write_text(chart(rows))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
