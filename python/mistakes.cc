// nanobind answers an argument of the wrong type with a list of C++ signatures. Here each function
// gets a shell that has heddle/_mistakes.py reword that, and costs a call that succeeds nothing.
#include <deque>

#include "tensor_casters.h"

namespace nb = nanobind;

namespace heddle::python {
namespace {

PyObject* call(PyObject* function, PyObject* const* arguments, Py_ssize_t count, PyObject* names) {
  PyObject* result = PyObject_Vectorcall(function, arguments, count, names);
  if (result != nullptr || PyErr_ExceptionMatches(PyExc_TypeError) == 0) return result;
  nb::python_error error;
  try {
    nb::list values;
    for (Py_ssize_t i = 0; i < count + (names != nullptr ? PyTuple_GET_SIZE(names) : 0); ++i)
      values.append(nb::handle(arguments[i]));
    nb::module_::import_("heddle._mistakes")
        .attr("explain")(error.value(), values, names != nullptr ? nb::handle(names) : nb::tuple());
    error.restore();
  } catch (nb::python_error& explained) {
    explained.restore();
  }
  return nullptr;
}

nb::object shellOf(nb::handle name, nb::handle function) {
  struct Definition {
    std::string name;
    std::string doc;
    PyMethodDef method;
  };
  // Never destroyed, like the functions.
  static auto* const definitions = new std::deque<Definition>;
  Definition& own = definitions->emplace_back(
      Definition{nb::cast<std::string>(name), nb::cast<std::string>(function.attr("__doc__"))});
  own.method = {own.name.c_str(), reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call)),
                METH_FASTCALL | METH_KEYWORDS, own.doc.c_str()};
  const nb::object module = function.attr("__module__");
  return nb::steal(PyCFunction_NewEx(&own.method, function.ptr(), module.ptr()));
}

}  // namespace

void explainMistakes(nb::handle scope) {
  const auto members = nb::cast<nb::dict>(scope.attr("__dict__").attr("copy")());
  const auto isA = [](nb::handle member, const char* kind) {
    return member.type().attr("__name__").equal(nb::str(kind));
  };
  for (const auto [name, member] : members) {
    if (isA(member, "nb_func")) nb::setattr(scope, name, shellOf(name, member));
  }
  // The stable ABI has no cheap shell for a method, so there those keep nanobind's words.
#ifndef Py_LIMITED_API
  for (const auto [name, member] : members) {
    if (isA(member, "nb_method"))
      nb::setattr(scope, name, nb::steal(PyInstanceMethod_New(shellOf(name, member).ptr())));
  }
  // A class's own shortcut would go straight to its constructor.
  if (scope.is_type()) reinterpret_cast<PyTypeObject*>(scope.ptr())->tp_vectorcall = nullptr;
#endif
}

}  // namespace heddle::python
