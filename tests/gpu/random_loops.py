"""Seeded random loops over tiles, with NumPy's answers."""

import functools

import numpy as np
from marked_loops import COLUMNS, DEPTH, ROWS, draw, encode


class RandomLoop:
    """Tiles that pass through products, branches and carried values in a seeded pattern.

    The program is drawn once, as data, and then both written as text and run on NumPy's arrays.
    Operands that come from sums are clamped, so that everything stays exact.
    """

    STEPS = ("add", "add", "add", "fresh", "double", "sum", "reset", "swap", "store", "when")
    SOURCES = ("descriptor", "descriptor", "descriptor", "pointer", "outer", "sums", "same")

    def __init__(self, random):
        self.random = random
        self.steps = [("add", 0, "descriptor", "descriptor"), *self.draw(random.integers(1, 5))]
        self.steps = [self.steps[i] for i in random.permutation(len(self.steps))]
        self.starts_at_zero = random.integers(0, 3, 2) > 0
        self.carries_across_tiles = random.integers(0, 2) > 0

    def draw(self, count, nested=False):
        def pick(options):
            return options[self.random.integers(len(options))]

        steps = []
        for _ in range(count):
            kind = pick(self.STEPS[:-1] if nested else self.STEPS)
            details = [pick(self.SOURCES), pick(self.SOURCES[:-2])]
            if kind == "when":
                details = [self.draw(self.random.integers(1, 3), nested=True)]
            steps.append((kind, pick((0, 1)), *details))
        return steps

    def step(self, m, i, outer, sums, steps):
        sums, last = list(sums), None
        for number, (kind, which, *details) in enumerate(steps):
            at = (i + number) % 4 * DEPTH
            if kind in ("add", "fresh"):
                if details[0] == "sums":
                    left = m.operand(sums[1 - which])
                elif details[0] != "same" or last is None:
                    left = (
                        outer[0] if details[0] == "outer" else m.left(at, details[0] == "pointer")
                    )
                else:
                    left = last
                right = outer[1] if details[1] == "outer" else m.right(at, details[1] == "pointer")
                sums[which] = m.dot(left, right, sums[which] if kind == "add" else m.zeros())
                last = left
            elif kind == "double":
                sums[which] = m.clamp(sums[which] * 2)
            elif kind == "sum":
                sums[which] = sums[which] + m.widen(m.left(at, False) if last is None else last)
            elif kind == "reset":
                sums[which] = m.choose(i % 3 < 1, m.zeros(), sums[which])
            elif kind == "swap":
                sums.reverse()
            elif kind == "store":
                m.store(sums[which], 2)
            else:
                inner = functools.partial(self.step, m, i, outer, sums, details[0])
                sums = m.branch((i + which) % 2 < 1, inner, *sums)
        return sums

    def run(self, m, bounds):
        def initial():
            return [m.zeros() if zero else m.widen(m.left(0, True)) for zero in self.starts_at_zero]

        def one_tile(tile, *sums):
            outer = m.left(tile * DEPTH, False), m.right(tile * DEPTH, False)
            sums = sums if self.carries_across_tiles else initial()
            start, stop, step = bounds
            sums = m.marked_loop(
                (start, stop + tile, step),
                lambda i, *s: self.step(m, i, outer, s, self.steps),
                *sums,
            )
            for which, values in enumerate(sums):
                m.store(values, which)
            return sums

        m.store(m.zeros(), 2)
        m.loop((0, 2, 1), one_tile, *initial())


class AsText:
    def __init__(self, k, a, b, c):
        self.k, self.a, self.b, self.c = k, a, b, c
        self.dot, self.branch, self.loop, self.marked_loop = k.dot, k.branch, k.loop, k.marked_loop

    def left(self, at, by_pointer):
        return (
            self.a.load(0, at, (ROWS, DEPTH))
            if by_pointer
            else self.a.boxes(ROWS, DEPTH).load(0, at)
        )

    def right(self, at, by_pointer):
        shape = DEPTH, COLUMNS
        return self.b.load(at, 0, shape) if by_pointer else self.b.boxes(*shape).load(at, 0)

    def zeros(self):
        return self.k.zeros(ROWS, COLUMNS)

    def clamp(self, sums):
        return sums.max(-5).min(5)

    def operand(self, sums):
        return self.clamp(sums).to("f16")

    def widen(self, operand):
        return operand.to("f32")

    def choose(self, condition, yes, no):
        return condition.select(yes, no)

    def store(self, sums, place):
        self.c.store(sums, place * ROWS, 0)
        self.k.emit("tile.barrier")


class OnArrays:
    def __init__(self, a, b):
        self.a, self.b, self.c = a, b, np.zeros((3, ROWS, COLUMNS))

    def left(self, at, _):
        return self.a[:, at : at + DEPTH]

    def right(self, at, _):
        return self.b[at : at + DEPTH]

    def zeros(self):
        return np.zeros((ROWS, COLUMNS))

    def clamp(self, sums):
        return sums.clip(-5, 5)

    operand = clamp

    def widen(self, operand):
        return operand

    def choose(self, condition, yes, no):
        return yes if condition else no

    def store(self, sums, place):
        self.c[place] = sums

    def dot(self, a, b, sums):
        return a @ b + sums

    def branch(self, condition, then, *otherwise):
        return list(then() if condition else otherwise)

    def loop(self, bounds, body, *carried):
        for i in range(*bounds):
            carried = body(i, *carried)
        return carried

    marked_loop = loop


def random_loop(k, random):
    k.warps = int(random.choice([4, 4, 8]))
    bounds = k.input("i32", 3)
    a, b = k.input("f16", ROWS, 4 * DEPTH), k.input("f16", 4 * DEPTH, COLUMNS)
    program = RandomLoop(random)
    program.run(AsText(k, a, b, k.output("f32", 3 * ROWS, COLUMNS)), [bounds[i] for i in range(3)])
    (x, y), inputs = draw(random, a, b)
    runs = []
    for given in [(0, 0, 1), (1, 8, int(random.integers(1, 3)))]:
        arrays = OnArrays(x, y)
        program.run(arrays, given)
        runs.append(([encode(given, "i32"), *inputs], [arrays.c.reshape(-1, COLUMNS)]))
    return runs
