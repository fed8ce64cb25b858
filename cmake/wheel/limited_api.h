// What the bindings use of Python's C API beyond its stable ABI, written with that alone.
#pragma once

#include <Python.h>

// From Python 3.12 on, a thread has a current state only while it holds the GIL.
#define PyGILState_Check() (PyThreadState_GetDict() != nullptr ? 1 : 0)
#define PyFloat_AS_DOUBLE PyFloat_AsDouble
#define PyTuple_GET_SIZE PyTuple_Size
#define PyComplex_AsCComplex(number) \
  std::pair(PyComplex_RealAsDouble(number), PyComplex_ImagAsDouble(number))
#define PyObject_CallOneArg(function, argument) \
  PyObject_CallFunctionObjArgs(function, argument, nullptr)
#define PyUnicode_AsUTF8(text) PyUnicode_AsUTF8AndSize(text, nullptr)
