"""What a trace has read besides its arguments' values, and the check that it is still the same.

While the body runs, a `Recorder` sees each Python function that starts, and takes from its bytecode
the names that it loads. It follows those names from the body, the arguments and the globals,
through closures, attributes and containers. Each link on the way becomes a guard, with the value
that it had before the body could change it. An attribute counts on every object that is reached
and has it, so a guard may be needless, and costs a trace at worst.
"""

from __future__ import annotations

import argparse
import array
import contextlib
import contextvars
import functools
import gc
import importlib.util
import io
import operator
import random
import sys
import threading
import types
import weakref
from collections import ChainMap, UserDict, UserList, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from heddle import _native
from heddle._bytecode import Access, Space, Use, loads_of
from heddle._tensor import Tensor
from heddle._tree import flatten, split

Read = Callable[[Any], Any]
Test = Callable[[Any], bool]

_MISSING = object()
_ANY = object()

# Their code reads nothing of the user's but what it is given.
_LIBRARIES = sys.stdlib_module_names | {"heddle", "numpy", "ml_dtypes", "triton"}
# But these keep the user's settings and weights in attributes.
_STATEFUL = ("heddle._layers", "heddle._model", "heddle.optim")
_ATOMS = (
    *(type(None), bool, int, float, complex, str, bytes, range, type(...)),
    *(np.generic, np.dtype, _native.Mesh, _native.Layout),
)
_BUFFERS = (np.ndarray, bytearray, array.array, memoryview)
_COLLECTIONS = (
    *(tuple, list, dict, set, frozenset, deque),
    *(UserDict, UserList, ChainMap, types.MappingProxyType),
)
# How library code reaches what it holds.
_PARTS: dict[type, tuple[Read, ...]] = {
    **{
        kind: tuple(map(operator.attrgetter, names.split()))
        for kind, names in {
            types.MethodType: "__self__ __func__",
            types.BuiltinMethodType: "__self__",
            functools.partial: "func args keywords",
            functools.partialmethod: "func args keywords",
            functools.cached_property: "func",
            property: "fget fset",
            staticmethod: "__func__",
            classmethod: "__func__",
        }.items()
    },
    weakref.ref: (operator.call,),
    contextvars.ContextVar: (operator.methodcaller("get", None),),
}


def _is_library(module: object) -> bool:
    if not isinstance(module, str) or module in _STATEFUL:
        return False
    return module.partition(".")[0] in _LIBRARIES


def _is_atom(value: object) -> bool:
    """Whether it is immutable throughout, and so is compared by value."""
    if type(value) is tuple:
        return all(map(_is_atom, value))
    return value is _MISSING or (issubclass(type(value), _ATOMS) and not hasattr(value, "__dict__"))


def _same(then: Any, now: Any) -> bool:
    """Unlike `==`, tells 1 from 1.0 and 0.0 from -0.0, and finds NaN equal to itself."""
    if then is now or then is _ANY:
        return True
    if type(then) is not type(now):
        return False
    if type(then) is tuple:
        return len(then) == len(now) and (
            all(map(operator.is_, then, now)) or all(map(_same, then, now))
        )
    return repr(then) == repr(now) if isinstance(then, float | np.generic) else bool(then == now)


def _contents(collection: Any) -> tuple[Any, ...]:
    if isinstance(collection, Mapping):
        return (*collection.keys(), *collection.values())
    return tuple(collection)


def _metadata(buffer: Any) -> tuple[Any, ...]:
    view = np.asarray(buffer)
    return view.shape, view.dtype


def _bytes(buffer: Any) -> tuple[Any, ...]:
    return *_metadata(buffer), np.asarray(buffer).tobytes()


def _frozen(state: object) -> object:
    if isinstance(state, dict):
        return tuple(map(_frozen, state.values()))
    return state.tobytes() if isinstance(state, np.ndarray) else state


def _random_state(source: Any) -> object:
    """None unless it is a generator of random numbers, or NumPy's module of them."""
    if issubclass(type(source), random.Random):
        return object() if isinstance(source, random.SystemRandom) else source.getstate()
    if source is np.random or issubclass(type(source), np.random.RandomState):
        return _frozen(source.get_state(legacy=False))
    if issubclass(type(source), np.random.Generator):
        return _frozen(source.bit_generator.state)
    return None


def _global_random_state() -> object:
    return random.getstate(), _random_state(np.random)


