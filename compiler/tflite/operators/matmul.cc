// Matrix products.
#include "compiler/tflite/linear.h"
#include "compiler/tflite/operator_table.h"

namespace heddle::import {

using namespace mlir;

namespace {

/// The shuffled format stores tiles of 4 rows by 16 columns, with each byte's top bit flipped.
Result<Value> unshuffle(Node& node, const Tensor& weights) {
  Builder& b = node.b;
  HEDDLE_TRY(node.expectType(1, kUInt8));
  const Extents shape = weights.shape();
  HEDDLE_ASSIGN(const Value tiles,
                node.reshape(weights, {floorDiv(shape[0], 4), floorDiv(shape[1], 16), 4, 16}));
  return b.map(b.reshape(b.transpose(tiles, {0, 2, 1, 3}), shape),
               [](Scalar x) { return x ^ 128; });
}

Status fullyConnected(Node& node) {
  Builder& b = node.b;
  const auto& options = node.options<schema::FullyConnectedOptions>();
  HEDDLE_TRY(node.expectRank(1, 2));
  const Activation activation = options.fused_activation_function();
  Linear linear{.input = node.input(0),
                .weights = node.input(1),
                .bias = optionalInput(node, 2),
                .limits = Limits::of(activation),
                .rescaling = Linear::Rescaling::kDouble,
                // XNNPACK, LiteRT's default, always uses the whole range, and models expect it.
                .symmetric = !options.asymmetric_quantize_inputs() && node.exact(),
                .depthAxes = {1}};
  if (linear.weights.type() == kInt16) linear.rescaling = Linear::Rescaling::kFixedPoint;
  if (options.weights_format() != schema::FullyConnectedOptionsWeightsFormat::DEFAULT) {
    HEDDLE_ASSIGN(linear.weights.value, unshuffle(node, linear.weights));
    linear.rescaling = Linear::Rescaling::kFixedPointFromFloat;
    // The second output is the reference kernel's scratch space.
    if (node.outputCount() == 2) HEDDLE_TRY(node.setOutput(linear.input, 1));
  }

  const Expr depth = linear.weights.dim(1);
  Extents rows = linear.input.shape();
  if (options.keep_num_dims()) {
    HEDDLE_TRY(node.expectRank(0, 1, tflite::kMaxRank));
    HEDDLE_TRY(node.requireEqual(rows.back(), depth, "the input's and the weights' depths"));
  }
  // Leading dimensions stay while they can, so that the product fuses with its neighbours.
  if (rows.size() < 2 || (rows.back() != depth && !options.keep_num_dims())) {
    rows = {floorDiv(product(rows), depth), depth};
  }
  rows.back() = depth;
  HEDDLE_ASSIGN(linear.input.value, node.reshape(linear.input, rows));
  linear.firstSharedAxis = std::ssize(rows) - 1;
  HEDDLE_ASSIGN(Value result, linear.apply(node, [&](Value x, Value weights, Type accumulator) {
    return b.contract(x, b.transpose(weights, {1, 0}), accumulator);
  }));
  if (activation >= Activation::TANH && elementOf(result).isF32()) {
    result = b.map(result, [&](Scalar x) { return activate(x, activation); });
  }

  rows.pop_back();
  Extents shape = options.keep_num_dims() ? node.input(0).shape() : Extents{product(rows), 0};
  shape.back() = linear.weights.dim(0);
  return node.setOutput(b.reshape(result, shape));
}

Value swapLastAxes(Builder& b, Value matrices) {
  auto order = llvm::to_vector(llvm::seq<int64_t>(rankOf(matrices)));
  std::swap(order.back(), order[order.size() - 2]);
  return b.transpose(matrices, order);
}

Status batchMatMul(Node& node) {
  Builder& b = node.b;
  const auto& options = node.options<schema::BatchMatMulOptions>();
  HEDDLE_TRY(node.expectRank(0, 2, tflite::kMaxRank));
  HEDDLE_TRY(node.expectRank(1, 2, tflite::kMaxRank));
  HEDDLE_TRY(node.expectType(1, kPlain));
  Tensor lhs = node.input(0);
  Tensor rhs = node.input(1);
  if (options.adj_x()) lhs.value = swapLastAxes(b, lhs);
  if (options.adj_y()) rhs.value = swapLastAxes(b, rhs);

  Extents left = lhs.shape();
  Extents right = rhs.shape();
  const Expr columns = right.pop_back_val();
  const Expr depth = right.pop_back_val();
  HEDDLE_TRY(node.requireEqual(left.pop_back_val(), depth, "the inner sizes"));
  const Expr rows = left.pop_back_val();
  HEDDLE_ASSIGN(const Extents batch, node.broadcastShape({left, right}));
  const auto extend = [](Extents shape, ArrayRef<Expr> last) {
    llvm::append_range(shape, last);
    return shape;
  };
  lhs.value = b.reshape(lhs, extend(left, {rows, depth}));

  // Trailing batch dimensions over which the right side repeats are just more rows.
  right.insert(right.begin(), batch.size() - right.size(), 1);
  while (!right.empty() && right.back() == 1) right.pop_back();
  const auto multiply = [&](Value x, Value y, Type accumulator) {
    y = b.broadcast(b.reshape(y, extend(right, {depth, columns})),
                    extend(Extents(ArrayRef(batch).take_front(right.size())), {depth, columns}));
    return b.contract(b.broadcast(x, extend(batch, {rows, depth})), y, accumulator);
  };
  if (lhs.type() == kInt8 && rhs.type() == kInt8 && node.output().type == kInt32) {
    return node.setOutput(multiply(lhs, rhs, b.getI32Type()));
  }
  const Linear linear{.input = lhs,
                      .weights = rhs,
                      .channelAxis = rhs.rank() - 1,
                      .rescaling = Linear::Rescaling::kFixedPointFromFloat,
                      .firstSharedAxis = lhs.rank() - 1,
                      .symmetric = !options.asymmetric_quantize_inputs(),
                      .depthAxes = {rhs.rank() - 2}};
  HEDDLE_ASSIGN(const Value result, linear.apply(node, multiply));
  return node.setOutput(result);
}

constexpr OperatorRow kMatmulRows[] = {
    {"BATCH_MATMUL", batchMatMul, 2, {kFloat32, kFloat16, kInt8, kInt16}},
    {"FULLY_CONNECTED", fullyConnected, {2, 3}, {kFloat32, kFloat16, kQuantized}, {1, 2}},
};

}  // namespace

OperatorRows matmulOperators() { return kMatmulRows; }

}  // namespace heddle::import
