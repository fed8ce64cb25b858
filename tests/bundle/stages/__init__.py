"""The bundle's stages. Each file here is one, and holds:

ORDER     A number. The lowest runs first.
SECONDS   The time limit for one job.
PARALLEL  Whether its jobs may run at once, as those that time something may not.
plan      From a `Packer`, yields each job's name and a function that packs it. That function gives
          the job's settings, which must suit JSON. A setting `needs` names an earlier job, as
          "stage: name", whose failure has this one skipped.
run       Takes the other settings, on the machine under test, where only NumPy is sure to be. It
          fails by any exception, and is skipped by `Skip`. It may give a dictionary for the report.
          Those with a `group`, an `engine` and `seconds` make up the table of times.
"""

import importlib
import pkgutil
from pathlib import Path

# Of the unpacked bundle.
ROOT = Path(__file__).resolve().parents[3]


class Skip(Exception):
    """The machine lacks what the job needs."""


def load():
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    stages = {name: importlib.import_module(f"{__name__}.{name}") for name in names}
    return dict(sorted(stages.items(), key=lambda stage: stage[1].ORDER))
