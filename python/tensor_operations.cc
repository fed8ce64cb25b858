// heddle._native: operations, functions and sparse tensors. The Python modules add the keywords.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include "api/tensor/internal/plan.h"
#include "api/tensor/operations.h"
#include "api/tensor/sparse.h"
#include "tensor_casters.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace heddle::python {
namespace {

using namespace heddle::tensor;
using tensor::Layout;

template <typename Function>
using Table = std::initializer_list<std::pair<const char*, Function>>;

template <typename Function>
void bindAll(nb::module_& m, Table<Function> table) {
  for (const auto& [name, function] : table) m.def(name, function);
}

using OptionalType = std::optional<ElementType>;

std::optional<int64_t> boundOf(nb::handle slice, const char* name) {
  const nb::object bound = slice.attr(name);
  if (bound.is_none()) return std::nullopt;
  const Py_ssize_t clipped = PyNumber_AsSsize_t(bound.ptr(), nullptr);
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return clipped;
}

void bindArrayApi(nb::module_& m) {
#define HEDDLE_ROW(name, standardName) {#standardName, &tensor::name},
  bindAll<Tensor (*)(const Tensor&)>(m, {HEDDLE_TENSOR_UNARY_FUNCTIONS(HEDDLE_ROW)});
  bindAll<Tensor (*)(const Tensor&, const Tensor&)>(m,
                                                    {HEDDLE_TENSOR_BINARY_FUNCTIONS(HEDDLE_ROW)});
#undef HEDDLE_ROW
  bindAll<Tensor (*)(const Tensor&)>(m, {{"matrix_transpose", &matrixTranspose},
                                         {"stop_gradient", &stopGradient},
                                         {"copy", &copyOf},
                                         {"owned", &owned}});
  bindAll<Tensor (*)(const Tensor&, const Tensor&)>(
      m, {{"matmul", &matmul}, {"embedding", &embedding}, {"isin", &isIn}});
  bindAll<Tensor (*)(const Tensor&, const Integers&)>(m, {{"reshape", &reshape},
                                                          {"broadcast_to", &broadcastTo},
                                                          {"expand_dims", &expandDims},
                                                          {"squeeze", &squeeze},
                                                          {"permute_dims", &permuteDims},
                                                          {"flip", &flip},
                                                          {"tile", &tile}});
  bindAll<Tensor (*)(const Tensor&, const Integers&, const Integers&)>(
      m, {{"moveaxis", &moveAxis}, {"roll", &roll}});
  bindAll<Tensor (*)(const Tensor&, int64_t)>(m, {{"tril", &tril}, {"triu", &triu}});
  bindAll<Tensor (*)(const Tensors&, int64_t)>(m, {{"concat", &concat}, {"stack", &stack}});
  bindAll<Tensor (*)(const Tensor&, const Tensor&, int64_t)>(m,
                                                             {{"repeat", &repeat},
                                                              {"take", &take},
                                                              {"take_along_axis", &takeAlongAxis},
                                                              {"vecdot", &vecdot}});
  bindAll<Tensor (*)(const Tensor&, int64_t, bool)>(m, {{"sort", &sort}, {"argsort", &argsort}});

  for (const auto& row :
       Table<Tensor (*)(const Tensor&, const Along&)>{{"max", &max},
                                                      {"min", &min},
                                                      {"mean", &mean},
                                                      {"logsumexp", &logSumExp},
                                                      {"all", &all},
                                                      {"any", &any},
                                                      {"count_nonzero", &countNonzero},
                                                      {"argmax", &argmax},
                                                      {"argmin", &argmin}}) {
    m.def(row.first, [f = row.second](const Tensor& x, const std::optional<Integers>& axes,
                                      bool keep) { return f(x, {axes, keep}); });
  }
  for (const auto& row : Table<decltype(&sum)>{{"sum", &sum}, {"prod", &prod}}) {
    m.def(row.first,
          [f = row.second](const Tensor& x, const std::optional<Integers>& axes, bool keep,
                           OptionalType type) { return f(x, {axes, keep}, type); });
  }
  for (const auto& row :
       Table<decltype(&variance)>{{"var", &variance}, {"std", &standardDeviation}}) {
    m.def(row.first,
          [f = row.second](const Tensor& x, const std::optional<Integers>& axes, bool keep,
                           double correction) { return f(x, {axes, keep}, correction); });
  }
  bindAll<decltype(&cumulativeSum)>(
      m, {{"cumulative_sum", &cumulativeSum}, {"cumulative_prod", &cumulativeProd}});
  for (const auto& row : Table<decltype(&scatter)>{{"scatter", &scatter},
                                                   {"scatter_along_axis", &scatterAlongAxis}}) {
    m.def(row.first, [f = row.second](const Tensor& x, const Tensor& indices, const Tensor& updates,
                                      int64_t axis, uint8_t combine) {
      return f(x, indices, updates, axis, static_cast<Combine>(combine));
    });
  }

  using OptionalLayout = const std::optional<Layout>&;
  m.def("full", [](const Shape& shape, const Tensor& value, OptionalType type,
                   OptionalLayout layout) { return full(shape, value, {type, layout}); });
  m.def("full_like", [](const Tensor& x, const Tensor& value, OptionalType type,
                        OptionalLayout layout) { return fullLike(x, value, {type, layout}); });
  m.def("arange", [](const Tensor& start, const Tensor& stop, const Tensor& step, OptionalType type,
                     OptionalLayout layout) { return arange(start, stop, step, {type, layout}); });
  m.def("linspace", [](const Tensor& start, const Tensor& stop, int64_t count, bool endpoint,
                       OptionalType type, OptionalLayout layout) {
    return linspace(start, stop, count, endpoint, {type, layout});
  });
  m.def("eye", [](int64_t rows, int64_t columns, int64_t k, OptionalType type,
                  OptionalLayout layout) { return eye(rows, columns, k, {type, layout}); });
  m.def("unique", [](const Tensor& x) -> Result<Tensors> {
    HEDDLE_ASSIGN(const Unique found, unique(x));
    return Tensors{found.values, found.indices, found.inverse, found.counts};
  });
  m.def("promote_types", &promoteTypes);
  m.def("result_type", &resultType);
  m.def("astype", &astype);
  m.def("meshgrid", &meshgrid);
  m.def("clip", &clip);
  m.def("where", &where);
  m.def("broadcast_arrays", &broadcastArrays);
  m.def("unstack", &unstack);
  m.def("split", &split);
  m.def("pad", &pad);
  m.def("index", [](const Tensor& x, const nb::tuple& key) { return index(x, indicesOf(key)); });
  m.def("replace_at", [](const Tensor& x, const nb::tuple& key, const Tensor& values, uint8_t how) {
    return replaceAt(x, indicesOf(key), values, static_cast<Combine>(how));
  });
  m.def("dynamic_slice", &dynamicSlice);
  m.def("dynamic_update_slice", &dynamicUpdateSlice);
  m.def("one_hot", &oneHot);
  m.def("diff", &diff);
  m.def("nonzero", &nonzero);
  m.def("searchsorted", &searchSorted);
  m.def("top_k", &topK);
  m.def("tensordot", &tensordot);
}

using internal::FunctionState;

std::string_view viewOf(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// `body` gives its results, and the values of the arguments that it has added.
Result<Tensors> traceAndRun(const FunctionState& function, const nb::bytes& variant,
                            Tensors arguments, nb::handle body) {
  Tensors added;
  HEDDLE_ASSIGN(const internal::CallablePointer plan,
                function.trace(viewOf(variant), arguments, [&](const Tensors& standIns) {
                  auto [results, numbers] = callBack<std::pair<Tensors, Tensors>>(body, standIns);
                  added = std::move(numbers);
                  return std::move(results);
                }));
  arguments.insert(arguments.end(), added.begin(), added.end());
  return plan->call(arguments);
}

nb::list portsOf(const std::vector<Model::Port>& ports) {
  nb::list list;
  for (const auto& [name, type, shape] : ports) {
    list.append(
        nb::make_tuple(nb::bytes(name.data(), name.size()), type, nb::tuple(nb::cast(shape))));
  }
  return list;
}

void bindFunctions(nb::module_& m) {
  nb::class_<FunctionState>(m, "FunctionState")
      .def("__init__",
           [](FunctionState* self, const std::string& name) {
             new (self) FunctionState(internal::Access::engine(context()), name);
           })
      .def("trace", &traceAndRun)
      .def("describe",
           [](const FunctionState& self, const nb::bytes& variant) {
             nb::list rows;
             const auto plan =
                 std::dynamic_pointer_cast<internal::Plan>(self.find(viewOf(variant)));
             if (!plan) return rows;
             for (const auto& [what, subject, layout, bytes, source] :
                  valueOrThrow(plan->describe()))
               rows.append(nb::make_tuple(what, subject, layout, bytes, source));
             return rows;
           })
      .def("run",
           [](const FunctionState& self, const nb::bytes& variant, const Tensors& arguments) {
             const internal::CallablePointer plan = self.find(viewOf(variant));
             return plan ? std::optional(valueOrThrow(plan->call(arguments))) : std::nullopt;
           });
  m.def("signature", [](const Tensors& arguments) {
    const std::string key = valueOrThrow(FunctionState::signatureOf(arguments));
    return nb::bytes(key.data(), key.size());
  });
  m.def("is_tracing", [] { return internal::Trace::staging() != nullptr; });
  m.def("is_symbolic", [](const Tensor& x) { return x.isSymbolic(); });
  m.def("is_taped", &internal::Trace::isTaped);
  m.def("add_argument", [](const Tensor& number) {
    internal::Trace* trace = internal::Trace::staging();
    return trace != nullptr && number.ok() ? trace->addArgument(number) : number;
  });
  m.def("cond", [](const Tensor& condition, nb::handle ifTrue, nb::handle ifFalse) {
    return cond(
        condition, [&] { return callBack<Tensors>(ifTrue); },
        [&] { return callBack<Tensors>(ifFalse); });
  });
  m.def("while_loop", [](nb::handle condition, nb::handle body, const Tensors& initial) {
    return whileLoop([&](const Tensors& now) { return callBack<Tensor>(condition, now); },
                     [&](const Tensors& now) { return callBack<Tensors>(body, now); }, initial);
  });
  m.def("for_loop",
        [](const Tensor& begin, const Tensor& end, nb::handle body, const Tensors& initial) {
          return forLoop(
              begin, end,
              [&](const Tensor& i, const Tensors& now) { return callBack<Tensors>(body, i, now); },
              initial);
        });
  m.def("value_and_grad", [](nb::handle body, const Tensors& parameters) {
    Differentiated result = valueOrThrow(valueAndGrad(
        [&](const Tensors& watched) { return Tensors{callBack<Tensor>(body, watched)}; },
        parameters));
    return std::pair(result.values[0], std::move(result.gradients));
  });
  nb::class_<Model>(m, "Model")
      .def("__init__",
           [](Model* self, const nb::bytes& path, const std::string& signature) {
             new (self)
                 Model(valueOrThrow(Model::load(context(), std::string(viewOf(path)), signature)));
           })
      .def("inputs", [](const Model& self) { return portsOf(self.inputs()); })
      .def("outputs", [](const Model& self) { return portsOf(self.outputs()); })
      .def("weights", [](const Model& self) { return portsOf(self.weights()); })
      .def("read_weight", &Model::readWeight, nb::arg(), nb::arg().none())
      .def("__call__", &Model::callWith);
}

void bindSparse(nb::module_& m) {
  nb::class_<SparseArray>(m, "SparseArray")
      .def(nb::init<Array, Array, Shape>())
      .def_ro("indices", &SparseArray::indices)
      .def_ro("values", &SparseArray::values)
      .def_ro("shape", &SparseArray::shape);
  nb::class_<SparseTensor>(m, "SparseTensor")
      .def_static("from_parts", &SparseTensor::fromParts)
      .def_static("distribute", &sparseDistribute)
      .def_static("pack", &sparsePack)
      .def_prop_ro("indices", &SparseTensor::indices)
      .def_prop_ro("values", &SparseTensor::values)
      .def_prop_ro("shape", &SparseTensor::shape)
      .def_prop_ro("layout", &SparseTensor::layout, nb::rv_policy::copy)
      .def("unpack", [](const SparseTensor& self) { return unpack(self); })
      .def("to_dense", &toDense)
      .def("matmul",
           [](const SparseTensor& self, const Tensor& dense) { return matmul(self, dense); })
      .def("look_up", [](const SparseTensor& self, const Tensor& table, uint8_t pooling,
                         const std::optional<SparseTensor>& weights) {
        return sparseEmbedding(table, self, static_cast<Pooling>(pooling), weights);
      });
}

}  // namespace

std::vector<Index> indicesOf(const nb::tuple& key) {
  std::vector<Index> indices;
  for (const nb::handle entry : key) {
    if (entry.is_none()) {
      indices.emplace_back(NewAxis());
    } else if (entry.is(Py_Ellipsis)) {
      indices.emplace_back(Ellipsis());
    } else if (PySlice_Check(entry.ptr())) {
      indices.emplace_back(Slice{boundOf(entry, "start"), boundOf(entry, "stop"),
                                 boundOf(entry, "step").value_or(1)});
    } else if (!tensorFromPython(entry, std::get<Tensor>(indices.emplace_back()))) {
      throw nb::index_error(
          "an index is an integer, a slice, None, an ellipsis, or an array of integers or bools");
    }
  }
  return indices;
}

void bindOperations(nb::module_& module) {
  bindArrayApi(module);
  bindFunctions(module);
  bindSparse(module);
}

}  // namespace heddle::python
