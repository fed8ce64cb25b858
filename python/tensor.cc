// heddle._native: meshes, layouts, tensors, and the ways in and out of them.
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>

#include <algorithm>
#include <array>

#include "api/tensor/function.h"
#include "api/tensor/internal/state.h"
#include "api/tensor/internal/trace.h"
#include "api/tensor/kernel.h"
#include "core/flat/function.h"
#include "gil.h"
#include "runtime/devices/cuda/gpu.h"
#include "tensor_casters.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace heddle::python {
namespace {

using tensor::Array;
using tensor::Layout;
using tensor::Mesh;
using tensor::Tensor;

/// The base of heddle.Tensor and heddle.Variable.
struct TensorObject {
  Tensor value;
  std::optional<tensor::Variable> variable;
  /// Takes the place of `value` once an item is assigned, for its updates in place and its lock.
  /// No trace knows of it.
  std::optional<tensor::Variable> cell;
  int64_t overwrites = 0;  ///< How often it has been given another value.

  Tensor read() const {
    if (variable) return variable->read();
    if (!cell) return value;
    const tensor::internal::Trace::Pause untraced;
    return tensor::Variable(*cell).read();
  }

  Status overwrite(const Tensor& next) {
    if (variable) return variable->assign(next);
    HEDDLE_TRY(next.status());
    value = next;
    cell.reset();
    ++overwrites;
    return {};
  }
};

/// Whether every call, and every run of a branch or a loop's body, would overwrite the handle too.
bool isOverwritable(const TensorObject& self) {
  tensor::internal::Trace* trace = tensor::internal::Trace::staging();
  if (trace == nullptr || self.variable) return true;
  const int32_t value = tensor::internal::stateOf(self.value).link.value;
  return self.value.isSymbolic() && value >= 0 && trace->valueOf(self.value).ok() &&
         trace->builder().isInPresentRegion(value);
}

/// Changes what this handle holds, and so no other tensor.
Status assignAt(TensorObject& self, const nb::tuple& key, const Tensor& values) {
  using tensor::internal::Trace;
  const std::vector<tensor::Index> indices = indicesOf(key);
  if (self.variable) return self.variable->assignAt(indices, values);
  if (!isOverwritable(self)) {
    return invalidArgument(
        "a tensor from outside a function, a branch or a loop cannot change while that is traced: "
        "assign to its copy(), use x.at[key].set(value), or keep it in a Variable");
  }
  if (Trace::current() != nullptr || Trace::isTaped(self.value) || Trace::isTaped(values))
    return self.overwrite(tensor::replaceAt(self.read(), indices, values));
  if (!self.cell) {
    HEDDLE_ASSIGN(tensor::Variable cell, tensor::Variable::create(self.read()));
    if (!self.cell) self.cell = std::move(cell);  // Another thread may have come in between.
    self.value = Tensor();
  }
  const Status status = tensor::Variable(*self.cell).assignAt(indices, values);
  ++self.overwrites;
  return status;
}

/// Guarded by the GIL. It is never destroyed, since daemon threads may outlive static objects.
struct ModuleState {
  tensor::ContextOptions options;
  std::optional<tensor::Context> context;
  bool hasExited = false;
  bool wasInterrupted = false;

  // What heddle/_tensor.py gives.
  nb::handle tensorClass;
  nb::handle toOperand;
  nb::handle dtypeNamed;
  nb::handle axisError;
  std::array<nb::handle, kElementTypeCount> dtypes;
};

ModuleState& moduleState() {
  static auto* const instance = new ModuleState;
  return *instance;
}

/// The innermost place outside this package that the running thread has come through.
std::string sourceLine() {
  for (auto frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame())); frame.is_valid();) {
    auto* raw = reinterpret_cast<PyFrameObject*>(frame.ptr());
    PyObject* package =
        PyDict_GetItemString(nb::steal(PyFrame_GetGlobals(raw)).ptr(), "__package__");
    if (package == nullptr || !PyUnicode_Check(package) ||
        PyUnicode_CompareWithASCIIString(package, "heddle") != 0) {
      const nb::object path = frame.attr("f_code").attr("co_filename");
      const auto text =
          nb::steal<nb::bytes>(PyUnicode_AsEncodedString(path.ptr(), "utf-8", "replace"));
      return fmt::format("{}:{}", text.c_str(), PyFrame_GetLineNumber(raw));
    }
    frame = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(raw)));
  }
  return {};
}

