// The interpreter for heddle/tflite.py, which adds NumPy and LiteRT's conventions.
#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <deque>
#include <map>

#include "api/tflite/interpreter.h"
#include "core/litertlm/container.h"
#include "core/tflite/sparse.h"
#include "core/types/string_tensor.h"
#include "gil.h"
#include "native.h"
#include "tensorflow/lite/op_resolver.h"

namespace nb = nanobind;

namespace heddle::python {
namespace {

/// A model's names need not be UTF-8.
nb::object text(std::string_view bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), bytes.size(), "replace"));
}

void check(const Status& status, PyObject* exception = PyExc_ValueError) {
  if (status.ok()) return;
  // An interrupted compilation has left its KeyboardInterrupt.
  if (PyErr_Occurred() == nullptr) PyErr_SetObject(exception, text(status.message()).ptr());
  throw nb::python_error();
}

template <typename T>
T take(Result<T> result) {
  check(result.status());
  return *std::move(result);
}

template <typename... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) check(invalidArgument(format, std::forward<Args>(args)...));
}

/// The memory of a C-contiguous array.
class Buffer {
 public:
  Buffer(nb::handle array, int flags) {
    if (PyObject_GetBuffer(array.ptr(), &view_, flags | PyBUF_ND) != 0) throw nb::python_error();
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(&view_); }

  std::span<std::byte> bytes() const {
    return {static_cast<std::byte*>(view_.buf), static_cast<size_t>(view_.len)};
  }

 private:
  Py_buffer view_{};
};

nb::dict describeSparsity(const tflite::schema::SparsityParameters& sparsity) {
  nb::list levels;
  for (size_t i = 0; sparsity.dim_metadata() && i < sparsity.dim_metadata()->size(); ++i) {
    const tflite::schema::DimensionMetadata& level = *sparsity.dim_metadata()->Get(i);
    nb::dict fields;
    fields["format"] = static_cast<int>(level.format());
    if (level.format() == tflite::schema::DimensionType::DENSE) {
      fields["dense_size"] = level.dense_size();
    } else {
      fields["array_segments"] =
          tflite::indexVector(level.array_segments_type(), level.array_segments());
      fields["array_indices"] =
          tflite::indexVector(level.array_indices_type(), level.array_indices());
    }
    levels.append(fields);
  }
  nb::dict fields;
  fields["traversal_order"] = tflite::toVector<int>(sparsity.traversal_order());
  fields["block_map"] = tflite::toVector<int>(sparsity.block_map());
  fields["dim_metadata"] = levels;
  return fields;
}

/// Calls each of `registerers` with the address of a resolver.
tflite::OperatorRegistry::Resolver resolverFrom(const nb::list& registerers) {
  const auto resolver = std::make_shared<::tflite::ops::builtin::BuiltinOpResolver>();
  for (const nb::handle registerer : registerers)
    registerer(std::bit_cast<uintptr_t>(resolver.get()));
  return [resolver](const OperatorInfo& op) {
    const TfLiteRegistration* found =
        op.code == kTfLiteBuiltinCustom
            ? resolver->FindOp(op.name.c_str(), op.version)
            : resolver->FindOp(static_cast<::tflite::BuiltinOperator>(op.code), op.version);
    return found ? std::optional(*found) : std::nullopt;
  };
}

/// Each method takes a subgraph's index first. They all hold the GIL, but for the slow part of
/// those that go through `withoutGil`.
class Interpreter {
 public:
  /// `source` is a model's contents, or else its path.
  Interpreter(nb::bytes source, bool isPath, int threads, bool preserveAllTensors,
              const loader::Options::Settings& settings, const nb::list& registerers)
      : source_(std::move(source)) {
    const std::string_view bytes(source_.c_str(), source_.size());
    tflite::InterpreterConfig config{take(loader::Options::resolve(settings)), threads,
                                     preserveAllTensors};
    if (!registerers.empty()) config.operators.setResolver(resolverFrom(registerers));
    const bool allowModule = take(loader::modulesAllowed());
    auto model =
        take(isPath ? loader::Model::open(std::string(bytes), allowModule, {}, &config.options)
                    : loader::Model::borrow(bytesOf(bytes), allowModule));
    impl_ = take(tflite::Interpreter::create(std::move(model), std::move(config)));
  }

