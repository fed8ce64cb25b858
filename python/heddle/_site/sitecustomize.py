"""`heddle with` puts this folder on PYTHONPATH, so that Python runs this file as it starts.

That may be any Python, with or without Heddle: this imports little, and keeps to old syntax.
"""

import importlib.machinery
import importlib.util
import os
import sys


def _run(spec: "importlib.machinery.ModuleSpec | None") -> None:
    if spec and spec.loader:
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


_HERE = os.path.realpath(os.path.dirname(__file__))
_IMPORTS = os.path.join(os.path.dirname(_HERE), "_imports.py")
# Under its own name, but without its package, which takes NumPy and a tenth of a second.
_run(importlib.util.spec_from_file_location("heddle._imports", _IMPORTS))
sys.modules["heddle._imports"].serve()

# The installation's own sitecustomize, which this one hides.
sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != _HERE]
_run(importlib.machinery.PathFinder.find_spec("sitecustomize"))
