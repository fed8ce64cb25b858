"""Heddle's C library, through ctypes alone."""

import ctypes


class Allocation(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("bytes", ctypes.c_size_t))


class Runner:
    """A model or module at its declared shapes. Errors are explained on standard error."""

    def __init__(self, library, path, signature=None):
        self.library = ctypes.CDLL(str(library))
        self.model = self.pointer("ModelCreateFromFile", bytes(path))
        self.interpreter = self.pointer("InterpreterCreate", self.model, None)
        self.kind, self.handle = "Interpreter", self.interpreter
        if signature:
            self.kind = "SignatureRunner"
            self.handle = self.pointer(
                "InterpreterGetSignatureRunner", self.interpreter, signature.encode()
            )
        self.check(f"{self.kind}AllocateTensors", self.handle)

    def close(self):
        if self.handle != self.interpreter:
            self.call("SignatureRunnerDelete", self.handle, returns=None)
        self.call("InterpreterDelete", self.interpreter, returns=None)
        self.call("ModelDelete", self.model, returns=None)

    def call(self, name, *arguments, returns=ctypes.c_int):
        function = getattr(self.library, f"TfLite{name}")
        function.restype = returns
        return function(*arguments)

    def pointer(self, name, *arguments):
        if value := self.call(name, *arguments, returns=ctypes.c_void_p):
            return ctypes.c_void_p(value)
        raise RuntimeError(f"TfLite{name} failed")

    def check(self, name, *arguments):
        if self.call(name, *arguments):
            raise RuntimeError(f"TfLite{name} failed")

    def tensor(self, side, position):
        """A signature's ports must have the names that hand-written kernels get."""
        key = position if self.kind == "Interpreter" else f"{side.lower()}{position}".encode()
        return self.pointer(f"{self.kind}Get{side}Tensor", self.handle, key)

    def write(self, position, array):
        data = array.tobytes()
        if data:
            tensor = self.tensor("Input", position)
            self.check("TensorCopyFromBuffer", tensor, data, ctypes.c_size_t(len(data)))

    def read(self, position):
        tensor = self.tensor("Output", position)
        size = self.call("TensorByteSize", tensor, returns=ctypes.c_size_t)
        return ctypes.string_at(self.pointer("TensorData", tensor), size) if size else b""

    def bind(self, side, position, pointer, size):
        """Makes a port of the first entry point use that memory."""
        index = self.call(f"InterpreterGet{side}TensorIndex", self.interpreter, position)
        allocation = ctypes.byref(Allocation(pointer, size))
        flags = ctypes.c_int64(0)
        self.check(
            "InterpreterSetCustomAllocationForTensor", self.interpreter, index, allocation, flags
        )

    def invoke(self):
        self.check(f"{self.kind}Invoke", self.handle)