  size_t subgraphCount() const { return model().subgraphs().size(); }
  size_t tensorCount(int subgraph) { return table(subgraph).all().size(); }
  std::vector<int> inputs(int subgraph) { return entry(subgraph).inputs; }
  std::vector<int> outputs(int subgraph) { return entry(subgraph).outputs; }
  std::vector<int> results(int subgraph) { return entry(subgraph).results; }

  nb::list signatures() {
    const auto named = [](const std::vector<SignaturePort>& ports,
                          const std::vector<int>& tensors) {
      nb::dict indices;
      for (const SignaturePort& port : ports) indices[text(port.name)] = tensors[port.position];
      return indices;
    };
    nb::list list;
    for (const Signature& signature : model().reflection().signatures) {
      const tflite::Interpreter::Entry& target = impl_->entries()[signature.entry];
      list.append(nb::make_tuple(text(signature.key), target.subgraph,
                                 named(signature.inputs, target.inputs),
                                 named(signature.outputs, target.results)));
    }
    return list;
  }

  nb::list operators(int subgraph) {
    table(subgraph);
    nb::list list;
    for (const OperatorInfo& op : model().subgraphs()[subgraph].operators) {
      list.append(nb::make_tuple(text(op.name), op.inputs, op.outputs));
    }
    return list;
  }

  nb::dict describe(int subgraph, int index) {
    const TfLiteTensor& live = tensor(subgraph, index);
    const TensorInfo& info = model().subgraphs()[subgraph].tensors[index];
    nb::dict fields;
    fields["name"] = text(info.name);
    fields["shape_signature"] = tflite::shapeOf(TfLiteTensorGetDimsSignature(&live));
    fields["quantization"] = nb::make_tuple(live.params.scale, live.params.zero_point);
    fields["scales"] = info.quantization.scales;
    const auto* affine = static_cast<const TfLiteAffineQuantization*>(live.quantization.params);
    fields["zero_points"] = tflite::shapeOf(affine ? affine->zero_point : nullptr);
    fields["quantized_dimension"] = affine ? affine->quantized_dimension : 0;
    fields["block_size"] = 0;
    fields["sparsity"] = nb::dict();
    const tflite::Tensor* stored = constant(subgraph, index);
    if (stored && stored->blocks) fields["block_size"] = stored->blocks->blockSize;
    if (stored && stored->sparsity) fields["sparsity"] = describeSparsity(*stored->sparsity);
    return fields;
  }

  bool isSparse(int subgraph, int index) {
    const tflite::Tensor* stored = constant(subgraph, index);
    return stored && stored->sparsity;
  }

  int type(int subgraph, int index) { return tensor(subgraph, index).type; }
  size_t byteSize(int subgraph, int index) { return tensor(subgraph, index).bytes; }
  bool isDynamic(int subgraph, int index) {
    return tensor(subgraph, index).allocation_type == kTfLiteDynamic;
  }

  nb::tuple shape(int subgraph, int index) {
    const TfLiteIntArray& dims = *tensor(subgraph, index).dims;
    nb::list sizes;
    for (int axis = 0; axis < dims.size; ++axis) sizes.append(dims.data[axis]);
    return nb::tuple(sizes);
  }

  /// Where the data lies, its size, and whether it is a constant's.
  nb::tuple locate(int subgraph, int index) {
    const std::span<std::byte> memory = data(subgraph, index);
    return nb::make_tuple(reinterpret_cast<uintptr_t>(memory.data()), memory.size(),
                          tensor(subgraph, index).allocation_type == kTfLiteMmapRo);
  }

  void read(int subgraph, int index, nb::handle array) {
    copy(data(subgraph, index), Buffer(array, PyBUF_WRITABLE).bytes());
  }

  void write(int subgraph, int index, nb::handle array) {
    writable(subgraph, index);
    copy(Buffer(array, 0).bytes(), data(subgraph, index));
  }

  nb::list readStrings(int subgraph, int index) {
    std::vector<std::string_view> strings;
    check(unpackStrings(data(subgraph, index), strings));
    nb::list list;
    for (const std::string_view string : strings)
      list.append(nb::bytes(string.data(), string.size()));
    return list;
  }

