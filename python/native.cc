// heddle._native, which holds the bindings of every interface.
#include "native.h"

#include <csignal>

#include "api/loader/compiler_process.h"
#include "gil.h"
#include "tensor_casters.h"

namespace nb = nanobind;

namespace heddle::python {
namespace {

/// Raises KeyboardInterrupt if Ctrl-C is about to. A handler of the program's own runs only after
/// the call, since locks are held here.
bool raisesKeyboardInterrupt() {
  if (!isMainThread()) return false;
  const nb::gil_scoped_acquire held;
  if (PyOS_InterruptOccurred() == 0) return false;
  const nb::module_ signals = nb::module_::import_("_signal");
  if (!signals.attr("getsignal")(SIGINT).is(signals.attr("default_int_handler"))) {
    PyErr_SetInterrupt();
    return false;
  }
  PyErr_SetNone(PyExc_KeyboardInterrupt);
  return true;
}

}  // namespace
}  // namespace heddle::python

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);  // A program may well end while it holds an interpreter.
  module.attr("VERSION") = HEDDLE_VERSION;
  heddle::loader::CompilerProcess::isInterrupted = heddle::python::raisesKeyboardInterrupt;
  heddle::python::bindTensors(module);
  heddle::python::bindOperations(module);
  heddle::python::bindMath(module);
  heddle::python::bindNn(module);
  heddle::python::bindTransforms(module);
  heddle::python::bindLanguageModels(module);
  heddle::python::bindOnnx(module);
  heddle::python::bindTflite(module);
  heddle::python::bindWith(module);
  heddle::python::explainMistakes(module);
  for (const char* name : {"layers", "Layout", "Mesh", "Model", "SparseTensor", "TensorBase"})
    heddle::python::explainMistakes(module.attr(name));
}
