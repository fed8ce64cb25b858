"""Times Heddle beside LiteRT (XNNPACK), OpenVINO and ONNX Runtime, after checking that they agree.

python -m bench.compare MODEL_OR_FOLDER... [--page docs/performance.md]

Each folder is a set with tables of its own. Where NAME.onnx lies beside NAME.tflite, ONNX Runtime
and OpenVINO run that too.
"""

import argparse
import platform
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib import metadata
from pathlib import Path

from heddle._measure import LITERT_MODULE, Case, Engine, Tflite, Worker

from bench.onnx_engine import OnnxRuntime, OpenVinoOnTwin, twin_of
from bench.openvino_engine import OpenVino
from bench.report import (
    HEDDLE,
    LITERT,
    ONNX_RUNTIME,
    OPENVINO,
    OPENVINO_ON_TWIN,
    Figures,
    Row,
    chart,
    markdown,
)

PAGE_START, PAGE_END = "<!-- make bench -->\n", "<!-- end of make bench -->\n"
CHART = "performance.svg"


def measure(case: Case, group: str, settings: argparse.Namespace) -> list[Row]:
    """A row for each thread count. Only the first has true load times and peaks of memory."""
    with ExitStack() as stack:
        cache = stack.enter_context(tempfile.TemporaryDirectory())
        engines: dict[str, Callable[[], Engine]] = {
            HEDDLE: partial(Tflite, "heddle.tflite", heddle_options={"cache-dir": cache}),
            LITERT: partial(Tflite, LITERT_MODULE),
            OPENVINO: OpenVino,
        }
        if twin_of(case.model).exists():
            engines |= {ONNX_RUNTIME: OnnxRuntime, OPENVINO_ON_TWIN: OpenVinoOnTwin}
        with Worker() as worker:
            cold = worker.start(engines[HEDDLE], case.model, settings.threads[0], case.inputs)
        workers = {name: stack.enter_context(Worker()) for name in engines}
        rows: list[Row] = []
        left_out: dict[str, str] = {}
        for threads in settings.threads:
            firsts = {}
            for name in [name for name in engines if name not in left_out]:
                try:
                    task = (engines[name], case.model, threads, case.inputs)
                    firsts[name] = workers[name].start(*task)
                except (RuntimeError, ValueError) as error:
                    if name in (HEDDLE, LITERT):
                        raise
                    print(f"{case.model.stem}: {name}: {error}", file=sys.stderr)
                    left_out[name] = "cannot run"

            figures = {}
            allowed = case.allowed_error(firsts[LITERT].outputs)
            for name, first in firsts.items():
                if (distance := case.error(first.outputs)) <= allowed:
                    figures[name] = Figures(first.load_seconds, first.peak_bytes)
                elif name in (HEDDLE, LITERT):
                    raise RuntimeError(f"{name}'s error is {distance:.3g}, over {allowed:.3g}")
                else:
                    left_out[name] = "disagrees"

            for _ in range(settings.rounds):
                for name, engine in figures.items():
                    engine.rounds.append(workers[name].latency(settings.seconds))
            row = Row(group, case.model.stem, threads, cold.load_seconds, figures, dict(left_out))
            print(f"{row.model}, {threads}: {row.speedup():.2f}x", file=sys.stderr)
            rows.append(row)
        return rows


def setting() -> str:
    processor = Path("/proc/cpuinfo").read_text().partition("model name")[2].split("\n")[0]
    peers = ", ".join(
        f"{package.name} {package.version}"
        for package in metadata.distributions()
        if package.name.replace("_", "-") in ("ai-edge-litert", "openvino", "onnxruntime")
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
    parser.add_argument("--rounds", type=int, default=5, help="turns that each engine takes")
    parser.add_argument("--seconds", type=float, default=0.06, help="the length of a turn")
    parser.add_argument("--output", type=Path, default=Path("build/bench"))
    parser.add_argument("--page", type=Path, help="a Markdown page to put the results in")
    arguments = parser.parse_args()
    models = [
        (model, (path if path.is_dir() else path.parent).absolute().name)
        for path in arguments.models
        for model in (sorted(path.rglob("*.tflite")) if path.is_dir() else [path])
    ]
    if not models:
        parser.error("there are no .tflite files there")

    rows, failed = [], False
    for model, group in models:
        try:
            rows += measure(Case(model), group, arguments)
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
