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

from heddle._measure import LITERT_MODULE, Case, Tflite, Worker

from bench.openvino_engine import OpenVino
from bench.report import HEDDLE, LITERT, OPENVINO, Figures, Row, chart, markdown

PAGE_START, PAGE_END = "<!-- make bench -->\n", "<!-- end of make bench -->\n"
CHART = "performance.svg"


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

        allowed = case.allowed_error(firsts[LITERT].outputs)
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