  void writeStrings(int subgraph, int index, const std::vector<nb::bytes>& items) {
    std::vector<std::string_view> strings;
    strings.reserve(items.size());
    for (const nb::bytes& item : items) strings.emplace_back(item.c_str(), item.size());
    check(tflite::setStrings(writable(subgraph, index), strings));
  }

  void resize(int subgraph, int index, const Shape& shape, bool strict) {
    if (tflite::hasShape(tensor(subgraph, index), shape) && !strict) return;
    auto& target = entry(subgraph);
    withoutGil(subgraph, [&] { return impl_->resize(target, index, shape, strict); });
  }

  void allocate(int subgraph) {
    auto& target = entry(subgraph);
    withoutGil(subgraph, [&] { return impl_->allocate(target); });
  }

  void invoke(int subgraph) {
    auto& target = entry(subgraph);
    withoutGil(subgraph, [&] { return impl_->invoke(target); });
  }

  void load() {
    withoutGil(0, [&] { return impl_->load(); });
  }

  void follow(int subgraph, int index, const Shape& shape) {
    tensor(subgraph, index);
    check(impl_->follow(entry(subgraph), index, shape), PyExc_RuntimeError);
  }

  /// An output whose array is None stays in its tensor.
  void invokeOn(int subgraph, const nb::list& inputs, const nb::list& outputs) {
    std::deque<Buffer> held;
    const auto memoryOf = [&](const nb::list& arrays, int flags) {
      std::vector<std::span<std::byte>> spans;
      for (const nb::handle array : arrays) {
        spans.push_back(array.is_none() ? std::span<std::byte>()
                                        : held.emplace_back(array, flags).bytes());
      }
      return spans;
    };
    const auto from = memoryOf(inputs, 0);
    const auto to = memoryOf(outputs, PyBUF_WRITABLE);
    auto& target = entry(subgraph);
    withoutGil(subgraph, [&] { return impl_->invokeOn(target, from, to); });
  }

  void applyDelegate(uintptr_t address, nb::object owner) {
    delegates_.push_back(std::move(owner));
    auto* delegate = std::bit_cast<TfLiteDelegate*>(address);
    // Its calls would go to its own copy of LiteRT, which does not know Heddle's context.
    require(delegate && !delegate->opaque_delegate_builder, "Python takes no opaque delegate");
    withoutGil(0, [&] { return impl_->applyDelegate(*delegate); });
  }

  void reset(bool allState) {
    withoutGil(0, [&] { return allState ? impl_->resetState() : impl_->resetVariableTensors(); });
  }

 private:
  const loader::Model& model() const { return impl_->model(); }

  /// Null for any other tensor, so that few callers pay for reading the file again.
  const tflite::Tensor* constant(int subgraph, int index) {
    if (tensor(subgraph, index).allocation_type != kTfLiteMmapRo) return nullptr;
    check(model().checkUnchanged(), PyExc_RuntimeError);
    if (!file_) file_ = take(litertlm::readGraph(model().bytes()));
    return &file_->subgraphs[subgraph].tensors[index];
  }

  void requireIdle(int subgraph) const {
    if (std::ranges::count(running_, subgraph) != 0)
      throw std::runtime_error(
          "the interpreter is in another thread's call: give each thread its own interpreter");
  }

  void withoutGil(int subgraph, FunctionRef<Status()> work) {
    requireIdle(subgraph);
    running_.push_back(subgraph);
    const auto leave = [subgraph](std::vector<int>* running) { std::erase(*running, subgraph); };
    const std::unique_ptr<std::vector<int>, decltype(leave)> finish(&running_, leave);
    const Status status = [&] {
      const GilReleased released;
      return work();
    }();
    check(status, PyExc_RuntimeError);
  }

  tflite::Interpreter::Entry* findEntry(int subgraph) {
    const auto found =
        std::ranges::find(impl_->entries(), subgraph, &tflite::Interpreter::Entry::subgraph);
    return found == impl_->entries().end() ? nullptr : &*found;
  }

  tflite::Interpreter::Entry& entry(int subgraph) {
    auto* found = findEntry(subgraph);
    require(found, "no signature names subgraph {}", subgraph);
    return *found;
  }