Status openContext() {
  ModuleState& self = moduleState();
  if (self.context) return {};
  if (self.hasExited) return invalidArgument("the interpreter is exiting");
  self.options.interrupted = [] {
    return moduleState().wasInterrupted = PyErr_CheckSignals() != 0;
  };
  self.options.aroundBlocking = [](FunctionRef<void()> stretch) {
    const GilReleased released;
    stretch();
  };
  self.options.sourceLine = &sourceLine;
  HEDDLE_ASSIGN(tensor::Context opened, tensor::Context::create(self.options));
  self.context.emplace(std::move(opened));
  return {};
}

Result<Mesh> configuredMesh() {
  HEDDLE_TRY(openContext());
  return moduleState().context->configuredMesh();
}

/// What goes wrong in work that was accepted is a RuntimeError, whatever its cause.
Status asRunFailure(const Status& status) {
  if (status.ok()) moduleState().wasInterrupted = false;
  return status.ok() ? status : Status(StatusCode::kUnavailable, std::string(status.message()));
}

/// Other ranks may count on the queued work, so it is finished, unless the user has had enough.
Status closeContext() {
  ModuleState& self = moduleState();
  self.hasExited = true;
  if (!self.context) return {};
  if (self.wasInterrupted) self.context->cancel();
  const Status status = asRunFailure(self.context->wait());
  self.context->cancel();
  self.context.reset();
  return status;
}

Tensor numberFrom(nb::handle integer) {
  int overflow = 0;
  const int64_t number = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  if (overflow == 0) return number;
  const uint64_t large = PyLong_AsUnsignedLongLong(integer.ptr());
  if (PyErr_Occurred() == nullptr) return large;
  PyErr_Clear();
  return invalidArgument("an integer does not fit 64 bits");
}

nb::dlpack::dtype dlpackTypeOf(ElementType type) {
  using enum nb::dlpack::dtype_code;
  const auto code = type == ElementType::kBool       ? Bool
                    : type == ElementType::kBFloat16 ? Bfloat
                    : flat::isFloat(type)            ? Float
                    : flat::isComplex(type)          ? Complex
                    : flat::isSigned(type)           ? Int
                                                     : UInt;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(bitsOf(type)), 1};
}

/// `type` replaces the one that `source` gives, for those that NumPy cannot export.
Result<Array> importArray(const nb::ndarray<nb::ro>& source, std::optional<ElementType> type) {
  for (int code = 0; !type && code <= static_cast<int>(ElementType::kComplex128); ++code) {
    if (dlpackTypeOf(static_cast<ElementType>(code)) == source.dtype())
      type = static_cast<ElementType>(code);
  }
  if (!type || bitsOf(*type) != source.dtype().bits)
    return invalidArgument("tensors cannot hold the array's element type");
  const bool isCuda = source.device_type() == nb::device::cuda::value;
  if (!isCuda && source.device_type() != nb::device::cpu::value &&
      source.device_type() != nb::device::cuda_host::value) {
    return unsupported("the array is on DLPack's device type {}", source.device_type());
  }
  return Array{*type,
               Shape(source.shape_ptr(), source.shape_ptr() + source.ndim()),
               source.data(),
               Shape(source.stride_ptr(), source.stride_ptr() + source.ndim()),
               std::make_shared<nb::ndarray<nb::ro>>(source),
               isCuda ? source.device_id() : -1};
}

/// Waits for CUDA's legacy default stream, which the array's producer was told to have wait for its
/// data. Our own streams do not wait for that one.
Status awaitProducer(const Array& array) {
  if (array.cudaDevice < 0) return {};
  const GilReleased released;
  HEDDLE_ASSIGN(const auto gpu, runtime::cuda::Gpu::open(array.cudaDevice));
  return gpu->inContext([&] { return HEDDLE_CUDA(*gpu, cuStreamSynchronize, nullptr); });
}

