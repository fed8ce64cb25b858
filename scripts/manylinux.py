"""Makes a wheel that was built on Debian 12 a manylinux_2_28 one: scripts/manylinux.py WHEEL.

glibc gave many old functions new version names, above all when it merged its libraries. This takes
those names off, after checking that each function is an old one. auditwheel then confirms the tag.
"""

import os
import platform
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from auditwheel.wheeltools import InWheel
from elftools.elf.elffile import ELFFile

OLDEST = (2, 28)
SYSTEM = Path(f"/lib/{platform.machine()}-linux-gnu")
UNVERSIONED = 1


def release(version: str) -> tuple[int, ...]:
    """Empty for a version that is not one of glibc's."""
    return tuple(map(int, version[6:].split("."))) if version.startswith("GLIBC_2") else ()


def symbols(elf: Any) -> Iterator[tuple[int, Any, int]]:
    """Each dynamic symbol, after its number and before that of its version."""
    versions = elf.get_section_by_name(".gnu.version").data()
    for number, symbol in enumerate(elf.get_section_by_name(".dynsym").iter_symbols()):
        yield number, symbol, struct.unpack_from("H", versions, 2 * number)[0] & 0x7FFF


@cache
def old_functions() -> set[str]:
    """Those that mean the same whichever version a reference with none finds."""
    found = set()
    for library in ("libc.so.6", "libm.so.6"):
        elf: Any = ELFFile.load_from_path(str(SYSTEM / library))
        definitions = elf.get_section_by_name(".gnu.version_d").iter_versions()
        releases = {entry["vd_ndx"]: release(next(names).name) for entry, names in definitions}
        addresses: dict[str, dict[tuple[int, ...], int]] = {}
        for _, symbol, version in symbols(elf):
            if releases.get(version):
                addresses.setdefault(symbol.name, {})[releases[version]] = symbol["st_value"]
        for name, known in addresses.items():
            if min(known) > OLDEST:
                continue
            # It finds the version from glibc's first release if there is one, and else the latest.
            old = known.get(releases[2]) or known[max(x for x in known if x <= OLDEST)]
            # The old mathematical functions differ only in calling matherr.
            if library == "libm.so.6" or old == known[max(known)]:
                found.add(name)
    return found


def unversion(path: Path, provided: set[str]) -> None:
    """`provided` are the names that the program which loads this file defines."""
    data = bytearray(path.read_bytes())
    elf: Any = ELFFile.load_from_path(str(path))
    needs = elf.get_section_by_name(".gnu.version_r")
    entries, start = [], needs["sh_offset"]
    for need, versions in needs.iter_versions():
        offset = start + need["vn_aux"]
        for version in versions:
            if release(version.name):
                entries.append((release(version.name), offset, version))
            offset += version["vna_next"]
        start += need["vn_next"]
    first, too_new = min(entries)[2], set()
    for number, offset, version in entries:
        if number > OLDEST:
            too_new.add(version["vna_other"])
            struct.pack_into("I", data, offset, first["vna_hash"])
            struct.pack_into("I", data, offset + 8, first["vna_name"])
    table = elf.get_section_by_name(".gnu.version")["sh_offset"]
    for index, symbol, version in symbols(elf):
        if version in too_new:
            if symbol.name not in old_functions() | provided:
                sys.exit(f"{path.name} needs {symbol.name}: add it to cmake/wheel/old_glibc.c")
            struct.pack_into("H", data, table + 2 * index, UNVERSIONED)
    path.write_bytes(data)


def main() -> None:
    wheel = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        edited = Path(scratch, wheel.name)
        with InWheel(wheel, edited) as root:
            command = symbols(ELFFile.load_from_path(root / "heddle/heddle"))
            exported = {x.name for _, x, _ in command if x["st_shndx"] != "SHN_UNDEF"}
            for path in root.rglob("*"):
                if path.is_file() and path.read_bytes().startswith(b"\x7fELF"):
                    unversion(path, exported if path.parent.name == "libs" else set())
        tag = f"manylinux_{OLDEST[0]}_{OLDEST[1]}_{platform.machine()}"
        repair = ["repair", "--plat", tag, "--only-plat", "--wheel-dir", str(wheel.parent)]
        tools = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        subprocess.run(
            [sys.executable, "-m", "auditwheel", *repair, edited],
            check=True,
            env=os.environ | tools,
        )
    wheel.unlink()


if __name__ == "__main__":
    main()
