// Attention, as the standard and ONNX Runtime's transformer optimizer write it.
#include "compiler/onnx/operator_table.h"
#include "compiler/onnx/products.h"
#include "compiler/operators/movement/movement.h"
#include "compiler/operators/nn/normalization.h"
#include "compiler/operators/nn/rotary.h"
#include "compiler/operators/recurrent/recurrence.h"

namespace heddle::onnx {

namespace {

// Below, heads are [batch, heads, positions, features].

/// From [batch, positions, heads * features], unless it has rank 4 already.
Result<Value> splitHeads(Node& node, Value x, int64_t heads) {
  if (rankOf(x) == 4) return x;
  if (rankOf(x) != 3 || heads < 1 || heads > kMaxDimension)
    return invalidArgument("it needs a rank of 4, or of 3 and a number of heads");
  const Extents shape = shapeOf(x);
  HEDDLE_ASSIGN(x, node.reshape(x, {shape[0], shape[1], heads, floorDiv(shape[2], heads)}));
  return node.b.transpose(x, {0, 2, 1, 3});
}

Value joinHeads(Builder& b, Value x) {
  const Extents shape = shapeOf(x);
  return b.reshape(b.transpose(x, {0, 2, 1, 3}), {shape[0], shape[2], shape[1] * shape[3]});
}

/// Puts the positions of input `past` in front, if there is one.
Result<Value> afterPast(Node& node, size_t past, Value x) {
  if (!node.has(past)) return x;
  HEDDLE_TRY(node.input(past).expectRank(4));
  HEDDLE_TRY(node.input(past).expectType(kFloats));
  return concatenate(node, {node.b.convert(node.input(past), elementOf(x)), x}, 2);
}

/// One attention, while its masks are collected.
class Heads {
 public:
  static Result<Heads> of(Node& node, Value queries, Value keys, Value values) {
    const Extents q = shapeOf(queries), k = shapeOf(keys);
    HEDDLE_ASSIGN(keys, node.withShape(keys, {q[0], k[1], k[2], q[3]}, "the tensor of keys"));
    HEDDLE_ASSIGN(values, node.withShape(values, {q[0], k[1], k[2], shapeOf(values)[3]},
                                         "the tensor of values"));
    HEDDLE_TRY(node.require(min(k[1] - 1, -mod(q[1], k[1])),
                            "the query heads must share key heads equally"));
    return Heads(node, queries, keys, values);
  }

  const Expr& batch() const { return scores_[0]; }
  const Expr& queryCount() const { return scores_[2]; }
  const Expr& keyCount() const { return scores_[3]; }

  /// Bools say which keys a query sees, and floats are added to the scores.
  Status addMask(Value mask) {
    Builder& b = node_->b;
    if (rankOf(mask) > 4) return invalidArgument("its mask has a rank over 4");
    Extents shape = joined({Extents(4 - rankOf(mask), 1), shapeOf(mask)});
    mask = b.reshape(mask, shape);
    for (auto [extent, full] : llvm::zip_equal(shape, scores_)) extent = extent == 1 ? 1 : full;
    HEDDLE_ASSIGN(mask, node_->withShape(widened(b, mask), shape, "the mask"));
    mask_ = !mask_ ? mask : b.map(mask_, mask, [](Scalar x, Scalar y) {
      if (x.isFloat() == y.isFloat()) return x.isFloat() ? x + y.to(x.element()) : x & y;
      return x.isFloat() ? select(y, x, x.like(-INFINITY)) : select(x, y, y.like(-INFINITY));
    });
    return {};
  }

  /// Query i stands at key `offsets + i`, and sees this far to each side; all the way if negative.
  Status addWindow(Value offsets, int64_t left, int64_t right) {
    if (left < 0 && right < 0) return {};
    Builder& b = node_->b;
    const Values operands = {laidAlong(b, b.convert(offsets, b.getI32Type()), 0, 4),
                             counting(b, queryCount(), 2, 4), counting(b, keyCount(), 3, 4)};
    return addMask(b.map(operands, [&](ArrayRef<Scalar> x) {
      const Scalar behind = x[0] + x[1] - x[2];
      const Scalar isNotAhead = behind >= -std::min(right, kMaxDimension);
      const Scalar isNotBehind = behind <= std::min(left, kMaxDimension);
      return left < 0 ? isNotAhead : right < 0 ? isNotBehind : isNotAhead & isNotBehind;
    }));
  }
  Status addCausalMask() {
    return addWindow(sizeValue(node_->b, keyCount() - queryCount()), -1, 0);
  }