def _variable_readers(function: Any) -> dict[str, Read]:
    """For the variables that a function does not get from its caller."""

    def cell(place: int, function: Any) -> Any:
        try:
            return function.__closure__[place].cell_contents
        except ValueError:
            return _MISSING

    code = function.__code__
    readers: dict[str, Read] = {
        name: functools.partial(cell, place) for place, name in enumerate(code.co_freevars)
    }
    for place in range(-len(function.__defaults__ or ()), 0):
        readers[code.co_varnames[code.co_argcount + place]] = lambda f, i=place: f.__defaults__[i]  # type: ignore[misc]
    for name in function.__kwdefaults__ or ():
        readers[name] = lambda f, name=name: f.__kwdefaults__[name]  # type: ignore[misc]
    return readers


# Reads a value from the one at an earlier place. It holds if that has the id, or passes the test.
_Guard = tuple[int, Read, int, Test | None]


class Guards:
    """Keeps no object alive. When one dies, they never hold again, and `on_expiry` is called."""

    def __init__(self, on_expiry: Callable[[], None]) -> None:
        self.steps: list[_Guard] = []
        self.references: list[object] = []
        self.is_expired = False
        self.on_expiry = on_expiry

    def hold(self, roots: Sequence[object]) -> bool:
        values: list[Any] = [roots]
        try:
            for source, read, identity, test in self.steps:
                value = read(values[source])
                if id(value) != identity and (test is None or not test(value)):
                    return False
                values.append(value)
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            return False
        return not self.is_expired


def _expire(guards: weakref.ref[Guards], _: object) -> None:
    if (alive := guards()) is not None and not alive.is_expired:
        alive.is_expired = True
        alive.on_expiry()


class _Namespace(NamedTuple):
    """Names that code may turn out to load, with the values that they had when it was reached."""

    place: int
    values: dict[str, Any]
    reader: Callable[[str], Read]
    is_open: bool = False  # Reflection may load any of them.


