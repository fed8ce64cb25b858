"""What a compiled function does with its meshes, for people."""

from __future__ import annotations

import collections
import html
import itertools
from collections.abc import Iterable
from typing import NamedTuple


class PlanRow(NamedTuple):
    """A tensor, a run on a mesh, a copy between meshes, or a collective of the run above it."""

    what: str
    subject: str  # A type, or a mesh.
    layout: str  # "FROM -> TO" if it moves.
    bytes: int | None  # Of a copy, or the most that one device receives in a collective.
    source: str  # The operation, and the line of the program.


class Plan:
    """The layouts, runs, copies and collectives of one trace of a function, in their order."""

    def __init__(self, name: str, rows: Iterable[tuple[str, str, str, int, str]]) -> None:
        self.name = name
        self.rows = tuple(
            PlanRow(what, subject, layout, None if size < 0 else size, source)
            for what, subject, layout, size, source in rows
        )

    @property
    def collectives(self) -> tuple[PlanRow, ...]:
        """The rows that move data within a mesh."""
        return tuple(row for row in self.rows if row.bytes is not None and row.what != "copy")

    def _title(self) -> str:
        if not self.rows:
            return f"{self.name} has no plan until it is called"
        total = sum(row.bytes or 0 for row in self.collectives)
        return f"{self.name}: {len(self.collectives)} collectives, {_size(total)} for each device"

    def _cells(self) -> list[tuple[str, ...]]:
        """Equal rows among the tensors, or among a run's collectives, are counted."""
        cells: list[tuple[str, ...]] = []
        for _, group in itertools.groupby(self.rows, lambda row: row.bytes is None):
            for row, count in collections.Counter(group).items():
                what = row.what if count == 1 else f"{count} x {row.what}"
                size = "" if row.bytes is None else _size(row.bytes)
                cells.append((what, row.subject, row.layout, size, row.source))
        return cells

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n  ".join([self._title(), *lines])

    def _repr_html_(self) -> str:
        def line(tag: str, texts: Iterable[str]) -> str:
            cells = (f'<{tag} style="text-align:left">{html.escape(x)}</{tag}>' for x in texts)
            return f"<tr>{''.join(cells)}</tr>"

        head = line("th", ["", "Type or mesh", "Layout", "Size", "Source"]) if self.rows else ""
        body = "".join(line("td", row) for row in self._cells())
        return f"<table><caption>{html.escape(self._title())}</caption>{head}{body}</table>"


def _size(count: int) -> str:
    for shift, unit in (30, "GiB"), (20, "MiB"), (10, "KiB"):
        if count >> shift:
            return f"{count / (1 << shift):.4g} {unit}"
    return f"{count} B"
