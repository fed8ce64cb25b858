// Random numbers.
#include "compiler/operators/base/calls.h"
#include "compiler/tflite/operator_table.h"

namespace heddle::import {

namespace {

Value draw(Node& node, std::string_view callee, ArrayRef<CallInput> inputs,
           const CallOutput& output) {
  const auto& given = node.options<schema::RandomOptions>();
  // LiteRT keeps each seed in an int.
  const auto narrowed = [](int64_t seed) -> uint64_t { return static_cast<int32_t>(seed); };
  const calls::RandomOptions options = {narrowed(given.seed()), narrowed(given.seed2())};
  return createCall(node.b, callee, inputs, output, stored(options)).getResult(0);
}

template <const std::string_view& kCallee>
Status importRandomFloats(Node& node) {
  HEDDLE_ASSIGN(const Extents shape, shapeFrom(node, node.input(0)));
  return node.setOutput(draw(node, kCallee, {}, {kFloat32, shape}));
}

Status importMultinomial(Node& node) {
  const Tensor& logits = node.input(0);
  HEDDLE_TRY(node.expectRank(0, 2));
  HEDDLE_TRY(node.expectOutputType(kIndices));
  HEDDLE_TRY(node.require(logits.dim(1) - 1, "there are no classes"));
  HEDDLE_ASSIGN(const Extents samples, sizesOf(node, node.input(1), 1));
  const Value drawn =
      draw(node, calls::kMultinomial, CallInput(logits), {kInt64, {logits.dim(0), samples[0]}});
  return node.setOutput(node.b.convert(drawn, node.storage(node.output().type)));
}

Status importRandomBits(Node& node) {
  const Tensor& state = node.input(0);
  HEDDLE_TRY(node.expectRank(0, 1));
  HEDDLE_TRY(node.expectOutputType({kIndices, kUInt32, kUInt64}, 1));
  const auto algorithm = node.options<schema::StablehloRngBitGeneratorOptions>().algorithm();
  if (algorithm < schema::RngAlgorithm::MIN || algorithm > schema::RngAlgorithm::MAX) {
    return invalidArgument("its algorithm is unknown");
  }
  const bool isThreefry = algorithm == schema::RngAlgorithm::THREEFRY;
  HEDDLE_TRY(node.require(min(state.dim(0) - 2, (isThreefry ? 2 : 3) - state.dim(0)),
                          "the state must have 2 elements, or 3 for Philox"));
  return node.setOutputs(
      createCall(node.b, isThreefry ? calls::kThreefryBits : calls::kPhiloxBits, CallInput(state),
                 {{kUInt64, state.shape()}, {node.output(1).type, toExtents(node.output(1).shape)}})
          .getResults());
}

constexpr std::string_view kSeeded = "Given seeds, it draws the numbers that LiteRT does.";

// clang-format off
constexpr OperatorRow kRows[] = {
    {"MULTINOMIAL", 1, importMultinomial, 2, kFloat32, 1, 0, kSeeded},
    {"RANDOM_STANDARD_NORMAL", 1, importRandomFloats<calls::kRandomNormal>, 1, kInt32, 1, 0,
     kSeeded},
    {"RANDOM_UNIFORM", 1, importRandomFloats<calls::kRandomUniform>, 1, kInt32, 1, 0, kSeeded},
    {"STABLEHLO_RNG_BIT_GENERATOR", 1, importRandomBits, 1, kUInt64, 2},
};
// clang-format on

}  // namespace

OperatorRows randomOperators() { return kRows; }

}  // namespace heddle::import
