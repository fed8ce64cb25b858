"""The options of a session and of a run."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from heddle import _native
from heddle.onnx import _errors


class GraphOptimizationLevel(enum.IntEnum):
    """Heddle optimizes alike at every level."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Has no effect."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """Has no effect."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no configuration entry {key!r}")
    return entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions:
    """The first four fields count. The rest tune ONNX Runtime's own machinery.

    A configuration entry "heddle.NAME" sets Heddle's option NAME.
    """

    intra_op_num_threads: int = 0
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _entries: dict[str, str] = field(default_factory=dict)
    _dimensions: dict[str, int] = field(default_factory=dict)
    _providers: list[tuple[str, dict[str, str]]] = field(default_factory=list)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Stores a configuration entry."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """Raises RuntimeError if there is no such entry."""
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Admits only this size for the dimensions of that name."""
        self._dimensions[name] = size

    def add_provider(self, name: str, options: dict[str, str]) -> None:
        """Counts if the session is given no providers of its own."""
        self._providers.append((name, options))

    def has_providers(self) -> bool:
        """Whether `add_provider` was called."""
        return bool(self._providers)

    def add_initializer(self, name: str, value: object) -> NoReturn:
        """Refused, since weights are compiled into the module."""
        raise _errors.NotImplemented("Heddle takes a model's weights only from its files")

    def add_external_initializers(self, names: Sequence[str], values: object) -> NoReturn:
        """Refused, like `add_initializer`."""
        self.add_initializer("", values)

    def register_custom_ops_library(self, path: str) -> NoReturn:
        """Refused, since such a library needs ONNX Runtime."""
        raise _errors.NotImplemented(
            f"{path} needs ONNX Runtime: use that, with heddle.onnx.provider_library()"
        )


@dataclass(slots=True, eq=False)
class RunOptions:
    """Only `terminate` has an effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    _entries: dict[str, str] = field(default_factory=dict)
    _termination: "_native.onnx.Termination" = field(default_factory=_native.onnx.Termination)

    @property
    def terminate(self) -> bool:
        """While it is set, the runs that have these options fail, also those under way."""
        return self._termination.is_set

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._termination.is_set = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Stores a configuration entry."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """Raises RuntimeError if there is no such entry."""
        return _entry(self._entries, key)