/// An object with `__dlpack__`, whose elements are said to be of `type`.
template <typename... Constraints>
nb::ndarray<nb::array_api, Constraints...> exportArray(nb::pointer_and_handle<Array> self,
                                                       ElementType type) {
  const Array& array = *self.p;
  const std::vector<size_t> shape(array.shape.begin(), array.shape.end());
  const bool isCuda = array.cudaDevice >= 0;
  return {const_cast<void*>(array.data),
          shape.size(),
          shape.data(),
          self.h,
          array.elementStrides().data(),
          dlpackTypeOf(type),
          isCuda ? nb::device::cuda::value : nb::device::cpu::value,
          isCuda ? array.cudaDevice : 0};
}

/// Tells the consumer of a versioned capsule that the memory is its own.
void markCopied(nb::handle capsule) {
  // How DLManagedTensorVersioned begins, and DLPACK_FLAG_BITMASK_IS_COPIED.
  struct Head {
    uint32_t version[2];
    void* context;
    void (*deleter)(void*);
    uint64_t flags;
  };
  constexpr uint64_t kIsCopied = 2;
  constexpr const char* kName = "dltensor_versioned";
  if (PyCapsule_IsValid(capsule.ptr(), kName) != 0)
    static_cast<Head*>(PyCapsule_GetPointer(capsule.ptr(), kName))->flags |= kIsCopied;
}

template <typename T>
nb::tuple tupleOf(const std::vector<T>& items) {
  return nb::tuple(nb::cast(items));
}

void makeMesh(Mesh* self, nb::handle axes, const std::string& name,
              const std::optional<std::vector<int32_t>>& devices, const std::string& driver) {
  if (nb::isinstance<nb::str>(axes)) {
    if (!name.empty() || devices || !driver.empty()) {
      throw nb::value_error("a mesh's text gives its name, devices and driver itself");
    }
    new (self) Mesh(valueOrThrow(context().parseMesh(nb::cast<std::string>(axes))));
    return;
  }
  std::vector<tensor::Axis> list;
  const auto sizes = nb::cast<nb::dict>(nb::builtins()["dict"](axes));
  for (const auto [axis, size] : sizes) {
    tensor::Axis& entry = list.emplace_back();
    if (!nb::try_cast(axis, entry.name) || !nb::try_cast(size, entry.size)) {
      throw nb::type_error("a mesh maps the names of axes to their sizes");
    }
  }
  new (self) Mesh(
      valueOrThrow(context().mesh(list, {name, devices.value_or(std::vector<int32_t>()), driver})));
}

Layout::Axes axesFrom(nb::handle entry) {
  Layout::Axes axes;
  if (nb::isinstance<nb::str>(entry)) return {nb::cast<std::string>(entry)};
  if (entry.is_none() || nb::try_cast(entry, axes)) return axes;
  throw nb::type_error("an entry of a layout is None, an axis, or a tuple of axes");
}

void makeLayout(Layout* self, const Mesh& mesh, nb::handle dims, nb::handle sum) {
  if (nb::isinstance<nb::str>(dims)) {
    if (!axesFrom(sum).empty())
      throw nb::value_error("a layout's text gives its pending sum itself");
    new (self) Layout(valueOrThrow(Layout::parse(mesh, nb::cast<std::string>(dims))));
    return;
  }
  std::vector<Layout::Axes> list;
  for (const nb::handle entry : dims) list.push_back(axesFrom(entry));
  new (self) Layout(valueOrThrow(Layout::create(mesh, list, axesFrom(sum))));
}

nb::tuple dimsOf(const Layout& layout) {
  nb::list dims;
  for (const Layout::Axes& axes : layout.dims()) {
    dims.append(axes.empty()       ? nb::none()
                : axes.size() == 1 ? nb::cast(axes[0])
                                   : nb::object(tupleOf(axes)));
  }
  return nb::tuple(dims);
}

