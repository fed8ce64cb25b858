// How tensors, element types and failures cross between C++ and Python.
//
// A Tensor parameter takes a heddle.Tensor, a Variable, a Python number, or an integer array.
// A failed Tensor, Status or Result that a function returns becomes an exception.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "api/tensor/context.h"
#include "api/tensor/operations.h"

namespace heddle::python {

/// Sets the Python exception that stands for `failure`.
void setError(const Status& failure);
void throwIfFailed(const Status& status);

template <typename T>
T valueOrThrow(Result<T> result) {
  throwIfFailed(result.status());
  return *std::move(result);
}

/// Calls back into Python. Its exceptions pass through api/tensor, which unwinds its traces.
template <typename T, typename... Args>
T callBack(nanobind::handle function, const Args&... arguments) {
  const nanobind::object result = function(arguments...);
  T converted;
  if (nanobind::try_cast(result, converted)) return converted;
  throw nanobind::type_error("a function gave something that is neither a tensor nor a number");
}

/// The context of this interpreter, made at first use.
tensor::Context& context();

bool tensorFromPython(nanobind::handle source, tensor::Tensor& tensor) noexcept;
std::vector<tensor::Index> indicesOf(const nanobind::tuple& key);
nanobind::handle tensorToPython(const tensor::Tensor& tensor) noexcept;
bool typeFromPython(nanobind::handle source, ElementType& type) noexcept;
nanobind::handle typeToPython(ElementType type) noexcept;

/// Each file of bindings adds its names to heddle._native.
void bindTensors(nanobind::module_& module);
void bindOperations(nanobind::module_& module);
void bindMath(nanobind::module_& module);
void bindNn(nanobind::module_& module);
void bindTransforms(nanobind::module_& module);
/// Has the functions of a module, or a class's methods, name an argument of the wrong type.
void explainMistakes(nanobind::handle scope);

}  // namespace heddle::python

namespace nanobind::detail {

template <>
struct type_caster<heddle::tensor::Tensor> {
  NB_TYPE_CASTER(heddle::tensor::Tensor, const_name("Tensor"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    return heddle::python::tensorFromPython(source, value);
  }
  static handle from_cpp(const Value& tensor, rv_policy, cleanup_list*) noexcept {
    return heddle::python::tensorToPython(tensor);
  }
};

/// A NumPy dtype, or anything that names one.
template <>
struct type_caster<heddle::ElementType> {
  NB_TYPE_CASTER(heddle::ElementType, const_name("numpy.dtype"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    return heddle::python::typeFromPython(source, value);
  }
  static handle from_cpp(Value type, rv_policy, cleanup_list*) noexcept {
    return heddle::python::typeToPython(type);
  }
};

template <>
struct type_caster<heddle::Status> {
  NB_TYPE_CASTER(heddle::Status, const_name("None"))

  static handle from_cpp(const Value& status, rv_policy, cleanup_list*) noexcept {
    if (status.ok()) return none().release();
    heddle::python::setError(status);
    return {};
  }
};

template <typename T>
struct type_caster<heddle::Result<T>> {
  static constexpr auto Name = make_caster<T>::Name;

  static handle from_cpp(heddle::Result<T> result, rv_policy, cleanup_list* cleanup) noexcept {
    if (result.ok()) return make_caster<T>::from_cpp(*std::move(result), rv_policy::move, cleanup);
    heddle::python::setError(result.status());
    return {};
  }
};

}  // namespace nanobind::detail