  /// Whether each key is below its example's length.
  Result<Value> isWithin(Value lengths) const {
    Builder& b = node_->b;
    HEDDLE_ASSIGN(lengths, node_->reshape(lengths, {batch(), 1, 1, 1}));
    return b.map(counting(b, keyCount(), 3, 4), lengths,
                 [](Scalar key, Scalar length) { return key.to(length.element()) < length; });
  }

  /// ONNX Runtime's input of lengths, or of ones and zeros. It lowers the scores that it hides.
  Status addKeyMask(size_t i) {
    Builder& b = node_->b;
    const float lowered = node_->real("mask_filter_value", -10000);
    if (!node_->has(i)) return {};
    const Tensor given = node_->input(i);
    HEDDLE_TRY(given.expectType(kInt32));
    HEDDLE_TRY(given.expectRank(1, 3));
    Value sees = withUnitAxis(b, b.map(given, [](Scalar x) { return x > 0; }), 1);
    if (given.rank() == 2) sees = withUnitAxis(b, sees, 1);
    if (given.rank() == 1) {
      HEDDLE_ASSIGN(sees, isWithin(given));
    }
    return addMask(b.map(sees, [&](Scalar x) {
      const Scalar zero = x.constant(b.getF32FloatAttr(0));
      return select(x, zero, zero.like(lowered));
    }));
  }

  Status addBias(size_t i) {
    if (!node_->has(i)) return {};
    HEDDLE_TRY(node_->input(i).expectType(kFloats));
    return addMask(node_->input(i));
  }

  /// With the node's scale and softcap. `stages` are given back with the shape of the scores.
  Value mixed(Attention::Stages* stages = nullptr) const {
    Builder& b = node_->b;
    const Expr keyHeads = shapeOf(keys_)[1];
    const Extents heads = keyHeads == scores_[1]
                              ? Extents{keyHeads}
                              : Extents{keyHeads, floorDiv(scores_[1], keyHeads)};
    const auto grouped = [&](Value x, const Extents& split) {
      const Extents shape = shapeOf(x);
      return b.reshape(x, joined({shape[0], split, {shape[2], shape[3]}}));
    };
    Extents shared(heads.size(), 1);
    Attention options = {
        .batch = joined({batch(), heads}), .softcap = node_->real("softcap", 0), .stages = stages};
    if (mask_) options.mask = grouped(mask_, shapeOf(mask_)[1] == 1 ? shared : heads);
    if (const float scale = node_->real("scale", 0); scale != 0) options.scale = scale;
    shared.front() = keyHeads;
    const Value result = attend(b, grouped(queries_, heads), grouped(keys_, shared),
                                grouped(values_, shared), options);
    for (Value& stage : stages ? llvm::MutableArrayRef(*stages) : llvm::MutableArrayRef<Value>())
      stage = b.reshape(stage, scores_);
    return b.reshape(result, {batch(), scores_[1], queryCount(), shapeOf(values_)[3]});
  }

 private:
  Heads(Node& node, Value queries, Value keys, Value values)
      : node_(&node), queries_(queries), keys_(keys), values_(values), scores_(shapeOf(queries)) {
    scores_.back() = shapeOf(keys)[2];
  }