nb::dict axesOf(const Mesh& mesh) {
  nb::dict axes;
  for (const tensor::Axis& axis : mesh.axes()) axes[nb::cast(axis.name)] = axis.size;
  return axes;
}

nb::dict coordinatesOf(const Mesh& mesh, int32_t device) {
  const std::vector<int32_t> coordinates = valueOrThrow(mesh.coordinatesOf(device));
  nb::dict named;
  for (const tensor::Axis& axis : mesh.axes())
    named[nb::cast(axis.name)] = coordinates[named.size()];
  return named;
}

/// What each process gives, if `mesh` is not one that each has to itself.
Result<std::vector<std::string>> allGather(const Mesh& mesh, const std::string& own) {
  const tensor::internal::MeshState& state = tensor::internal::stateOf(mesh);
  std::vector<std::string> all = {own};
  if (!state.isShared) return all;
  HEDDLE_TRY(state.engine->scheduler().exclusively([&]() -> Status {
    HEDDLE_ASSIGN(all, state.engine->world()->allGather(own));
    return {};
  }));
  return all;
}

/// A `with` block's hold on the defaults.
struct Scope {
  std::unique_ptr<tensor::Defaults> defaults;
};

Scope* beginScope(const std::optional<Mesh>& mesh, const std::optional<Layout>& layout) {
  using tensor::Defaults;
  return new Scope{std::unique_ptr<Defaults>(mesh     ? new Defaults(Defaults::useMesh(*mesh))
                                             : layout ? new Defaults(Defaults::useLayout(*layout))
                                                      : new Defaults(Defaults::useShapePolicy()))};
}

void bindPlacement(nb::module_& m) {
  nb::class_<Mesh>(
      m, "Mesh",
      "Devices along named axes, from a mapping of names to sizes or from a mesh's text.")
      .def("__init__", &makeMesh, "axes"_a, nb::kw_only(), "name"_a = "", "devices"_a = nb::none(),
           "driver"_a = "")
      .def_prop_ro("name", &Mesh::name, "What it is called in layouts and messages; may be empty.")
      .def_prop_ro("driver", &Mesh::driver, "'cpu' or 'cuda'.")
      .def_prop_ro("axes", &axesOf, "The size of each axis, by name.")
      .def_prop_ro("size", &Mesh::size, "The number of devices.")
      .def_prop_ro(
          "devices", [](const Mesh& self) { return tupleOf(self.devices()); },
          "The devices' global ids, in the row-major order of the axes.")
      .def_prop_ro(
          "local_devices", [](const Mesh& self) { return tupleOf(self.localDevices()); },
          "The ids of those that this process owns.")
      .def("host_mesh", &Mesh::hostMesh, "The CPUs that feed these devices.")
      .def("slice", &Mesh::slice, "axis"_a, "index"_a,
           "The devices at `index` on `axis`, without that axis.")
      .def("coordinates", &coordinatesOf, "device"_a,
           "Where the device with this global id is on each axis.")
      .def_prop_ro(
          "local_coordinates",
          [](const Mesh& self) {
            nb::list all;
            for (const int32_t device : self.localDevices())
              all.append(coordinatesOf(self, device));
            return nb::tuple(all);
          },
          "The coordinates of each of `local_devices`.")
      .def("__eq__", &Mesh::operator==, nb::is_operator())
      .def("__hash__", [](const Mesh& self) { return tensor::internal::stateOf(self).number; })
      .def("__str__", &Mesh::str)
      .def("__repr__", [](const Mesh& self) { return fmt::format("Mesh('{}')", self.str()); });

  nb::class_<Layout>(m, "Layout",
                     "The axes of a mesh that split each dimension: none, one, or several.")
      .def("__init__", &makeLayout, "mesh"_a, "dims"_a, nb::kw_only(), "sum"_a = nb::tuple())
      .def_static("replicated", &Layout::replicated, "mesh"_a, "rank"_a,
                  "The layout in which every device holds all of a tensor.")
      .def_prop_ro("mesh", &Layout::mesh, nb::rv_policy::copy, "The mesh that it is on.")
      .def_prop_ro("rank", &Layout::rank, "The number of dimensions.")
      .def_prop_ro("dims", &dimsOf, "For each dimension None, an axis, or a tuple of axes.")
      .def_prop_ro(
          "sum", [](const Layout& self) { return tupleOf(self.sumAxes()); },
          "The axes along which the pieces are terms of a sum.")
      .def_prop_ro("is_replicated", &Layout::isReplicated,
                   "Whether every device holds all of a tensor.")
      .def(
          "slices",
          [](const Layout& self, const Shape& shape, int32_t device) {
            const tensor::Box box = valueOrThrow(self.boxOf(shape, device));
            nb::list slices;
            for (size_t dim = 0; dim < shape.size(); ++dim) {
              slices.append(nb::slice(box.offset[dim], box.offset[dim] + box.shape[dim]));
            }
            return nb::tuple(slices);
          },
          "shape"_a, "device"_a, "The part of a tensor of `shape` that a device holds.")
      .def("__eq__", &Layout::operator==, nb::is_operator())
      .def("__hash__",
           [](const Layout& self) {
             return static_cast<int64_t>(tensor::internal::coreOf(self).hash() >> 2);
           })
      .def("__str__", &Layout::str)
      .def("__repr__", [](const Layout& self) { return fmt::format("Layout({})", self.str()); });

  nb::class_<Scope>(m, "Scope").def("end", [](Scope& self) { self.defaults.reset(); });
  m.def("begin_scope", &beginScope, "mesh"_a.none(), "layout"_a.none());
  m.def("default_layout", &tensor::internal::defaultLayout);
}

