"""Runs jobs in a process that may be killed. Each request and each answer is a line of JSON."""

import importlib
import json
import os
import queue
import signal
import sys
import threading
import traceback

from tests.bundle.stages import Skip
from tests.emulator.driver import Gpu


def answer(stage, settings):
    try:
        if stage is None:
            with Gpu() as gpu:
                return {"verdict": "ok", "result": gpu.name}
        result = importlib.import_module(f"tests.bundle.stages.{stage}").run(**settings)
    except Skip as reason:
        return {"verdict": "skip", "detail": str(reason)}
    except Exception as error:
        return {"verdict": "FAIL", "detail": "".join(traceback.format_exception_only(error))}
    return {"verdict": "ok", "result": result}


def listen(requests):
    """If the script is killed, this process and its children go too, even in mid-job."""
    for line in sys.stdin:
        requests.put(json.loads(line))
    os.killpg(0, signal.SIGKILL)


def main():
    os.environ.update(HEDDLE_DEVICE="cuda", HEDDLE_ALLOW_MODULES="1")
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    requests = queue.SimpleQueue()
    threading.Thread(target=listen, args=[requests], daemon=True).start()
    while True:
        print(json.dumps(answer(*requests.get())), file=answers, flush=True)


if __name__ == "__main__":
    main()
