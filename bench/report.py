"""Results of the comparison, as Markdown tables and an SVG chart."""

import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from html import escape

ENGINES = ("Heddle", "LiteRT", "OpenVINO", "ONNX Runtime", "OpenVINO (ONNX)")
HEDDLE, LITERT, OPENVINO, ONNX_RUNTIME, OPENVINO_ON_TWIN = ENGINES
COLOURS = ("#0072b2", "#e69f00")


@dataclass
class Figures:
    load_seconds: float
    peak_bytes: int
    rounds: list[float] = field(default_factory=list)  # The median latency in each.


@dataclass
class Row:
    group: str  # The set that the model is in.
    model: str
    threads: int
    cold_seconds: float
    engines: dict[str, Figures]
    left_out: dict[str, str]  # Why a peer has no figures.

    def speedup(self) -> float:
        """Over the fastest peer. Pairing the rounds cancels the machine's drift."""
        ours = self.engines[HEDDLE].rounds
        return min(
            statistics.median(a / b for a, b in zip(peer.rounds, ours, strict=True))
            for name, peer in self.engines.items()
            if name != HEDDLE
        )

    def cells(self, names: list[str], figure: Callable[[Figures], float]) -> list[str]:
        shown = {name: significant(figure(figures)) for name, figures in self.engines.items()}
        return [(self.left_out | shown).get(name, "-") for name in names]


def significant(value: float) -> str:
    return f"{value:.{max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0}f}"


def threads_text(threads: int) -> str:
    return f"{threads} thread{'s' * (threads != 1)}"


def table(headings: Iterable[str], rows: Iterable[list[str]]) -> str:
    header = ["Model", *headings]
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def markdown(rows: list[Row], setting: str, chart_name: str) -> str:
    parts = [f"{setting}\n", f"![Speed-up over the fastest peer]({chart_name})\n"]
    for group in dict.fromkeys(row.group for row in rows):
        parts += [f"### {group}\n", *tables([row for row in rows if row.group == group])]
    return "\n".join(parts)


def tables(rows: list[Row]) -> list[str]:
    names = [name for name in ENGINES if any(name in row.engines | row.left_out for row in rows)]
    parts = []
    for threads in sorted({row.threads for row in rows}):
        chosen = [row for row in rows if row.threads == threads]
        speedups = [row.speedup() for row in chosen]
        parts.append(
            f"Median latency in milliseconds on {threads_text(threads)}. The speed-up over the "
            f"fastest peer is {statistics.geometric_mean(speedups):.2f}x in geometric mean, and "
            f"{min(speedups):.2f}x at worst.\n"
        )
        latencies = [
            row.cells(names, lambda f: statistics.median(f.rounds) * 1e3) for row in chosen
        ]
        parts.append(
            table(
                [*names, "Speed-up"],
                (
                    [row.model, *cells, f"{speedup:.2f}x"]
                    for row, cells, speedup in zip(chosen, latencies, speedups, strict=True)
                ),
            )
        )
    parts.append(
        f"Milliseconds from opening the model through the first result, then peak memory in MiB, "
        f"on {threads_text(rows[0].threads)}. Cold is with an empty cache, so it compiles.\n"
    )
    parts.append(
        table(
            ["Heddle, cold", *names, *(f"{name}, MiB" for name in names)],
            (
                [
                    row.model,
                    significant(row.cold_seconds * 1e3),
                    *row.cells(names, lambda f: f.load_seconds * 1e3),
                    *row.cells(names, lambda f: f.peak_bytes / 2**20),
                ]
                for row in rows
                if row.threads == rows[0].threads
            ),
        )
    )
    return parts


def chart(rows: list[Row]) -> str:
    """Bars that start at 1x on a logarithmic axis, so that a loss weighs as much as a win."""
    # A set's heading is a line with no model.
    lines = list(dict.fromkeys((row.group, model) for row in rows for model in ("", row.model)))
    counts = sorted({row.threads for row in rows})
    powers = [math.log2(row.speedup()) for row in rows]
    low, high = math.floor(min(0, *powers)), math.ceil(max(1, *powers))
    left, top, span, bar = 60 + 7 * max(len(model or group) for group, model in lines), 56, 480, 11
    pitch = bar * len(counts) + 8
    width, height = left + span + 56, top + pitch * len(lines) + 8

    def x(power: float) -> float:
        return round(left + span * (power - low) / (high - low), 1)

    def label(at: float, y: float, words: str, style: str = "") -> str:
        return f'<text x="{at}" y="{y}" {style}>{escape(words)}</text>'

    shapes = [label(12, 20, "Speed-up over the fastest peer", 'font-weight="bold"')]
    for power in range(low, high + 1):
        stroke = "#444" if power == 0 else "#ddd"
        shapes.append(f'<path d="M{x(power)} {top - 6}V{height - 8}" stroke="{stroke}"/>')
        shapes.append(label(x(power), top - 10, f"{2.0**power:g}x", 'text-anchor="middle"'))
    for line, (group, model) in enumerate(lines):
        style = "" if model else 'font-weight="bold"'
        shapes.append(label(12, top + pitch * line + pitch / 2, model or group, style))
    fills = {n: f'fill="{COLOURS[i % len(COLOURS)]}"' for i, n in enumerate(counts)}
    for i, threads in enumerate(counts):
        shapes.append(label(240 + 90 * i, 20, f"■ {threads_text(threads)}", fills[threads]))
    for row, exponent in zip(rows, powers, strict=True):
        y = top + pitch * lines.index((row.group, row.model)) + bar * counts.index(row.threads)
        start, end = sorted((x(0), x(exponent)))
        size = f'width="{end - start:.1f}" height="{bar - 1}"'
        shapes.append(f'<rect x="{start}" y="{y}" {size} {fills[row.threads]}/>')
        shapes.append(label(end + 4, y + bar - 2, f"{2**exponent:.2f}", 'font-size="10"'))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            'font-family="sans-serif" font-size="12" fill="#222">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