class Recorder:
    """Makes the guards of one trace. A value is known by its place among theirs."""

    def __init__(self, roots: Sequence[object], on_expiry: Callable[[], None]) -> None:
        self.guards = Guards(on_expiry)
        self._values: list[Any] = [roots]
        self._places: dict[tuple[int, Hashable], int] = {}
        self._pending: list[tuple[int, Use]] = []
        self._visited: set[tuple[int, Use | None]] = set()
        # The values of those that the body changes without looking, in case it looks later.
        self._unseen: dict[Hashable, Any] = {}
        # Globals have the id of their dict in place of a Space.
        self._namespaces: dict[Hashable, list[_Namespace]] = defaultdict(list)
        self._uses: dict[Hashable, dict[str, set[Use]]] = defaultdict(lambda: defaultdict(set))
        self._attributes_of: dict[int, list[_Namespace]] = defaultdict(list)
        self._absences: list[tuple[_Namespace, set[str]]] = []
        self._started: set[tuple[types.CodeType, int]] = set()
        self._imports: set[str] = set()
        self._is_reflective = False
        # Library code calls these.
        for name in ("__call__", "__wrapped__", "_vjp_rules"):
            self._load(Space.ATTRIBUTE, name, Use())

    def watch_root(self, index: int, *, by_identity: bool) -> None:
        read = operator.itemgetter(index)
        if by_identity:
            self._follow(0, index, read)
        else:
            self._pending.append((self._add(0, read, test=lambda _: True), Use()))
        self._settle()

    def watch(self, constant: object) -> None:
        self._follow(0, ("constant", id(constant)), lambda _: constant)
        self._settle()

    def read_attributes(self, owner: object) -> None:
        """Notes that all of them have been read, if `owner` has been reached."""
        for namespace in self._attributes_of.get(id(owner), ()):
            self._load_all(namespace)
        self._settle()

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        outer = sys.gettrace()

        def on_call(frame: types.FrameType, event: Any, argument: Any) -> Any:
            self._start(frame)
            if outer is None:
                return None
            # A debugger or a measure of coverage goes on working, and may put itself back.
            on_line = outer(frame, event, argument)
            if sys.gettrace() is outer:
                sys.settrace(on_call)
            return on_line

        random_state = _global_random_state()
        sys.settrace(on_call)
        try:
            yield
        finally:
            saw_all = sys.gettrace() is on_call
            if saw_all:
                sys.settrace(outer)
        if not saw_all or _global_random_state() != random_state:
            self.guards.is_expired = True

    def finish(self) -> Guards:
        for name in self._imports & sys.modules.keys():
            self.watch(sys.modules[name])
        for namespace, absent in self._absences:
            absent.update(self._uses[Space.ATTRIBUTE].keys() - namespace.values.keys())
            if self._is_reflective and namespace.is_open:
                self._add(namespace.place, len, test=len(namespace.values).__eq__)
        return self.guards

    def _start(self, frame: types.FrameType) -> None:
        code, scope = frame.f_code, frame.f_globals
        if code is flatten.__code__ or code is split.__code__:
            self.read_attributes(frame.f_locals["tree"])
        if (code, id(scope)) in self._started:
            return
        self._started.add((code, id(scope)))
        # The collector's callbacks interrupt the body, and are no part of it.
        callbacks = [getattr(callback, "__code__", None) for callback in gc.callbacks]
        if _is_library(scope.get("__name__")) or code in callbacks:
            return
        if not self._namespaces[id(scope)]:
            place = self._add(0, lambda _: scope, id(scope))
            self._offer(id(scope), _Namespace(place, dict(scope), operator.itemgetter))
        loads = loads_of(code)
        for space, name, use in loads.names:
            self._load(id(scope) if space is Space.GLOBAL else space, name, use)
        # An operator loads its method without naming it.
        self._load(Space.ATTRIBUTE, code.co_name, Use())
        for name in loads.imports:
            with contextlib.suppress(ImportError):
                absolute = importlib.util.resolve_name(name, scope.get("__package__"))
                self._imports.update((absolute, absolute.partition(".")[0]))
        if loads.is_reflective and not self._is_reflective:
            self._is_reflective = True
            for namespace in self._namespaces[Space.ATTRIBUTE]:
                if namespace.is_open:
                    self._load_all(namespace)
        self._settle()

    # Names meet namespaces, whichever comes first.

    def _load(self, space: Hashable, name: str, use: Use) -> None:
        if use not in self._uses[space][name]:
            self._uses[space][name].add(use)
            for namespace in self._namespaces[space]:
                if name in namespace.values:
                    self._follow_name(namespace, name, use)

    def _offer(self, space: Hashable, namespace: _Namespace) -> None:
        self._namespaces[space].append(namespace)
        for name in namespace.values.keys() & self._uses[space].keys():
            for use in self._uses[space][name]:
                self._follow_name(namespace, name, use)
        if self._is_reflective and namespace.is_open:
            self._load_all(namespace)

    def _load_all(self, namespace: _Namespace) -> None:
        for name in namespace.values:
            if not str(name).startswith("__"):
                self._follow_name(namespace, name, Use())

    def _follow_name(self, namespace: _Namespace, name: str, use: Use) -> None:
        self._unseen.setdefault((namespace.place, name), namespace.values[name])
        self._follow(namespace.place, name, namespace.reader(name), use)

    # Links become guards.

    def _add(
        self,
        source: int,
        read: Read,
        identity: int = 0,
        test: Test | None = None,
        value: Any = _ANY,
    ) -> int:
        self._values.append(read(self._values[source]) if value is _ANY else value)
        self.guards.steps.append((source, read, identity, test))
        return len(self._values) - 1

    def _follow(self, source: int, label: Hashable, read: Read, use: Use = Use()) -> None:  # noqa: B008
        link = source, label
        if link not in self._unseen:
            self._unseen[link] = read(self._values[source])
        value = self._unseen[link]
        kind = type(value)
        if use == Use((), Access.NOTHING):
            if kind in (int, float) or value is _MISSING:
                return
            if issubclass(kind, _COLLECTIONS) and _is_library(kind.__module__):
                self._unseen.setdefault(id(value), _contents(value))
                return
        if kind is Tensor and _native.is_symbolic(value):
            return  # Left there by a trace. Any use of it but this one's is refused.
        if link not in self._places:
            self._places[link] = self._add(source, read, *self._recognize(value), value)
        self._pending.append((self._places[link], use))

    def _recognize(self, value: object) -> tuple[int, Test | None]:
        kind, identity = type(value), id(value)
        if _is_atom(value):
            return identity, functools.partial(_same, value)
        if kind.__weakrefoffset__:
            on_death = functools.partial(_expire, weakref.ref(self.guards))
            self.guards.references.append(weakref.ref(value, on_death))
        elif kind.__dictoffset__ or hasattr(kind, "__slots__") or issubclass(kind, _COLLECTIONS):
            # Another that gets its id must pass the guards of its contents too.
            return 0, lambda other: id(other) == identity and type(other) is kind
        else:
            self.guards.references.append(value)
        return identity, None

    def _pin(self, place: int, read: Read) -> None:
        """Guards an atom that describes a value."""
        value = read(self._values[place])
        self._add(place, read, 0, functools.partial(_same, value), value)

    def _settle(self) -> None:
        while self._pending:
            place, use = self._pending.pop()
            value = self._values[place]
            if _is_atom(value) or (id(value), use) in self._visited:
                continue
            self._visited.add((id(value), use))
            self._enter_items(place, value, use)
            if (id(value), None) not in self._visited:
                self._visited.add((id(value), None))
                self._enter_object(place, value)

    def _enter_items(self, place: int, value: Any, use: Use) -> None:
        kind = type(value)
        if issubclass(kind, _BUFFERS):
            self._pin(place, _metadata if use == Use((), Access.METADATA) else _bytes)
            return
        if not issubclass(kind, _COLLECTIONS):
            return
        if use.keys and id(value) not in self._unseen:
            key, rest = use.keys[0], Use(use.keys[1:], use.access)
            get = getattr(kind, "__getitem__", None)
            if get is dict.__getitem__:
                self._follow(place, ("item", key), lambda d: dict.get(d, key, _MISSING), rest)
                return
            if kind in (list, tuple) and type(key) is int and -len(value) <= key < len(value):
                self._follow(place, ("item", key), operator.itemgetter(key), rest)
                return
        items = self._unseen.setdefault(id(value), _contents(value))
        pattern = tuple(item if _is_atom(item) else _ANY for item in items)
        listed = self._add(place, _contents, 0, functools.partial(_same, pattern), items)
        for index, item in enumerate(pattern):
            if item is _ANY:
                self._follow(listed, index, operator.itemgetter(index))

    def _enter_object(self, place: int, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, type | types.ModuleType):
            is_class = issubclass(kind, type)
            if not _is_library(vars(value).get("__module__" if is_class else "__name__", "types")):
                self._enter_dict(place, value, is_open=True)
                if is_class:
                    self._follow(place, ("bases",), operator.attrgetter("__bases__"))
            return
        for index, read in enumerate(_PARTS.get(kind, ())):
            self._follow(place, index, read)
        if kind is types.FunctionType:
            self._enter_function(place, value)
            return
        if kind is Tensor:
            self._pin(place, operator.attrgetter("_overwrites"))  # By kernels.
        is_own = not _is_library(kind.__module__)
        if _random_state(value) is not None:
            self._pin(place, _random_state)
        elif issubclass(kind, Iterator) and not is_own and not issubclass(kind, io.IOBase):
            self.guards.is_expired = True  # Nothing tells whether it has moved on.
        if is_own:
            self._follow(place, ("type",), type)
            self._enter_slots(place, value)
        if kind.__dictoffset__ or issubclass(kind, threading.local):
            is_record = issubclass(kind, types.SimpleNamespace | argparse.Namespace)
            self._enter_dict(place, value, is_open=is_own or is_record)

    def _enter_dict(self, place: int, owner: object, *, is_open: bool) -> None:
        # An attribute that appears may hide a class's, or end an AttributeError.
        absent: set[str] = set()
        inside = self._add(place, vars, test=absent.isdisjoint)
        namespace = _Namespace(inside, dict(self._values[inside]), operator.itemgetter, is_open)
        self._absences.append((namespace, absent))
        self._attributes_of[id(owner)].append(namespace)
        self._offer(Space.ATTRIBUTE, namespace)

    def _enter_slots(self, place: int, owner: object) -> None:
        def read(slot: Any, owner: object) -> Any:
            try:
                return slot.__get__(owner)
            except AttributeError:
                return _MISSING

        readers: dict[str, Read] = {
            name: functools.partial(read, slot)
            for base in type(owner).__mro__
            if "__slots__" in vars(base)
            for name, slot in vars(base).items()
            if type(slot) is types.MemberDescriptorType
        }
        values = {name: reader(owner) for name, reader in readers.items()}
        namespace = _Namespace(place, values, readers.__getitem__, is_open=True)
        self._attributes_of[id(owner)].append(namespace)
        self._offer(Space.ATTRIBUTE, namespace)

    def _enter_function(self, place: int, function: Any) -> None:
        readers = _variable_readers(function)
        values = {name: reader(function) for name, reader in readers.items()}
        namespace = _Namespace(place, values, readers.__getitem__)
        if _is_library(function.__globals__.get("__name__")):
            for name in function.__code__.co_freevars:
                self._follow_name(namespace, name, Use())
        else:
            self._follow(place, ("code",), operator.attrgetter("__code__"))
            self._offer(Space.VARIABLE, namespace)
        if vars(function):
            self._enter_dict(place, function, is_open=False)