void bindContext(nb::module_& m) {
  tensor::internal::setLastResortMesh(&configuredMesh);
  m.def("configure", [](const decltype(tensor::ContextOptions::settings)& settings,
                        size_t cacheEntries, bool asynchronous) {
    if (moduleState().context)
      return invalidArgument("configure() must come before the first mesh or tensor");
    moduleState().options = {settings, cacheEntries, asynchronous};
    return openContext();
  });
  m.def("close", &closeContext);
  m.def("gather_texts", &allGather);
  m.def("process_index", [] { return context().processIndex(); });
  m.def("process_count", [] { return context().processCount(); });
  m.def("barrier", [] { return asRunFailure(context().barrier()); });
  m.def("wait_all", [] { return asRunFailure(context().wait()); });
  m.def("cancel", [] { context().cancel(); });
  m.def("clear_cache", [] { context().clearCache(); });
  m.def("stats", [] {
    const tensor::Stats s = valueOrThrow(context().stats());
    return std::vector{s.hits,        s.misses,          s.evictions, s.entries,
                       s.collectives, s.collectiveBytes, s.transfers, s.transferBytes};
  });
}

const Tensor& checked(const Tensor& x) {
  throwIfFailed(x.status());
  return x;  // NOLINT(bugprone-return-const-ref-from-parameter): callers use it at once.
}

Status waitFor(const Tensor& x) {
  const Status status = x.wait();
  return x.isSymbolic() || !x.ok() ? status : asRunFailure(status);
}

Result<nb::list> unpackPieces(const Tensor& x) {
  HEDDLE_TRY(waitFor(x));
  HEDDLE_ASSIGN(const std::vector<tensor::Piece> pieces, tensor::unpack(x));
  nb::list list;
  for (const auto& [device, offset, array] : pieces) {
    list.append(nb::make_tuple(device, tupleOf(offset), Array(array)));
  }
  return list;
}

