// The runner for heddle.onnx, which adds ONNX Runtime's conventions.
#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>

#include "api/onnx/overrides.h"
#include "api/onnx/runner.h"
#include "core/onnx/file.h"
#include "core/onnx/header.h"
#include "gil.h"
#include "native.h"
#include "runtime/devices/cuda/gpu.h"

namespace nb = nanobind;

namespace heddle::python {
namespace {

nb::object text(std::string_view bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), bytes.size(), "replace"));
}

/// The stage decides which of ONNX Runtime's exceptions stands for a status code.
void check(const Status& status, const char* stage) {
  if (status.ok()) return;
  // An interrupted compilation has left its KeyboardInterrupt.
  if (PyErr_Occurred() == nullptr) {
    nb::module_::import_("heddle.onnx._errors")
        .attr("raise_failure")(stage, static_cast<int>(status.code()), text(status.message()));
  }
  throw nb::python_error();
}

template <typename T>
T take(Result<T> result, const char* stage) {
  check(result.status(), stage);
  return *std::move(result);
}

auto withoutGil(const auto& work) {
  const GilReleased released;
  return work();
}

nb::tuple tupleOf(ShapeView shape) {
  const auto sizes = nb::steal<nb::tuple>(PyTuple_New(std::ssize(shape)));
  for (size_t axis = 0; axis < shape.size(); ++axis)
    PyTuple_SetItem(sizes.ptr(), axis, PyLong_FromLongLong(shape[axis]));
  return sizes;
}

/// An open dimension is its name or None, and so is a shape of any rank.
nb::object shapeOf(const onnx::Port& port) {
  if (!port.shape) return nb::none();
  nb::list shape;
  for (const auto& [size, name] : *port.shape)
    shape.append(size != kDynamicDim ? nb::cast(size) : name.empty() ? nb::none() : text(name));
  return std::move(shape);
}

/// Holds on to the memory of the arrays of one run.
class Arrays {
 public:
  explicit Arrays(size_t most) { views_.reserve(most); }
  Arrays(const Arrays&) = delete;
  ~Arrays() {
    for (Py_buffer& view : views_) PyBuffer_Release(&view);
  }

  /// Of a copy, if a read-only use finds the array strided or misaligned.
  runtime::TensorView hold(nb::handle array, int flags) {
    Py_buffer& view = views_.emplace_back();
    if (PyObject_GetBuffer(array.ptr(), &view, flags | PyBUF_STRIDES) != 0)
      throw nb::python_error();
    const auto alignment = std::clamp<uintptr_t>(view.itemsize, 1, alignof(double));
    if (PyBuffer_IsContiguous(&view, 'C') == 0 ||
        reinterpret_cast<uintptr_t>(view.buf) % alignment != 0) {
      if (flags == PyBUF_WRITABLE)
        check(invalidArgument("an output's memory must be contiguous and aligned"), "run");
      PyBuffer_Release(&view);
      views_.pop_back();
      return hold(array.attr("copy")(), flags);
    }
    return {.shape = ShapeView(view.shape, view.ndim),
            .data = static_cast<std::byte*>(view.buf),
            .bytes = static_cast<size_t>(view.len)};
  }

 private:
  std::vector<Py_buffer> views_;
};

/// Behind RunOptions.terminate. The GIL guards it.
struct Termination {
  void set(bool value) {
    isSet = value;
    // A run that has yet to start would miss a single request.
    for (int attempt = 0; isSet && !running.empty() && attempt < 100; ++attempt) {
      for (const ort::Worker* worker : running) worker->cancel();
      withoutGil([] { return ::usleep(1000); });
    }
  }

  bool isSet = false;
  std::vector<const ort::Worker*> running;
};

