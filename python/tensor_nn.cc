// Bindings of einsum, network layers, random values and checkpoints. The modules of the same names
// in heddle/ give them their signatures.

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include "api/tensor/checkpoint.h"
#include "api/tensor/einsum.h"
#include "api/tensor/nn.h"
#include "api/tensor/random.h"
#include "tensor_casters.h"

namespace heddle::python {
namespace {

namespace nb = nanobind;
using namespace tensor;
using MaybeTensor = const std::optional<Tensor>&;
using MaybeLayout = const std::optional<tensor::Layout>&;
using MaybeType = std::optional<ElementType>;
/// None stands for "same".
using Pads = const std::optional<std::vector<std::pair<int64_t, int64_t>>>&;

nn::Window windowOf(const Integers& strides, const Integers& dilations, Pads padding) {
  return {strides, dilations, padding ? nn::Padding(*padding) : nn::Same()};
}

template <auto Norm, typename Along>
Tensor norm(const Tensor& x, Along along, MaybeTensor scale, MaybeTensor bias, double epsilon) {
  if constexpr (std::is_integral_v<Along>) {
    return Norm(x, along, {scale, bias, epsilon});
  } else {
    return Norm(x, {scale, bias, epsilon}, along);
  }
}

template <auto Pool>
Tensor pool(const Tensor& x, const Integers& size, const Integers& strides,
            const Integers& dilations, Pads padding) {
  return Pool(x, size, windowOf(strides, dilations, padding));
}

/// Binds a function whose every parameter may be None, which nanobind must be told one by one.
template <typename R, typename... Parameters>
void defineLenient(nb::module_& module, const char* name, R (*function)(Parameters...)) {
  module.def(name, function, (static_cast<void>(sizeof(Parameters)), nb::arg().none())...);
}

}  // namespace

void bindNn(nb::module_& module) {
  using T = const Tensor&;
  using S = const Shape&;
  nb::module_ m = module.def_submodule("layers");
  const auto define = [&](const char* name, auto function) { defineLenient(m, name, +function); };

  define("einsum", einsum);
  define("relu", nn::relu);
  define("sigmoid", nn::sigmoid);
  define("silu", nn::silu);
  define("gelu", nn::gelu);
  define("softmax", nn::softmax);
  define("log_softmax", nn::logSoftmax);
  define("cross_entropy", nn::crossEntropy);
  define("layer_norm", &norm<nn::layerNorm, const Integers&>);
  define("rms_norm", &norm<nn::rmsNorm, const Integers&>);
  define("group_norm", &norm<nn::groupNorm, int64_t>);
  define("attention",
         [](T query, T key, T value, MaybeTensor mask, bool causal, std::optional<double> scale) {
           return nn::attention(query, key, value, {mask, causal, scale});
         });
  define("conv", [](T x, T filter, S strides, S dilations, Pads padding, int64_t groups) {
    return nn::conv(x, filter, windowOf(strides, dilations, padding), groups);
  });
  define("max_pool", &pool<nn::maxPool>);
  define("average_pool", &pool<nn::averagePool>);

  define("fold", random::fold);
  define("dropout", random::dropout);
  for (const auto& [name, draw] : {std::pair{"uniform", &random::uniform},
                                   {"normal", &random::normal},
                                   {"integers", &random::integers}}) {
    m.def(
        name,
        [draw](T seed, S shape, T first, T second, MaybeType type, MaybeLayout layout) {
          return draw(seed, shape, first, second, {type, layout});
        },
        nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none());
  }
  define("bernoulli", [](T seed, S shape, T probability, MaybeType type, MaybeLayout layout) {
    return random::bernoulli(seed, shape, probability, {type, layout});
  });
  define("permutation", [](T seed, int64_t count, MaybeType type, MaybeLayout layout) {
    return random::permutation(seed, count, {type, layout});
  });

  define("save", [](const nb::bytes& path, const std::map<std::string, Tensor>& tensors,
                    const Metadata& metadata) {
    return saveCheckpoint(context(), {path.c_str(), path.size()}, tensors, metadata);
  });
  nb::class_<Checkpoint>(m, "Checkpoint")
      .def_static(
          "open",
          [](const nb::bytes& path) { return Checkpoint::open({path.c_str(), path.size()}); })
      .def("metadata", &Checkpoint::metadata)
      .def("load", &Checkpoint::load, nb::arg(), nb::arg().none())
      .def("entries", [](const Checkpoint& checkpoint) {
        std::map<std::string, std::pair<std::string_view, Shape>> entries;
        for (const auto& [name, entry] : checkpoint.entries()) {
          const bool isKnown = entry.unknownType.empty();
          entries[name] = {isKnown ? nameOf(entry.type) : entry.unknownType, entry.shape};
        }
        return entries;
      });
}

}  // namespace heddle::python