void bindData(nb::module_& m) {
  nb::class_<Array>(m, "Array")
      .def_prop_ro("dtype", [](const Array& self) { return self.type; })
      .def_prop_ro("shape", [](const Array& self) { return tupleOf(self.shape); })
      .def_ro("cuda_device", &Array::cudaDevice)
      .def("on_host", [](const Array& self) { return tensor::internal::onHost(self); })
      .def("await_producer", &awaitProducer)
      .def("export", &exportArray<nb::ro>)
      .def("export_writable", &exportArray<>);
  m.def("mark_copied", &markCopied);
  m.def("import_array", &importArray, "source"_a, "dtype"_a.none());

  nb::class_<TensorObject>(m, "TensorBase")
      .def("__init__", [](TensorObject* self) { new (self) TensorObject{{}, tensor::Variable()}; })
      .def("_assign", [](TensorObject& self,
                         const Tensor& value) { return self.variable.value().assign(value); })
      .def("_assign_at", &assignAt)
      .def("_update",
           [](TensorObject& self, nb::handle next) {
             return self.variable.value().update(
                 [&](const Tensor& old) { return nb::cast<Tensor>(next(old)); });
           })
      .def("_is_overwritable", &isOverwritable)
      .def("_overwrite", &TensorObject::overwrite)
      .def_ro("_overwrites", &TensorObject::overwrites)
      .def("_has_value",
           [](TensorObject& self) { return !self.variable || self.variable->hasValue(); })
      .def_prop_ro(
          "shape", [](const Tensor& x) { return tupleOf(checked(x).shape()); },
          "The extents of the whole tensor.")
      .def_prop_ro(
          "dtype", [](const Tensor& x) { return checked(x).type(); }, "The type of the elements.")
      .def_prop_ro(
          "ndim", [](const Tensor& x) { return checked(x).rank(); }, "The number of dimensions.")
      .def_prop_ro(
          "size", [](const Tensor& x) { return checked(x).size(); }, "The number of elements.")
      .def_prop_ro(
          "layout", [](const Tensor& x) { return x.layout(); }, nb::rv_policy::move,
          "How it is split. None where the compiler has yet to choose.")
      .def_prop_ro(
          "mesh", [](const Tensor& x) { return x.mesh(); }, nb::rv_policy::move,
          "The devices that hold it.")
      .def(
          "is_ready", [](const Tensor& x) { return x.isReady(); },
          "Whether wait() would return at once.");

  m.def("install", [](nb::handle tensorClass, nb::handle toOperand, nb::handle dtypeNamed) {
    moduleState().tensorClass = tensorClass.inc_ref();
    moduleState().toOperand = toOperand.inc_ref();
    moduleState().dtypeNamed = dtypeNamed.inc_ref();
    moduleState().axisError = nb::module_::import_("numpy.exceptions").attr("AxisError").inc_ref();
  });
  m.def("snapshot", [](const Tensor& x) { return x; });
  m.def("wait", &waitFor);
  m.def("launch_kernel", &tensor::launchKernel);
  m.def("distribute", &tensor::distribute, "array"_a, "layout"_a.none());
  m.def("borrow", &tensor::borrow);
  m.def(
      "pack",
      [](const std::vector<Array>& pieces, const Layout& layout, const std::optional<Shape>& shape,
         std::optional<ElementType> type, bool checkReplicas, const std::string& name) {
        return tensor::pack(pieces, layout, {shape, type, checkReplicas, name});
      },
      "pieces"_a, "layout"_a, "shape"_a.none(), "dtype"_a.none(), "check_replicas"_a, "name"_a);
  m.def("unpack", &unpackPieces);
  m.def("to_host", [](const Tensor& x) -> Result<Array> {
    HEDDLE_TRY(waitFor(x));
    return tensor::toHost(x);
  });
  m.def("relayout", &tensor::relayout, "x"_a, "layout"_a,
        "The same values in any layout, on any mesh.");
  m.def("copy_to_mesh", &tensor::copyToMesh);
  m.def("to_string", &tensor::toString);
  m.def("to_html", &tensor::toHtml);
}

}  // namespace

