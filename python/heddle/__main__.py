"""The `heddle` command, which but for language models is a native program in the package."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from heddle import _native


def main() -> NoReturn:
    if sys.argv[1:2] in (["generate"], ["chat"], ["serve"]):
        from heddle import _llm_command

        sys.exit(_llm_command.main(sys.argv[1], sys.argv[2:]))
    program = Path(str(_native.__file__)).with_name("heddle")
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
