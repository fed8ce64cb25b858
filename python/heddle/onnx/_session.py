"""InferenceSession, and the choice of its device."""

import datetime
import os
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from heddle import _native
from heddle._context import option_text
from heddle.onnx import _errors
from heddle.onnx._graph import Graph, ModelMetadata, NodeArg
from heddle.onnx._options import RunOptions, SessionOptions
from heddle.onnx._values import IOBinding, OrtValue

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions = Sequence[Mapping[str, Any]]


def _device_for(providers: Providers, provider_options: ProviderOptions | None) -> str:
    """That of the first provider that is available. The CPU comes after them all."""
    if isinstance(providers, str):
        raise ValueError("'providers' should be a sequence of names")
    if provider_options is not None and len(provider_options) != len(providers):
        raise ValueError("'providers' and 'provider_options' should be the same length")
    for i, provider in enumerate(providers):
        name, options = (provider, {}) if isinstance(provider, str) else provider
        if name == CPU:
            break
        index = int((provider_options[i] if provider_options else options).get("device_id", 0))
        device = f"cuda:{index}" if index else "cuda"
        reason = _native.onnx.why_no_gpu(device) if name == CUDA else "Heddle has none such"
        if not reason:
            return device
        warnings.warn(f"Specified provider '{name}' is not available: {reason}", stacklevel=4)
    return "cpu"


class InferenceSession:
    """Compiles an ONNX model, or finds it in the cache, and runs it. Threads may share one.

    `heddle_options` sets Heddle's own options, such as {"precision": "bf16"}.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        *,
        heddle_options: Mapping[str, object] | None = None,
        **kwargs: object,
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise TypeError(f"Unable to load from type '{type(path_or_bytes)}'")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"expected heddle.onnx.SessionOptions, not {type(sess_options)}")
        # Programs read these two, although they are private in ONNX Runtime as well.
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._options = options = sess_options or SessionOptions()
        self._started = time.time_ns()

        settings: dict[str, object] = {}
        if options.enable_profiling:
            now = datetime.datetime.now().strftime("%Y-%m-%d_%H-%M-%S_%f")
            settings["trace"] = os.path.abspath(f"{options.profile_file_prefix}_{now}.json")
        for key, value in options._entries.items():
            if key.startswith("heddle."):
                settings[key.removeprefix("heddle.")] = value
        settings |= heddle_options or {}
        self._settings = [(name, option_text(name, value)) for name, value in settings.items()]
        self.set_providers(providers, provider_options)
        if options.optimized_model_filepath:
            contents = self._model_bytes or Path(self._model_path or "").read_bytes()
            target = Path(options.optimized_model_filepath)
            # Heddle's optimized form is in the cache, so the model stands for it.
            if not (self._model_path and target.exists() and target.samefile(self._model_path)):
                target.write_bytes(contents)

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Loads the model again, for the device that the providers mean."""
        device = _device_for(providers or self._options._providers, provider_options)
        is_path = self._model_path is not None
        model = self._model_bytes or os.fsencode(self._model_path or "")
        source = _native.onnx.Source(model, is_path, self._settings, device)
        self._graph = self._compile(source)
        self._source = source
        driver, _, ordinal = source.device().partition(":")
        self._gpu = int(ordinal or 0) if driver == "cuda" else None
        self._overriding: dict[tuple[str, ...], Graph] = {}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Gives new arrays: the named outputs, or with no names all. It releases the GIL."""
        graph = self._graph
        if input_feed.keys() != graph.input_names:
            graph = self._graph_for(input_feed)
        return graph.run(
            output_names, input_feed, run_options._termination if run_options else None
        )

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """Like `run`."""
        return [OrtValue(x) for x in self.run(output_names, input_dict_ort_values, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(outputs, user_data, error)` in another thread. No error is ""."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, error = self.run(output_names, feed, run_options), ""
            except Exception as failure:
                outputs, error = [], str(failure)
            callback(outputs, user_data, error)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        """A new binding, with nothing bound."""
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Leaves the results in `iobinding`."""
        bound = iobinding._outputs
        if iobinding._session is not self or not bound:
            raise RuntimeError("the binding must be this session's, and have an output")
        if any(x._is_on_gpu for x in iobinding._inputs.values()):
            self._synchronize()
        results = self._graph_for(iobinding._inputs).run(
            list(bound),
            iobinding._inputs,
            run_options._termination if run_options else None,
            {name: x._array for name, x in bound.items() if isinstance(x, OrtValue)},
        )
        iobinding._results = [
            x if isinstance(x, OrtValue) else OrtValue(result, x)
            for x, result in zip(bound.values(), results, strict=True)
        ]

    def get_inputs(self) -> list[NodeArg]:
        """Those that every run needs."""
        return list(self._graph.inputs)

    def get_outputs(self) -> list[NodeArg]:
        """In the order in which `run` gives them."""
        return list(self._graph.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Inputs with a default. The first run that feeds a new set of them compiles."""
        return list(self._graph.overridable)

    def get_modelmeta(self) -> ModelMetadata:
        """What the file says about the model."""
        return self._graph.metadata

    def get_session_options(self) -> SessionOptions:
        """Those that it was made with."""
        return self._options

    def get_providers(self) -> list[str]:
        """The CUDA provider comes first if the model runs on a GPU."""
        return [CPU] if self._gpu is None else [CUDA, CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """By provider."""
        gpu = {"device_id": str(self._gpu)}
        return {name: gpu if name == CUDA else {} for name in self.get_providers()}

    def end_profiling(self) -> str:
        """The path of the trace, which is complete after every run; "" if there is none."""
        return dict(self._settings).get("trace", "")

    def get_profiling_start_time_ns(self) -> int:
        """When the session was made."""
        return self._started

    def disable_fallback(self) -> None:
        """Does nothing, since a run never moves to another provider."""

    def enable_fallback(self) -> None:
        """Does nothing, since a run never moves to another provider."""

    def _compile(self, source: "_native.onnx.Source") -> Graph:
        threads = max(self._options.intra_op_num_threads, 0)
        return Graph(source, threads, self._options._dimensions)

    def _graph_for(self, feed: Mapping[str, Any]) -> Graph:
        graph = self._graph
        if missing := [port.name for port in graph.inputs if port.name not in feed]:
            raise ValueError(
                f"Required inputs ({missing}) are missing from input feed ({list(feed)})."
            )
        extra = tuple(sorted(x for x in feed.keys() - graph.input_names if feed[x] is not None))
        if extra and extra not in self._overriding:
            for name in extra:
                if all(port.name != name for port in graph.overridable):
                    raise _errors.InvalidArgument(f"Invalid input name: {name}")
            model = self._source.without(extra)
            source = _native.onnx.Source(model, False, self._settings, self._source.device())
            self._overriding[extra] = self._compile(source)
        return self._overriding[extra] if extra else graph

    def _synchronize(self) -> None:
        if self._gpu is not None:
            _native.onnx.await_default_stream(self._gpu)
