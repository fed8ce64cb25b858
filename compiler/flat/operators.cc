#include "compiler/flat/operators.h"

#include <bit>

#include "compiler/autodiff/differentiate.h"
#include "compiler/flat/scalars.h"
#include "compiler/operators/base/calls.h"
#include "compiler/operators/base/collectives.h"
#include "compiler/operators/elementwise/scalars.h"
#include "compiler/operators/nn/normalization.h"
#include "compiler/operators/nn/windows.h"
#include "core/flat/operators.h"
#include "core/module/linalg_calls.h"

namespace heddle::flat {

using namespace mlir;

namespace {

using Element = graph::Scalar;

struct Call {
  graph::Builder& b;
  const Function& function;
  const Node& node;
  ValueRange in;

  const SymbolicType& typeOf(size_t operand) const {
    return function.types[node.operands[operand]];
  }
  int64_t integer(size_t attribute) const { return node.lists[attribute][0]; }
  double real(size_t attribute) const { return std::bit_cast<double>(integer(attribute)); }

  Value activation(function_ref<Element(Element)> body) const {
    return b.map(in[0], [&](Element x) { return body(ops::widenFloat(x)).to(x.element()); });
  }
  ops::Norm norm(bool centers) const {
    const bool hasScale = integer(2) != 0;
    return {.epsilon = real(1),
            .centers = centers,
            .scale = hasScale ? in[1] : Value(),
            .bias = in.size() > (hasScale ? 2 : 1) ? in.back() : Value()};
  }
  ops::Placement placement() const { return *ops::Placement::of(windowOf(node), typeOf(0).shape); }
};

Value relu(const Call& c) {
  const ElementType type = c.typeOf(0).element;
  return isFloat(type) || isSigned(type) ? c.activation(ops::relu) : c.in[0];
}

Value crossEntropy(const Call& c) {
  return ops::crossEntropy(c.b, c.in[0], c.b.map(c.in[1], [&](Element label) {
    return ops::convert(label, c.typeOf(1).element, c.b.getI32Type());
  }));
}

Value attention(const Call& c) {
  const Sizes& result = c.function.types[c.node.firstValue].shape;
  return ops::attend(c.b, c.in[0], c.in[1], c.in[2],
                     {.batch = Extents(result.begin(), result.end() - 2),
                      .mask = c.in.size() > 3 ? c.in[3] : Value(),
                      .causal = c.integer(0) != 0,
                      .scale = c.node.lists[1].empty() ? std::nullopt : std::optional(c.real(1))});
}

Value conv(const Call& c) {
  return ops::convolve(c.b, c.in[0], c.in[1], c.placement(), c.node.lists.back()[0],
                       graph::elementOf(c.in[0]));
}

Value maxPool(const Call& c) {
  return combine(c.b, c.typeOf(0).element, Combiner::kMax, c.in,
                 [&](ValueRange x, auto how) { return ops::pool(c.b, x[0], how, c.placement()); });
}

Value straightThrough(const Call& c) {
  const Value result = c.b.composite(
      autodiff::kStraightThrough, ops::Values{c.b.broadcast(c.in[0], c.typeOf(1).shape), c.in[1]},
      [](ValueRange in) { return in[1]; });
  result.getDefiningOp()->setAttr(graph::kBatchedAlike, c.b.getI64IntegerAttr(2));
  return result;
}

Value linalg(const Call& c) {
  const SymbolicType& result = c.function.types[c.node.firstValue];
  SmallVector<ops::CallInput> inputs;
  for (const Value operand : c.in) inputs.emplace_back(operand, result.element);
  const auto routine = static_cast<calls::LinalgRoutine>(c.integer(0));
  return ops::createCall(c.b, inputs.size() == 1 ? calls::kLinalgUnary : calls::kLinalgBinary,
                         inputs,
                         {{result.element, Extents(result.shape.begin(), result.shape.end())}},
                         ops::stored(routine))
      .getResult(0);
}

struct Row {
  std::string_view name;
  Value (*build)(const Call&);
};

// clang-format off
constexpr Row kRows[] = {
    {"relu", relu},
    {"collect", [](const Call& c) { return ops::collect(c.b, c.integer(0), c.in[0], c.integer(1)); }},
    {"spread", [](const Call& c) { return ops::spread(c.b, c.integer(0), c.in[0]); }},
    {"uniform", [](const Call& c) { return ops::uniform(c.b, c.integer(0), c.in[0]); }},
    {"sigmoid", [](const Call& c) { return c.activation(ops::stableLogistic); }},
    {"silu", [](const Call& c) {
       return c.activation([](Element x) { return x * ops::stableLogistic(x); }); }},
    {"gelu", [](const Call& c) {
       return c.activation([&](Element x) { return ops::gelu(x, c.integer(0) != 0); }); }},
    {"softmax", [](const Call& c) { return ops::softmax(c.b, c.in[0], c.integer(0)); }},
    {"log_softmax", [](const Call& c) { return ops::logSoftmax(c.b, c.in[0], c.integer(0)); }},
    {"cross_entropy", crossEntropy},
    {"layer_norm", [](const Call& c) {
       return ops::layerNorm(c.b, c.in[0], c.node.lists[0], c.norm(/*centers=*/true)); }},
    {"rms_norm", [](const Call& c) {
       return ops::layerNorm(c.b, c.in[0], c.node.lists[0], c.norm(/*centers=*/false)); }},
    {"group_norm", [](const Call& c) {
       return ops::groupNorm(c.b, c.in[0], c.integer(0), c.norm(/*centers=*/true)); }},
    {"attention", attention},
    {"conv", conv},
    {"max_pool", maxPool},
    {"average_pool", [](const Call& c) { return ops::averagePool(c.b, c.in[0], c.placement()); }},
    {"fft", [](const Call& c) { return c.b.fft(c.in[0], c.integer(1)); }},
    {"linalg", linalg},
    {"replace", [](const Call& c) { return c.in[0]; }},
    {"straight_through", straightThrough}};
// clang-format on

}  // namespace

Value buildOperator(graph::Builder& b, const Function& function, const Node& node,
                    ValueRange operands) {
  const Row* row = std::ranges::find(kRows, node.text, &Row::name);
  if (row == std::end(kRows)) llvm::report_fatal_error("an operator has a type rule, but no row");
  return row->build({b, function, node, operands});
}

}  // namespace heddle::flat
