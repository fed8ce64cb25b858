"""The C++ functions that add custom operators to a `tflite::MutableOpResolver`."""

import ctypes
import os
import sys
from collections.abc import Callable

Registerer = Callable[[int], object]

_MARK = "HeddleOpResolverLayout1"  # See op_resolver.h.


def checked_registerer(given: str | Registerer) -> Registerer:
    """From a global symbol's name, or an extension module's function.

    One that was compiled for LiteRT's resolver would write over Heddle's, so it is refused.
    """
    if isinstance(given, str):
        process = ctypes.PyDLL(None)
        try:
            function = process[given]
        except AttributeError as error:
            raise ValueError(f"Looking up symbol '{given}' failed: {error}") from None
        function.argtypes, function.restype = [ctypes.c_void_p], None
        place = (ctypes.c_char_p * 4)()  # A Dl_info, which starts with the file's name.
        process.dladdr(function, place)
        registerer: Registerer = function
        path = place[0]
    else:
        registerer = given
        path = getattr(sys.modules.get(getattr(given, "__module__", "")), "__file__", None)
    try:
        is_marked = path and hasattr(ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD), _MARK)
    except OSError:
        is_marked = False
    if not is_marked:
        raise ValueError(
            f"the registerer {given!r} is not from a library that was compiled with Heddle's "
            "headers: compile it again, or use a plug-in"
        )
    return registerer
