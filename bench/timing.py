"""Times calls that take turns, by the wall clock or in CPU time."""

import argparse
import time
from collections.abc import Callable, Mapping

Call = Callable[[], object]

# CPU time leaves out what other programs take, so it serves on a busy machine. It adds up the
# threads of this process, so it says nothing of how they scale.
CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}


def add_arguments(parser: argparse.ArgumentParser, seconds: float) -> None:
    parser.add_argument("--clock", choices=CLOCKS, default="wall")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contender takes")
    parser.add_argument("--seconds", type=float, default=seconds, help="the length of a turn")


def best_seconds(calls: Mapping[str, Call], settings: argparse.Namespace) -> dict[str, float]:
    """For each, the time of one call in its best turn."""
    clock = CLOCKS[settings.clock]

    def turn(call: Call, count: int) -> float:
        start = clock()
        for _ in range(count):
            call()
        return max(clock() - start, 1e-9) / count

    for call in calls.values():
        call()
    best = {name: turn(call, 1) for name, call in calls.items()}
    for _ in range(settings.rounds):
        for name, call in calls.items():
            best[name] = min(best[name], turn(call, 1 + int(settings.seconds / best[name])))
    return best
