"""The `heddle` command, which the package carries as a native program."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from heddle import _native


def main() -> NoReturn:
    program = Path(str(_native.__file__)).with_name("heddle")
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
