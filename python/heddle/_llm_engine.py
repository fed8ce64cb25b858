"""Runs the scheduler for an event loop: on a thread of its own, and in step on every rank."""

import asyncio
import itertools
import json
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from heddle import _native
from heddle.llm import Model

# How long the other ranks may go without word, which they would take for a lost rank.
HEARTBEAT_SECONDS = 0.25
# How far the scheduler may run ahead of a busy event loop, which must still hear of disconnects.
STEPS_AHEAD = 4


class Event(NamedTuple):
    """News of a request. Its last has a finish or an error."""

    number: int
    token: int | None
    finish: int
    reused: int
    error: str | None
    # The token's, and then the likeliest tokens', if they were asked for.
    logprobs: Sequence[tuple[int, float]] = ()


def run_scheduler(
    model: Model, take_orders: Callable[[bool], list[Any]], report: Callable[[list[Event]], None]
) -> None:
    """Steps until an order says to stop. Every rank follows the first one's orders."""
    scheduler = _native.Scheduler(model._native)
    while True:
        orders = take_orders(scheduler.size() == 0)
        if model._native.rank_count() > 1:
            orders = json.loads(model._native.broadcast(json.dumps(orders)))
        for order in orders:
            match order:
                case ["add", number, prompt, settings]:
                    scheduler.add(number, prompt, model._generation(**settings))
                case ["cancel", number]:
                    scheduler.cancel(number)
                case _:
                    return
        if events := scheduler.step():
            report(list(map(Event._make, events)))


def follow(model: Model) -> None:
    """The work of every rank but the first."""
    run_scheduler(model, lambda _: [], lambda _: None)


class Engine:
    """For the thread of a running event loop. `on_failure` hears of what ends the scheduler."""

    def __init__(self, model: Model, on_failure: Callable[[], None]) -> None:
        self.failure: Exception | None = None
        self._model = model
        self._on_failure = on_failure
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count()
        self._orders: queue.SimpleQueue[list[Any]] = queue.SimpleQueue()
        self._listeners: dict[int, Callable[[Event], None]] = {}
        self._credit = threading.Semaphore(STEPS_AHEAD)
        self._thread = threading.Thread(target=self._run, name="scheduler")
        self._thread.start()

    def __len__(self) -> int:
        """How many requests run or wait."""
        return len(self._listeners)

    def add(
        self, prompt: Sequence[int], settings: dict[str, Any], listener: Callable[[Event], None]
    ) -> int:
        """Gives the request's number. The caller has checked the prompt and the settings."""
        number = next(self._numbers)
        self._listeners[number] = listener
        self._orders.put(["add", number, prompt, settings])
        if self.failure is not None:
            self._fail(self.failure)
        return number

    def cancel(self, number: int) -> None:
        if self._listeners.pop(number, None) is not None:
            self._orders.put(["cancel", number])

    def close(self) -> None:
        self._orders.put(["stop"])
        self._credit.release()
        self._thread.join()

    def _take_orders(self, is_idle: bool) -> list[Any]:
        orders = []
        try:
            orders.append(self._orders.get(is_idle, HEARTBEAT_SECONDS))
            while True:
                orders.append(self._orders.get_nowait())
        except queue.Empty:
            return orders

    def _run(self) -> None:
        def report(events: list[Event]) -> None:
            self._credit.acquire()
            self._loop.call_soon_threadsafe(deliver, events)

        def deliver(events: list[Event]) -> None:
            self._credit.release()
            self._deliver(events)

        try:
            run_scheduler(self._model, self._take_orders, report)
        except Exception as error:  # Such as a lost rank. No request may wait for ever.
            self._loop.call_soon_threadsafe(self._fail, error)

    def _deliver(self, events: list[Event]) -> None:
        for event in events:
            is_last = event.finish != 0 or event.error is not None
            find = self._listeners.pop if is_last else self._listeners.get
            if listener := find(event.number, None):
                listener(event)

    def _fail(self, error: Exception) -> None:
        self.failure = error
        self._deliver([Event(number, None, 0, 0, str(error)) for number in self._listeners])
        self._on_failure()