void setError(const Status& failure) {
  // An interrupted wait has left its KeyboardInterrupt.
  if (PyErr_Occurred() != nullptr) return;
  const StatusCode code = failure.code();
  PyObject* type = code == StatusCode::kInvalidArgument || code == StatusCode::kDataLoss
                       ? PyExc_ValueError
                   : code == StatusCode::kUnsupported ? PyExc_NotImplementedError
                   : code == StatusCode::kNotFound    ? PyExc_FileNotFoundError
                                                      : PyExc_RuntimeError;
  const std::string_view message = failure.message();
  // As in NumPy, a wrong axis is both a ValueError and an IndexError.
  if (type == PyExc_ValueError && message.find(" is out of range for rank ") != message.npos)
    type = moduleState().axisError.ptr();
  PyErr_SetObject(type,
                  nb::steal(PyUnicode_DecodeUTF8(message.data(), message.size(), "replace")).ptr());
}

void throwIfFailed(const Status& status) {
  if (status.ok()) return;
  setError(status);
  throw nb::python_error();
}

tensor::Context& context() {
  throwIfFailed(openContext());
  return *moduleState().context;
}

bool tensorFromPython(nb::handle source, Tensor& tensor) noexcept {
  const auto take = [&](nb::handle object) {
    if (!nb::isinstance<TensorObject>(object) || !nb::inst_ready(object)) return false;
    const TensorObject& held = *nb::inst_ptr<TensorObject>(object);
    tensor = held.read();
    return true;
  };
  if (take(source)) return true;
  if (PyBool_Check(source.ptr())) {
    tensor = source.is(Py_True);
  } else if (PyLong_Check(source.ptr())) {
    tensor = numberFrom(source);
  } else if (PyFloat_Check(source.ptr())) {
    tensor = PyFloat_AS_DOUBLE(source.ptr());
  } else if (PyComplex_Check(source.ptr())) {
    const auto [real, imaginary] = PyComplex_AsCComplex(source.ptr());
    tensor = std::complex(real, imaginary);
  } else {
    const nb::object operand =
        nb::steal(PyObject_CallOneArg(moduleState().toOperand.ptr(), source.ptr()));
    if (!operand.is_valid()) PyErr_Clear();
    if (!operand.is_valid() || operand.is_none()) return false;
    if (!nb::isinstance<Array>(operand)) return tensorFromPython(operand, tensor);
    tensor = Tensor::loose(*nb::inst_ptr<Array>(operand));
  }
  return true;
}

nb::handle tensorToPython(const Tensor& tensor) noexcept {
  if (!tensor.ok()) {
    setError(tensor.status());
    return {};
  }
  nb::object object = nb::inst_alloc(moduleState().tensorClass);
  if (!object.is_valid()) return {};
  new (nb::inst_ptr<TensorObject>(object)) TensorObject{tensor};
  nb::inst_mark_ready(object);
  return object.release();
}

bool typeFromPython(nb::handle source, ElementType& type) noexcept {
  const auto& dtypes = moduleState().dtypes;
  const auto known =
      std::ranges::find_if(dtypes, [&](nb::handle dtype) { return dtype.is(source); });
  type = static_cast<ElementType>(known - dtypes.begin());
  if (known != dtypes.end()) return true;
  if (source.is_none()) return false;
  const nb::object dtype =
      nb::steal(PyObject_CallOneArg(moduleState().dtypeNamed.ptr(), source.ptr()));
  const nb::object name =
      nb::steal(dtype.is_valid() ? PyObject_GetAttrString(dtype.ptr(), "name") : nullptr);
  const char* text = name.is_valid() ? PyUnicode_AsUTF8(name.ptr()) : nullptr;
  const std::optional<ElementType> parsed = text != nullptr ? parseElementType(text) : std::nullopt;
  if (parsed) type = *parsed;
  if (parsed) typeToPython(type).dec_ref();
  PyErr_Clear();
  return parsed.has_value();
}

nb::handle typeToPython(ElementType type) noexcept {
  nb::handle& dtype = moduleState().dtypes[static_cast<size_t>(type)];
  if (!dtype.is_valid()) {
    dtype = PyObject_CallFunction(moduleState().dtypeNamed.ptr(), "s",
                                  std::string(nameOf(type)).c_str());
  }
  return dtype.inc_ref();
}

void bindTensors(nb::module_& module) {
  bindPlacement(module);
  bindContext(module);
  bindData(module);
}

}  // namespace heddle::python
