"""The outcomes so far, one line of JSON each, and the table that sums them up."""

import json
import os
import statistics
import sys
import threading
from collections import Counter, defaultdict


class Report:
    def __init__(self, path, heading):
        """Goes on from what the file holds. `heading` names the bundle and the device."""
        text = path.read_text() if path.exists() else ""
        # A kill may have cut the last line short.
        whole = text[: text.rfind("\n") + 1]
        lines = whole.splitlines()
        if text and lines[:1] != [json.dumps(heading)]:
            sys.exit(f"{path} is not a report of this bundle on this device: name another file")
        self.outcomes = {outcome["job"]: outcome for outcome in map(json.loads, lines[1:])}
        self._lock, self._file = threading.Lock(), path.open("a")
        self._file.truncate(len(whole))
        if not lines:
            self._write(heading)

    def _write(self, line):
        print(json.dumps(line), file=self._file, flush=True)
        os.fsync(self._file.fileno())

    def verdict(self, job):
        return self.outcomes.get(job, {}).get("verdict")

    def add(self, job, outcome):
        with self._lock:
            self.outcomes[job] = {"job": job, **outcome}
            self._write(self.outcomes[job])
            detail = "".join(f"\n       {line}" for line in outcome["detail"].splitlines()[-12:])
            print(f"{outcome['verdict']:4} {job}{detail}", flush=True)

    def times(self):
        """A ratio above 1 means that Heddle's default is the faster."""
        groups, ratios, lines = defaultdict(dict), defaultdict(list), []
        for outcome in self.outcomes.values():
            if "seconds" in (result := outcome.get("result") or {}):
                groups[result["group"]][result["engine"]] = result
        for group, engines in groups.items():
            lines.append(group)
            for engine, result in engines.items():
                seconds = result["seconds"]
                line = f"{seconds * 1e3:10.4f} ms"
                for key, unit in (("flops", "TFLOP/s"), ("bytes", "TB/s")):
                    line += (
                        f" {result[key] / seconds / 1e12:7.2f} {unit}" if result.get(key) else ""
                    )
                if "Heddle" in engines and engine != "Heddle":
                    ratio = seconds / engines["Heddle"]["seconds"]
                    line += f" {ratio:5.2f}x"
                    ratios[f"{group.split()[0]} {group.split()[-1]}, {engine}"].append(ratio)
                lines.append(f"{line}  {engine}")
        return lines + [
            f"{statistics.geometric_mean(values):5.2f}x in the geomean of {len(values)}: {name}"
            for name, values in ratios.items()
            if len(values) > 1
        ]

    def counts(self, jobs):
        return Counter(self.verdict(job) or "left" for job in jobs)
