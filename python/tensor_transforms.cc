// Bindings of the transformations, the collectives, exports, and a model's weights.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include "api/tensor/collectives.h"
#include "api/tensor/export.h"
#include "api/tensor/transforms.h"
#include "tensor_casters.h"

namespace heddle::python {
namespace {

namespace nb = nanobind;
using namespace tensor;
using Axes = std::vector<std::optional<int64_t>>;
using Layouts = std::vector<tensor::Layout>;
using Names = std::vector<std::string>;

auto bodyOf(nb::handle function) {
  return [function](const Tensors& arguments) { return callBack<Tensors>(function, arguments); };
}

/// For a function that also says something of each result, which goes to `details`.
template <typename Details>
auto bodyOf(nb::handle function, Details& details) {
  return [function, &details](const Tensors& arguments) {
    auto given = callBack<std::pair<Tensors, Details>>(function, arguments);
    details = std::move(given.second);
    return given.first;
  };
}

void bindCollectives(nb::module_ m) {
  using namespace collectives;
  m.def("axis_size", &axisSize);
  m.def("axis_index", &axisIndex);
  m.def("psum", &psum);
  m.def("pmean", &pmean);
  m.def("pmax", &pmax);
  m.def("pmin", &pmin);
  m.def("all_gather", &allGather);
  m.def("psum_scatter", &psumScatter);
  m.def("all_to_all", &allToAll);
  m.def("ppermute", &ppermute);
}

}  // namespace

void bindTransforms(nb::module_& m) {
  m.def(
      "vmap",
      [](nb::handle body, const Tensors& arguments, const Axes& axes, std::optional<int64_t> extent,
         const std::string& name) {
        VmapOptions options = {axes, {}, extent, name};
        return vmap(bodyOf(body, options.outAxes), arguments, options);
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  m.def(
      "scan",
      [](nb::handle body, const Tensors& initial, const Tensors& inputs,
         std::optional<int64_t> length, bool reverse) {
        const auto step = [&](const Tensors& carried, const Tensors& slices) {
          auto [next, outputs] = callBack<std::pair<Tensors, Tensors>>(body, carried, slices);
          return Scanned{std::move(next), std::move(outputs)};
        };
        auto [carried, outputs] = valueOrThrow(scan(step, initial, inputs, {length, reverse}));
        return std::pair(std::move(carried), std::move(outputs));
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  m.def("remat", [](nb::handle body) { return remat(bodyOf(body), {}); });
  m.def("custom_vjp", [](nb::handle forward, nb::handle backward, const Tensors& arguments) {
    return customVjp(bodyOf(forward), bodyOf(backward), arguments);
  });
  m.def("jvp", [](nb::handle body, const Tensors& primals, const Tensors& tangents) {
    auto [values, derivatives] = valueOrThrow(jvp(bodyOf(body), primals, tangents));
    return std::pair(std::move(values), std::move(derivatives));
  });
  m.def("shard_map", [](nb::handle body, const Tensors& arguments, const tensor::Mesh& mesh,
                        const Layouts& layouts) {
    Layouts outLayouts;
    return shardMap(bodyOf(body, outLayouts), arguments, mesh, layouts, outLayouts);
  });
  m.def("export", [](nb::handle body, const Tensors& examples, const Names& names, bool batched,
                     const decltype(ExportOptions::settings)& settings) {
    ExportOptions options = {names, {}, batched, settings};
    const std::string module =
        valueOrThrow(exportModule(bodyOf(body, options.outputNames), examples, options));
    return nb::bytes(module.data(), module.size());
  });
  bindCollectives(m);
}

}  // namespace heddle::python