  Node* node_;
  Value queries_, keys_, values_, mask_;
  Extents scores_;
};

Status importAttention(Node& node) {
  enum : uint8_t { kQueries, kKeys, kValues, kMask, kPastKeys, kPastValues, kLengths };
  Builder& b = node.b;
  node.ignore({"softmax_precision"});
  HEDDLE_TRY(node.expectSameType({kKeys, kValues, kPastKeys, kPastValues}));
  HEDDLE_ASSIGN(const Value queries,
                splitHeads(node, node.input(kQueries), node.integer("q_num_heads")));
  Values present;
  for (const size_t i : {kKeys, kValues}) {
    HEDDLE_ASSIGN(const Value fresh, splitHeads(node, node.input(i), node.integer("kv_num_heads")));
    HEDDLE_ASSIGN(present.emplace_back(), afterPast(node, i + kPastKeys - kKeys, fresh));
    HEDDLE_TRY(node.set(present.back(), i));
  }
  HEDDLE_ASSIGN(Heads heads, Heads::of(node, queries, present[0], present[1]));
  if (node.has(kMask)) {
    const Tensor mask = node.input(kMask);
    HEDDLE_TRY(mask.expectType({kBool, kFloats}));
    HEDDLE_TRY(mask.expectRank(1, 4));
    const Expr missing = heads.keyCount() - mask.dim(mask.rank() - 1);
    HEDDLE_TRY(node.require(missing, "its mask is longer than its keys"));
    const mlir::TypedAttr hidden =
        mask.type() == kBool ? mlir::TypedAttr() : b.getFloatAttr(elementOf(mask), -INFINITY);
    HEDDLE_TRY(heads.addMask(b.padAxis(mask, mask.rank() - 1, 0, missing, hidden)));
  }
  Value offsets = sizeValue(b, node.has(kPastKeys) ? node.input(kPastKeys).dim(2) : 0);
  if (node.has(kLengths)) {
    HEDDLE_TRY(node.input(kLengths).expectType(kInt64));
    HEDDLE_ASSIGN(const Value isReal, heads.isWithin(node.input(kLengths)));
    HEDDLE_TRY(heads.addMask(isReal));
    if (!node.has(kPastKeys))
      offsets = b.map(b.convert(node.input(kLengths), b.getI32Type()),
                      sizeValue(b, heads.queryCount()), std::minus<>());
  }
  const int64_t right = node.integer("right_window_size", -1);
  HEDDLE_TRY(heads.addWindow(offsets, node.integer("left_window_size", -1),
                             node.flag("is_causal") ? 0 : right));
  Attention::Stages stages;
  const Value mixed = heads.mixed(node.wants(3) ? &stages : nullptr);
  const int64_t stage = node.integer("qk_matmul_output_mode");
  if (stage < 0 || stage >= std::ssize(stages))
    return invalidArgument("its qk_matmul_output_mode is {}", stage);
  if (node.wants(3)) HEDDLE_TRY(node.set(stages[stage], 3));
  return node.set(node.input(kQueries).rank() == 3 ? joinHeads(b, mixed) : mixed);
}

/// Cuts the last axis of [batch, positions, all] into queries, keys and values.
Result<Values> splitThree(Node& node, Value x, Extents sizes = {}) {
  if (rankOf(x) != 3) return invalidArgument("its input must have rank 3");
  if (sizes.empty()) sizes.assign(3, floorDiv(shapeOf(x)[2], 3));
  if (sizes.size() != 3) return invalidArgument("it needs three hidden sizes");
  return splitInto(node, {x, 2, shapeOf(x), 2}, sizes);
}

/// Refuses a flag that is set.
Status without(Node& node, std::initializer_list<std::string_view> flags) {
  for (const std::string_view flag : flags) {
    if (node.integer(flag) > 0) return unsupported("its {} is not supported", flag);
  }
  return {};
}

/// The self-attention of `projected`, with the inputs bias, mask and past.
Status attendProjected(Node& node, Value projected, size_t mask, size_t past, size_t scoreBias,
                       ElementType type) {
  Builder& b = node.b;
  HEDDLE_TRY(without(node, {"do_rotary", "past_present_share_buffer", "rotary_embedding_dim"}));
  if (node.has(2)) HEDDLE_TRY(node.input(2).expectType(type));
  HEDDLE_ASSIGN(projected, finishGemm(node, projected, 2));
  HEDDLE_ASSIGN(Values parts,
                splitThree(node, projected, toExtents(node.integers("qkv_hidden_sizes"))));
  for (auto [i, part] : llvm::enumerate(parts)) {
    HEDDLE_ASSIGN(part, splitHeads(node, part, node.integer("num_heads")));
    if (i == 0 || !node.has(past)) continue;
    HEDDLE_TRY(node.input(past).expectRank(5));
    HEDDLE_TRY(node.input(past).expectType(type));
    HEDDLE_ASSIGN(const Value earlier, indexAxis(node, node.wide(past), 0, i - 1));
    HEDDLE_ASSIGN(part, concatenate(node, {earlier, part}, 2));
  }
  if (node.wants(1)) {
    HEDDLE_ASSIGN(
        const Value present,
        concatenate(node, {withUnitAxis(b, parts[1], 0), withUnitAxis(b, parts[2], 0)}, 0));
    HEDDLE_TRY(node.set(b.convert(present, node.storage(type)), type, 1));
  }
  HEDDLE_ASSIGN(Heads heads, Heads::of(node, parts[0], parts[1], parts[2]));
  HEDDLE_TRY(heads.addKeyMask(mask));
  HEDDLE_TRY(heads.addBias(scoreBias));
  if (node.flag("unidirectional")) HEDDLE_TRY(heads.addCausalMask());
  return node.set(b.convert(joinHeads(b, heads.mixed()), node.storage(type)), type);
}

Status importFusedAttention(Node& node) {
  Builder& b = node.b;
  HEDDLE_TRY(node.expectSameType({1}));
  HEDDLE_ASSIGN(const Value projected,
                multiplyMatrices(node, node.wide(0), node.wide(1), b.getF32Type()));
  return attendProjected(node, projected, 3, 4, 5, node.type());
}

Status importQuantizedAttention(Node& node) {
  HEDDLE_ASSIGN(const Quantized input, quantizedInput(node, 0, 3, 6, -2));
  HEDDLE_ASSIGN(const Quantized weights, quantizedInput(node, 1, 4, 7, -1));
  HEDDLE_ASSIGN(const Value projected, multiplyQuantized(node, input, weights));
  return attendProjected(node, projected, 5, 8, node.inputCount(), node.input(3).type());
}

Status importMultiHeadAttention(Node& node) {
  enum : uint8_t { kBias = 3, kMask, kScoreBias, kPastKeys };
  Builder& b = node.b;
  HEDDLE_TRY(node.input(0).expectRank(3));
  HEDDLE_TRY(node.expectSameType({1, 2, kBias}));
  Values parts;
  Expr start;
  for (const size_t i : {0, 1, 2}) {
    Value part = node.wide(i);
    if (node.has(kBias) && rankOf(part) == 3) {
      const Expr width = shapeOf(part)[2];
      HEDDLE_TRY(node.require(sizeOf(node.input(kBias)) - start - width, "its bias is too short"));
      part = b.map(part, b.sliceAxis(laidAlong(b, node.wide(kBias), 0, 1), 0, start, width),
                   std::plus<>());
      start += width;
    }
    HEDDLE_ASSIGN(part, splitHeads(node, part, node.integer("num_heads")));
    if (i > 0) {
      HEDDLE_ASSIGN(part, afterPast(node, kPastKeys + i - 1, part));
      HEDDLE_TRY(node.set(part, i));
    }
    parts.push_back(part);
  }
  HEDDLE_ASSIGN(Heads heads, Heads::of(node, parts[0], parts[1], parts[2]));
  HEDDLE_TRY(heads.addKeyMask(kMask));
  HEDDLE_TRY(heads.addBias(kScoreBias));
  if (node.flag("unidirectional")) {
    const Expr past = node.has(kPastKeys) ? node.input(kPastKeys).dim(2) : 0;
    // With more, ONNX Runtime hides them from every query but the last.
    HEDDLE_TRY(node.require(past + heads.queryCount() - heads.keyCount(),
                            "unidirectional is ambiguous with more new keys than queries"));
    HEDDLE_TRY(heads.addWindow(sizeValue(b, past), -1, 0));
  }
  return node.set(joinHeads(b, heads.mixed()));
}

/// Rotates heads by the angles of input `cosines` and the next. Those are tables for `positions`,
/// [batch or 1, positions], or without those are [batch, positions, pairs].
Result<Value> rotated(Node& node, Value x, size_t cosines, Value positions, bool interleaved,
                      int64_t width = 0) {
  Builder& b = node.b;
  const Extents shape = shapeOf(x);
  Values angles;
  for (const size_t i : {cosines, cosines + 1}) {
    Tensor table = node.input(i);
    HEDDLE_TRY(table.expectType(kFloats));
    HEDDLE_TRY(table.expectRank(positions ? 2 : 3));
    if (positions) {
      HEDDLE_ASSIGN(table.value, gather(node, table, tensorOf(positions, kInt64), 0, 0));
    }
    const Expr pairs = width > 0 ? Expr(width / 2) : node.input(cosines).shape().back();
    HEDDLE_TRY(node.require(min(table.dim(2) - pairs, shape[3] - 2 * pairs),
                            "it rotates more features than there are"));
    HEDDLE_ASSIGN(const Value used,
                  node.withShape(b.sliceAxis(table, 2, 0, pairs),
                                 {table.dim(0) == 1 ? 1 : shape[0], shape[2], pairs},
                                 "the tensor of angles"));
    angles.push_back(withUnitAxis(b, used, 1));
  }
  return rotaryEmbedding(b, x, angles[0], angles[1], interleaved);
}

/// [batch or 1, count], from one start for each example.
Value positionsFrom(Builder& b, Value starts, const Expr& count) {
  return b.map(laidAlong(b, starts, 0, 2), counting(b, count, 1, 2), [&](Scalar start, Scalar i) {
    return start.to(b.getI64Type()) + i.to(b.getI64Type());
  });
}

template <size_t kCosines, size_t kPositions>
Status importRotary(Node& node) {
  Builder& b = node.b;
  HEDDLE_TRY(without(node, {"is_packed_batching"}));
  if (node.real("scale", 1) != 1) return unsupported("its scale must be 1");
  const Tensor input = node.input(0);
  HEDDLE_TRY(input.expectRank(3, 4));
  HEDDLE_TRY(node.input(kCosines).expectRank(2, 3));
  int64_t count = node.integer("num_heads");
  if (count == 0)
    count =
        floorDiv(input.dim(2), 2 * node.input(kCosines).shape().back()).asConstant().value_or(0);
  HEDDLE_ASSIGN(Value x, splitHeads(node, input, count));
  Value positions = node.input(kPositions);
  if (positions) {
    HEDDLE_TRY(node.input(kPositions).expectType(kInt64));
    if (rankOf(positions) != 2) {
      HEDDLE_ASSIGN(positions, node.reshape(positions, {1}));
      positions = positionsFrom(b, positions, shapeOf(x)[2]);
    }
  }
  HEDDLE_ASSIGN(x, rotated(node, x, kCosines, positions, node.flag("interleaved"),
                           node.integer("rotary_embedding_dim")));
  return node.set(input.rank() == 3 ? joinHeads(b, x) : x);
}

/// Each example's new keys follow its own past in a cache, which may have room for them already.
Status importGroupQueryAttention(Node& node) {
  enum : uint8_t {
    kPastKeys = 3,
    kLastPositions = 5,
    kTotal,
    kCosines,
    kPositions = 9,
    kScoreBias
  };
  Builder& b = node.b;
  HEDDLE_TRY(without(node, {"smooth_softmax", "qk_output"}));
  HEDDLE_TRY(node.input(0).expectRank(3));
  HEDDLE_TRY(node.expectSameType({1, 2, kPastKeys, kPastKeys + 1}));
  const int64_t queryHeads = node.integer("num_heads"), keyHeads = node.integer("kv_num_heads");
  HEDDLE_TRY(checkShape(Shape{queryHeads, keyHeads}));
  Values parts = {node.input(0), node.input(1), node.input(2)};
  if (!node.has(1) || !node.has(2)) {
    const Expr width = floorDiv(node.input(0).dim(2), queryHeads + 2 * keyHeads);
    HEDDLE_ASSIGN(parts, splitThree(node, parts[0],
                                    {queryHeads * width, keyHeads * width, keyHeads * width}));
  }
  const Expr batch = node.input(0).dim(0), length = node.input(0).dim(1);
  HEDDLE_ASSIGN(const Expr total, node.size(kTotal, 0));
  HEDDLE_TRY(node.input(kLastPositions).expectType(kInt32));
  HEDDLE_ASSIGN(const Value lasts, node.reshape(node.input(kLastPositions), {batch}));
  const Value lengths = b.map(lasts, [](Scalar last) { return last + 1; });
  // The first prompt has no past, and shorter examples are padded behind.
  const Value starts =
      b.map({lengths, sizeValue(b, length), sizeValue(b, total)},
            [](ArrayRef<Scalar> x) { return select(x[1] == x[2], x[0].like(0), x[0] - x[1]); });
  const Value places = positionsFrom(b, starts, length);
  const bool rotates = node.flag("do_rotary"), interleaves = node.flag("rotary_interleaved");
  HEDDLE_ASSIGN(const Value positions,
                node.has(kPositions)
                    ? shapedInput(node, node.input(kPositions), kInt64, {batch, length})
                    : places);
  for (auto [i, part] : llvm::enumerate(parts)) {
    HEDDLE_ASSIGN(part, splitHeads(node, part, i == 0 ? queryHeads : keyHeads));
    if (rotates && i < 2) {
      HEDDLE_ASSIGN(part, rotated(node, part, kCosines, positions, interleaves));
    }
    if (i == 0) continue;
    Extents shape = shapeOf(part);
    HEDDLE_ASSIGN(part, node.withShape(part, {batch, keyHeads, length, shape[3]},
                                       "a tensor of keys or values"));
    const Tensor past = node.input(kPastKeys + i - 1);
    if (past.value) HEDDLE_TRY(past.expectRank(4));
    shape = {batch, keyHeads, past.value ? past.dim(2) : 0, shape[3]};
    HEDDLE_ASSIGN(Value cache, past.value ? node.withShape(past, shape, "the past")
                                          : zeros(b, shape, elementOf(part)));
    cache = b.padAxis(cache, 2, 0, max(total - shape[2], 0));
    HEDDLE_ASSIGN(const Value rows, checkedIndices(node, places, shapeOf(cache)[2]));
    part = b.scatter(cache, part, b.reshape(rows, {batch, 1, length, 1}), {2});
    HEDDLE_TRY(node.set(part, i));
  }
  HEDDLE_ASSIGN(Heads heads, Heads::of(node, parts[0], parts[1], parts[2]));
  const int64_t window = node.integer("local_window_size", -1);
  HEDDLE_TRY(heads.addWindow(starts, window > 0 ? window - 1 : -1, 0));
  HEDDLE_ASSIGN(const Value isReal, heads.isWithin(lengths));
  HEDDLE_TRY(heads.addMask(isReal));
  HEDDLE_TRY(heads.addBias(kScoreBias));
  return node.set(joinHeads(b, heads.mixed()));
}

/// A recurrence whose state is a matrix for each head, which decays and takes in keys and values.
Status importLinearAttention(Node& node) {
  enum : uint8_t { kQueries, kKeys, kValues, kPast, kDecay, kBeta };
  Builder& b = node.b;
  node.ignore({"chunk_size"});
  HEDDLE_TRY(without(node, {"v_num_heads"}));
  HEDDLE_ASSIGN(const int rule,
                node.choice("update_rule", {"gated_delta", "gated", "delta", "linear"}));
  const bool decays = rule <= 1, corrects = rule % 2 == 0;
  const int64_t queryHeads = node.integer("q_num_heads"), heads = node.integer("kv_num_heads");
  if (heads < 1 || queryHeads < 1 || queryHeads > kMaxDimension || queryHeads % heads != 0)
    return invalidArgument("the query heads must share key heads equally");
  // One step's inputs lie side by side, with a row for each head.
  Values parts;
  HEDDLE_TRY(node.input(kQueries).expectRank(3));
  const Expr batch = node.input(kQueries).dim(0), length = node.input(kQueries).dim(1);
  for (const size_t i : {kQueries, kKeys, kValues, kDecay, kBeta}) {
    Value part = zeros(b, {batch, length, 1}, b.getF32Type());
    if (i <= kValues || (i == kDecay ? decays : corrects)) {
      HEDDLE_TRY(node.input(i).expectType(kShortFloats));
      HEDDLE_TRY(node.input(i).expectRank(3));
      part = node.wide(i);
    }
    const Expr all = shapeOf(part)[2];
    HEDDLE_ASSIGN(part, node.withShape(part, {batch, length, all}, "an input"));
    if (all == 1) part = b.broadcast(part, {batch, length, heads});
    HEDDLE_ASSIGN(parts.emplace_back(),
                  node.reshape(part, {batch, length, heads, ceilDiv(all, heads)}));
  }
  const auto widths = llvm::map_to_vector(parts, [](Value x) { return shapeOf(x)[3]; });
  const Expr rows = batch * heads, group = queryHeads / heads;
  const Expr &depth = widths[1], &width = widths[2];
  if (!depth.isConstant() || widths[0] != group * depth || (widths[3] != 1 && widths[3] != depth) ||
      widths[4] != 1)
    return invalidArgument("its inputs' widths do not match its heads");
  const Extents kept = {batch, heads, depth, width};
  HEDDLE_ASSIGN(const Value past, node.has(kPast)
                                      ? shapedInput(node, node.input(kPast), kShortFloats, kept)
                                      : zeros(b, kept, b.getF32Type()));
  const Value all = b.transpose(b.concat(parts, 3), {1, 0, 2, 3});
  const Values initial = {zeros(b, {rows, group * width}, b.getF32Type()),
                          b.reshape(widened(b, past), {rows, depth, width})};
  const auto step = [&](Value slice, mlir::ValueRange old) {
    Values now;
    Expr start;
    for (const Expr& size : widths)
      now.push_back(
          withUnitAxis(b, b.sliceAxis(slice, 1, std::exchange(start, start + size), size), 1));
    Value state = old[1], value = now[2];
    if (decays)
      state = b.map(state, swapLastAxes(b, now[3]),
                    [](Scalar x, Scalar g) { return x * g.apply<mlir::math::ExpOp>(); });
    if (corrects) {
      value = b.map({now[4], value, b.contract(now[1], state, b.getF32Type())},
                    [](ArrayRef<Scalar> x) { return x[0] * (x[1] - x[2]); });
    }
    state = b.map({state, swapLastAxes(b, now[1]), value},
                  [](ArrayRef<Scalar> x) { return x[0] + x[1] * x[2]; });
    const Value read = b.contract(b.reshape(now[0], {rows, group, depth}), state, b.getF32Type());
    return Values{b.reshape(read, {rows, group * width}), state};
  };
  const Unrolled run =
      runOverTime(b, b.reshape(all, {length, rows, shapeOf(all)[3]}), initial, false, step);
  const ElementType stateType = node.has(kPast) ? node.input(kPast).type() : node.type();
  HEDDLE_TRY(
      node.set(b.convert(b.reshape(run.state[1], kept), node.storage(stateType)), stateType, 1));
  const float given = node.real("scale", 0);
  const double scale = given != 0 ? given : 1 / std::sqrt(static_cast<double>(depth.constant()));
  const Value outputs =
      b.transpose(b.reshape(run.outputs, {length, batch, queryHeads * width}), {1, 0, 2});
  return node.set(b.map(outputs, [&](Scalar x) { return x * scale; }));
}

// clang-format off
constexpr OperatorRow kRows[] = {
    {"Attention", importAttention, {3, 7}, kFloats},
    {"LinearAttention", importLinearAttention, {3, 6}, kShortFloats, "No `v_num_heads` or `states`"},
    {"RotaryEmbedding", importRotary<1, 3>, {3, 4}, kFloats},
    {"com.microsoft.Attention", importFusedAttention, {2, 6}, kShortFloats,
     "No rotation, and no buffer that the past and the present share"},
    {"com.microsoft.GroupQueryAttention", importGroupQueryAttention, {1, 11}, kShortFloats,
     "No head sinks or quantized caches"},
    {"com.microsoft.MultiHeadAttention", importMultiHeadAttention, {3, 8}, kShortFloats,
     "Queries, keys and values are separate inputs"},
    {"com.microsoft.QAttention", importQuantizedAttention, {5, 9}, kBytes},
    {"com.microsoft.RotaryEmbedding", importRotary<2, 1>, 4, kFloats},
};
// clang-format on

}  // namespace

OperatorRows attentionOperators() { return kRows; }

}  // namespace heddle::onnx
