"""Just enough of the CUDA driver to run PTX, on the emulator or on a GPU. It needs only NumPy."""

import ctypes
from contextlib import ExitStack
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p

import numpy as np


class DriverError(RuntimeError):
    def __init__(self, call, name, log=""):
        super().__init__(f"{call} gave {name}" + (f": {log}" if log else ""))
        self.name = name


class LaunchAttribute(ctypes.Structure):
    _fields_ = (("id", c_int), ("padding", c_int), ("value", c_uint32 * 16))


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("shared", c_uint32),
        ("stream", c_void_p),
        ("attributes", ctypes.POINTER(LaunchAttribute)),
        ("attribute_count", c_uint32),
    )


def three(size):
    return (*np.atleast_1d(size).tolist(), 1, 1)[:3]


class Gpu(ExitStack):
    """One device and one stream, for a `with` block that frees all that was made in it."""

    def __init__(self, library="libcuda.so.1", device=0):
        super().__init__()
        self.library = ctypes.CDLL(str(library))
        self.device = device
        self.call("cuInit", 0)
        self.context = self.create("cuDevicePrimaryCtxRetain", None, device)
        self.callback(self.library.cuDevicePrimaryCtxRelease_v2, device)
        self.call("cuCtxPushCurrent_v2", self.context)
        self.callback(self.library.cuCtxPopCurrent_v2, byref(c_void_p()))
        self.stream = self.new_stream()

    def call(self, name, *arguments, log=None):
        code = getattr(self.library, name)(*arguments)
        if code != 0:
            text = c_char_p()
            self.library.cuGetErrorName(code, byref(text))
            raise DriverError(name, text.value.decode(), log.value.decode() if log else "")

    def create(self, name, destroy, *arguments, log=None):
        handle = c_void_p()
        self.call(name, byref(handle), *arguments, log=log)
        if destroy:
            self.callback(getattr(self.library, destroy), handle)
        return handle

    def new_stream(self):
        return self.create("cuStreamCreate", "cuStreamDestroy_v2", 1)

    @property
    def name(self):
        text = ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", text, len(text), self.device)
        return text.value.decode()

    @property
    def capability(self):
        """90 for an H100."""
        major, minor = c_int(), c_int()
        self.call("cuDeviceGetAttribute", byref(major), 75, self.device)
        self.call("cuDeviceGetAttribute", byref(minor), 76, self.device)
        return major.value * 10 + minor.value

    def allocate(self, size):
        return self.create("cuMemAlloc_v2", "cuMemFree_v2", c_size_t(size))

    def copy(self, to, source, size, stream=None):
        self.call("cuMemcpyAsync", to, source, c_size_t(size), stream or self.stream)

    def upload(self, array):
        array = np.ascontiguousarray(array)
        pointer = self.allocate(array.nbytes)
        self.copy(pointer, c_void_p(array.ctypes.data), array.nbytes)
        self.synchronize()
        return pointer

    def download(self, pointer, shape, dtype):
        array = np.empty(shape, dtype)
        self.copy(c_void_p(array.ctypes.data), pointer, array.nbytes)
        self.synchronize()
        return array

    def synchronize(self, stream=None):
        self.call("cuStreamSynchronize", stream or self.stream)

    def load(self, ptx, entry):
        log = ctypes.create_string_buffer(4096)
        options, values = (c_int * 2)(5, 6), (c_void_p * 2)(ctypes.addressof(log), len(log))
        module = self.create(
            "cuModuleLoadDataEx", "cuModuleUnload", ptx.encode(), 2, options, values, log=log
        )
        return self.create("cuModuleGetFunction", None, module, entry.encode())

    def tensor_map(self, pointer, element, sizes, strides, box, swizzle=0):
        """The innermost axis comes first, and has no stride. The others' are in bytes."""
        room = np.zeros(256, np.uint8)
        result = room[-room.ctypes.data % 128 :][:128]
        rank = len(sizes)
        self.call(
            "cuTensorMapEncodeTiled",
            c_void_p(result.ctypes.data),
            element,
            rank,
            pointer,
            (c_uint64 * rank)(*sizes),
            (c_uint64 * rank)(*strides),
            (c_uint32 * rank)(*box),
            (c_uint32 * rank)(*[1] * rank),
            *(0, swizzle, 0, 0),
        )
        return result

    def launch(self, function, arguments, grid=1, threads=32, shared=0, cluster=1, overlaps=False):
        """An argument is a device pointer, or a NumPy scalar or array that is passed by value."""
        values = [np.array(a.value or 0, "u8") if isinstance(a, c_void_p) else a for a in arguments]
        values = [np.asarray(value) for value in values]
        pointers = (c_void_p * len(values))(*[value.ctypes.data for value in values])
        chosen = [(4, 0, three(cluster))] * (cluster != 1) + [(6, 0, (1,))] * overlaps
        attributes = (LaunchAttribute * len(chosen))(*chosen)
        config = LaunchConfig(
            three(grid),
            three(threads),
            shared,
            self.stream,
            attributes,
            len(chosen),
        )
        self.call("cuFuncSetAttribute", function, 8, shared)
        self.call("cuLaunchKernelEx", byref(config), function, pointers, None)
