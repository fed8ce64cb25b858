#include "compiler/onnx/activations.h"

#include "compiler/operators/elementwise/scalars.h"

namespace heddle::onnx {

using namespace mlir::math;

namespace {

Scalar softplus(Scalar x) {
  return maximum(x, 0) + (-x.apply<AbsFOp>()).apply<ExpOp>().apply<Log1pOp>();
}

Scalar scaledElu(Scalar x, float alpha) { return select(x < 0, alpha * elu(x), x); }

using F = float;
// clang-format off
constexpr Activation kActivations[] = {
    {"Affine", [](Scalar x, F alpha, F beta) { return x * alpha + beta; }, {"alpha", "beta"}, {1, 0}},
    {"Celu", [](Scalar x, F alpha, F) { return select(x < 0, alpha * (x / alpha).apply<ExpM1Op>(), x); },
     {"alpha"}, {1}},
    {"Clip", [](Scalar x, F low, F high) { return Limits{low, high}.apply(x); }, {"min", "max"},
     {-INFINITY, INFINITY}},
    {"Elu", [](Scalar x, F alpha, F) { return scaledElu(x, alpha); }, {"alpha"}, {1}},
    {"HardSigmoid", [](Scalar x, F alpha, F beta) { return Limits{0, 1}.apply(x * alpha + beta); },
     {"alpha", "beta"}, {0.2F, 0.5F}},
    {"HardSwish", [](Scalar x, F, F) { return hardSwish(x); }},
    {"LeakyRelu", [](Scalar x, F alpha, F) { return leakyRelu(x, x.like(alpha)); }, {"alpha"}, {0.01F}},
    {"Mish", [](Scalar x, F, F) { return x * softplus(x).apply<TanhOp>(); }},
    {"QuickGelu", [](Scalar x, F alpha, F) { return x * logistic(x * alpha); }, {"alpha"}, {1.702F}},
    {"Relu", [](Scalar x, F, F) { return Limits{0}.apply(x); }},
    {"ScaledTanh", [](Scalar x, F alpha, F beta) { return alpha * (x * beta).apply<TanhOp>(); },
     {"alpha", "beta"}, {1, 1}},
    {"Selu", [](Scalar x, F alpha, F gamma) { return gamma * scaledElu(x, alpha); },
     {"alpha", "gamma"}, {1.67326319F, 1.05070102F}},
    {"Shrink", [](Scalar x, F bias, F edge) {
       return select(x < -edge, x + bias, select(x > edge, x - bias, x.like(0))); },
     {"bias", "lambd"}, {0, 0.5F}},
    {"Sigmoid", [](Scalar x, F, F) { return logistic(x); }},
    {"Softplus", [](Scalar x, F, F) { return softplus(x); }},
    {"Softsign", [](Scalar x, F, F) { return x / (1 + x.apply<AbsFOp>()); }},
    {"Swish", [](Scalar x, F alpha, F) { return x * logistic(x * alpha); }, {"alpha"}, {1}},
    {"Tanh", [](Scalar x, F, F) { return x.apply<TanhOp>(); }},
    {"ThresholdedRelu", [](Scalar x, F alpha, F) { return select(x > alpha, x, x.like(0)); },
     {"alpha"}, {1}},
};
// clang-format on

}  // namespace

Result<Activation> Activation::named(std::string_view name) {
  for (const Activation& activation : kActivations) {
    if (llvm::StringRef(name).equals_insensitive(activation.name)) return activation;
  }
  return unsupported("the activation '{}' is not supported", name);
}

}  // namespace heddle::onnx
