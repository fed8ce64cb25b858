"""Runs clang-tidy on the named files, with the compile commands of build/.

Most of a run goes to walking the headers, so the files of one target are first checked as a single
text. If that fails, be it only for a name that two of them define, each is checked alone.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = ["clang-tidy-22", "--quiet", "--config-file=.clang-tidy"]
BATCH_FILES = 10
INCLUDE = re.compile(r'#include (<.*>|".*\.h")')

Flags = tuple[str, ...]


def flags_by_file() -> dict[Path, Flags]:
    commands = json.loads(Path("build/compile_commands.json").read_text())
    words = {Path(entry["file"]).resolve(): shlex.split(entry["command"]) for entry in commands}
    return {file: tuple(command[1 : command.index("-o")]) for file, command in words.items()}


def joined(files: list[Path]) -> str:
    """One text, in which a header counts as included twice only if one file does that."""
    lines: list[str] = []
    included: set[str] = set()
    for file in files:
        own = file.read_text().splitlines()
        lines += [line for line in own if line not in included]
        included.update(filter(INCLUDE.fullmatch, own))
    return "\n".join(lines) + "\n"


def pass_together(files: list[Path], flags: Flags) -> bool:
    with tempfile.NamedTemporaryFile("w", suffix=files[0].suffix) as text:
        text.write(joined(files))
        text.flush()
        command = [*TIDY, text.name, "--", *flags, f"-iquote{files[0].parent}"]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0


def passes_alone(file: Path) -> bool:
    return subprocess.run([*TIDY, "-p", "build", str(file)], check=False).returncode == 0


def main(names: list[str]) -> bool:
    known = flags_by_file()
    targets: dict[tuple[Path, Flags], list[Path]] = defaultdict(list)
    for file in sorted(Path(name).resolve() for name in names):
        targets[file.parent, known.get(file, ())].append(file)
    batches = []
    for (_, flags), files in targets.items():
        count = -(-len(files) // BATCH_FILES)
        batches += [(files[first::count], flags) for first in range(count)]

    def remaining(files: list[Path], flags: Flags) -> list[Path]:
        return [] if len(files) > 1 and flags and pass_together(files, flags) else files

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        groups = list(pool.map(lambda batch: remaining(*batch), batches))
        return all(list(pool.map(passes_alone, [file for group in groups for file in group])))


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