/// A model's file, before any compilation.
struct Source {
  /// `source` is a model's contents, or else its path.
  Source(nb::bytes source, bool isPath, const loader::Options::Settings& settings,
         const std::string& defaultDevice)
      : contents(std::move(source)),
        options(take(loader::Options::resolve(settings, defaultDevice), "options")) {
    const std::string_view bytes(contents.c_str(), contents.size());
    const bool allowModule = take(loader::modulesAllowed(), "options");
    model = take(withoutGil([&] {
                   return isPath
                              ? loader::Model::open(std::string(bytes), allowModule, {}, &options)
                              : loader::Model::borrow(bytesOf(bytes), allowModule);
                 }),
                 "open");
  }

  /// The name, the element type and the shape of each input, and of each output.
  nb::tuple ports() const {
    const auto describe = [](const std::vector<TensorInfo>& ports) {
      nb::list list;
      for (const TensorInfo& port : ports) {
        list.append(nb::make_tuple(text(port.name), text(nameOf(port.type)),
                                   port.shapeSignature.empty() ? port.shape : port.shapeSignature));
      }
      return list;
    };
    const EntryPoint& entry = model->reflection().entries.front();
    return nb::make_tuple(describe(entry.inputs), describe(entry.outputs));
  }

  /// The metadata, the declared shapes and the overridable initializers; None for a module.
  nb::object header() const {
    if (model->isModule()) return nb::none();
    if (!onnx::looksLikeOnnx(model->bytes())) {
      check(invalidArgument("{} is not an ONNX model", model->name()), "open");
    }
    const onnx::Header header = take(onnx::readHeader(model->bytes()), "open");
    nb::dict properties;
    for (const auto& [key, value] : header.properties) properties[text(key)] = text(value);
    const nb::tuple metadata = nb::make_tuple(
        text(header.producerName), text(header.graphName), text(header.domain),
        text(header.description), text(header.graphDescription), header.version, properties);
    nb::dict shapes;
    // An input that is also an output has the input's declaration.
    for (const auto* ports : {&header.outputs, &header.inputs, &header.overridable}) {
      for (const onnx::Port& port : *ports) shapes[text(port.name)] = shapeOf(port);
    }
    nb::list overridable;
    for (const onnx::Port& port : header.overridable)
      overridable.append(nb::make_tuple(text(port.name), port.elementType));
    return nb::make_tuple(metadata, shapes, overridable);
  }

  nb::bytes without(const std::vector<std::string>& initializers) const {
    check(model->checkUnchanged(), "run");
    const std::string bytes = take(ort::withoutInitializers(model->bytes(), initializers), "open");
    return nb::bytes(bytes.data(), bytes.size());
  }

  nb::bytes contents;
  loader::Options options;
  std::shared_ptr<loader::Model> model;
};

/// On NumPy arrays, whose types the caller has checked.
class Runner {
 public:
  /// `dtypes` are the outputs'. `checkShapes` hears of new shapes.
  Runner(const Source& source, int threads, uint64_t seed, nb::list dtypes, nb::object checkShapes)
      : contents_(source.contents),
        dtypes_(std::move(dtypes)),
        checkShapes_(std::move(checkShapes)),
        impl_(take(withoutGil([&] {
                     return ort::Runner::create(source.model, source.options, threads, seed);
                   }),
                   "compile")) {}

  void compile() {
    check(withoutGil([&] { return impl_->compile(); }), "compile");
  }