  tflite::TensorTable& table(int subgraph) {
    requireIdle(subgraph);
    if (auto* found = findEntry(subgraph)) return *found->tensors;
    require(static_cast<size_t>(subgraph) < subgraphCount(),
            "there is no subgraph {}: the model has {}", subgraph, subgraphCount());
    return innerTables_.try_emplace(subgraph, model(), subgraph).first->second;
  }

  TfLiteTensor& tensor(int subgraph, int index) {
    TfLiteTensor* found = table(subgraph).find(index);
    if (!found)
      require(false, "there is no tensor {}: the subgraph has {}", index, tensorCount(subgraph));
    return *found;
  }

  TfLiteTensor& writable(int subgraph, int index) {
    TfLiteTensor& target = tensor(subgraph, index);
    require(target.allocation_type != kTfLiteMmapRo,
            "tensor '{}' is a constant, which is compiled into the kernels", target.name);
    return target;
  }

  std::span<std::byte> data(int subgraph, int index) {
    const TfLiteTensor& source = tensor(subgraph, index);
    // Any signature's call may move or reset a variable tensor.
    if (source.is_variable && !running_.empty()) requireIdle(running_.front());
    if (source.allocation_type == kTfLiteMmapRo)
      check(model().checkUnchanged(), PyExc_RuntimeError);
    if (source.data.data) return tflite::dataOf(source);
    const auto* owner = findEntry(subgraph);
    require(owner, "tensor '{}' is inside control flow, where values are not kept", source.name);
    const bool isPort =
        std::ranges::count(owner->inputs, index) + std::ranges::count(owner->results, index) > 0;
    require(isPort || source.is_variable || impl_->preservesAllTensors(),
            "tensor '{}' is an intermediate, whose value is kept only with "
            "experimental_preserve_all_tensors=True",
            source.name);
    require(false,
            "tensor '{}' has no data yet: call allocate_tensors(), and invoke() if its size "
            "depends on data",
            source.name);
    return {};
  }

  static void copy(Bytes from, std::span<std::byte> to) {
    require(from.size() == to.size(), "cannot copy {} bytes into {}", from.size(), to.size());
    // Optimized for size, as this file is, std::ranges::copy moves one byte at a time.
    if (!to.empty()) std::memcpy(to.data(), from.data(), to.size());
  }

  nb::bytes source_;
  std::vector<nb::object> delegates_;
  std::unique_ptr<tflite::Interpreter> impl_;
  std::map<int, tflite::TensorTable> innerTables_;
  std::optional<tflite::Model> file_;
  std::vector<int> running_;  ///< The subgraphs that are in a call. Guarded by the GIL.
};

}  // namespace

void bindTflite(nb::module_& module) {
  module.def("type_name",
             [](int type) { return TfLiteTypeGetName(static_cast<TfLiteType>(type)); });
  nb::class_<Interpreter>(module, "Interpreter")
      .def(
          nb::init<nb::bytes, bool, int, bool, const loader::Options::Settings&, const nb::list&>())
      .def("subgraph_count", &Interpreter::subgraphCount)
      .def("signatures", &Interpreter::signatures)
      .def("tensor_count", &Interpreter::tensorCount)
      .def("inputs", &Interpreter::inputs)
      .def("outputs", &Interpreter::outputs)
      .def("operators", &Interpreter::operators)
      .def("describe", &Interpreter::describe)
      .def("type", &Interpreter::type)
      .def("shape", &Interpreter::shape)
      .def("locate", &Interpreter::locate)
      .def("read", &Interpreter::read)
      .def("write", &Interpreter::write)
      .def("read_strings", &Interpreter::readStrings)
      .def("write_strings", &Interpreter::writeStrings)
      .def("resize", &Interpreter::resize)
      .def("allocate", &Interpreter::allocate)
      .def("invoke", &Interpreter::invoke)
      .def("load", &Interpreter::load)
      .def("follow", &Interpreter::follow)
      .def("invoke_on", &Interpreter::invokeOn)
      .def("apply_delegate", &Interpreter::applyDelegate)
      .def("results", &Interpreter::results)
      .def("byte_size", &Interpreter::byteSize)
      .def("is_dynamic", &Interpreter::isDynamic)
      .def("is_sparse", &Interpreter::isSparse)
      .def("reset", &Interpreter::reset);
}

}  // namespace heddle::python