  /// `results` has an item for each output: False if it is not wanted, True if it is, or the array
  /// that is to hold it. Gives a list like it, with the wanted ones filled in.
  nb::list run(const nb::list& inputs, const nb::list& results, Termination* termination) {
    ort::Runner::Lease worker = impl_->takeIdle();
    if (!worker) worker = take(withoutGil([&] { return impl_->take(); }), "compile");
    const size_t inputCount = impl_->ports().inputs.size();
    const size_t outputCount = impl_->ports().outputs.size();
    Arrays arrays(inputCount + outputCount);
    for (size_t i = 0; i < inputCount; ++i) {
      const runtime::TensorView input = arrays.hold(inputs[i], 0);
      worker->setInput(i, input.shape, input.as<std::byte>());
    }
    if (!worker->isSized()) resize(*worker);

    nb::list outputs;
    for (size_t i = 0; i < outputCount; ++i) {
      nb::object result = results[i];
      const bool isSized = !worker->isSizedByData(i);
      if (result.is(Py_True) && isSized)
        result = empty_(tupleOf(worker->output(i).shape), dtypes_[i]);
      if (!PyBool_Check(result.ptr())) {
        const runtime::TensorView memory = arrays.hold(result, PyBUF_WRITABLE);
        if (isSized) checkBound(i, memory.shape, worker->output(i).shape);
        worker->setOutput(i, memory.as<std::byte>());
      }
      outputs.append(result);
    }
    invoke(*worker, termination);
    for (size_t i = 0; i < outputCount; ++i) {
      if (!worker->isSizedByData(i) || outputs[i].is(Py_False)) continue;
      if (outputs[i].is(Py_True)) {
        outputs[i] = copyOf(worker->output(i), dtypes_[i], arrays);
      } else {
        checkBound(i, nb::cast<Shape>(outputs[i].attr("shape")), worker->output(i).shape);
      }
    }
    return outputs;
  }

 private:
  void resize(ort::Worker& worker) const {
    nb::list shapes;
    for (const Shape& shape : worker.inputShapes()) shapes.append(tupleOf(shape));
    checkShapes_(shapes);
    check(withoutGil([&] { return worker.resize(); }), "run");
  }

  static void invoke(ort::Worker& worker, Termination* termination) {
    if (termination) termination->running.push_back(&worker);
    const auto leave = [&](Termination* held) { std::erase(held->running, &worker); };
    const std::unique_ptr<Termination, decltype(leave)> finish(termination, leave);
    check(termination && termination->isSet
              ? Status(StatusCode::kCancelled, "the run options' terminate flag is set")
              : withoutGil([&] { return worker.invoke(); }),
          "run");
  }

  nb::object copyOf(const runtime::TensorView& output, nb::handle dtype, Arrays& arrays) const {
    const nb::object array = empty_(tupleOf(output.shape), dtype);
    const runtime::TensorView copy = arrays.hold(array, PyBUF_WRITABLE);
    if (copy.bytes != 0) std::memcpy(copy.data, output.data, copy.bytes);
    return array;
  }

  void checkBound(size_t position, ShapeView bound, ShapeView actual) const {
    if (std::ranges::equal(bound, actual)) return;
    check(invalidArgument("output '{}' has the shape {}, but is bound to memory of the shape {}",
                          impl_->ports().outputs[position].name, formatShape(actual),
                          formatShape(bound)),
          "run");
  }

  nb::bytes contents_;
  nb::list dtypes_;
  nb::object checkShapes_;
  nb::object empty_ = nb::module_::import_("numpy").attr("empty");
  std::unique_ptr<ort::Runner> impl_;
};

}  // namespace

void bindOnnx(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("onnx");
  module.def("why_no_gpu", [](const std::string& device) {
    return text(runtime::DriverRegistry().open(device).status().message());
  });
  // Heddle's stream does not wait for the default one, on which other libraries write its inputs.
  module.def("await_default_stream", [](int ordinal) {
    const auto gpu = take(runtime::cuda::Gpu::open(ordinal), "run");
    const auto wait = [&] { return HEDDLE_CUDA(*gpu, cuStreamSynchronize, nullptr); };
    check(withoutGil([&] { return gpu->inContext(wait); }), "run");
  });
  nb::class_<Termination>(module, "Termination")
      .def(nb::init<>())
      .def_prop_rw("is_set", [](const Termination& self) { return self.isSet; }, &Termination::set);
  nb::class_<Source>(module, "Source")
      .def(nb::init<nb::bytes, bool, const loader::Options::Settings&, const std::string&>())
      .def("device", [](const Source& self) { return self.options.device; })
      .def("ports", &Source::ports)
      .def("header", &Source::header)
      .def("without", &Source::without);
  nb::class_<Runner>(module, "Runner")
      .def(nb::init<const Source&, int, uint64_t, nb::list, nb::object>())
      .def("compile", &Runner::compile)
      .def("run", &Runner::run, nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace heddle::python
