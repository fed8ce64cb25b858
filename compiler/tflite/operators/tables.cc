// Operators that look things up: hash tables, sparse embeddings, distinct values and n-grams.
#include "compiler/operators/base/calls.h"
#include "compiler/tflite/operator_table.h"

namespace heddle::import {

namespace {

Status expectTableTypes(ElementType key, ElementType value) {
  if ((key == kInt64 && value == kString) || (key == kString && value == kInt64)) return {};
  return unsupported("a table maps strings to int64 or back, not {} to {}", nameOf(key),
                     nameOf(value));
}

Result<CallInput> tableOf(Node& node) {
  HEDDLE_ASSIGN(const Value handle, node.reshape(node.input(0), Expr(1)));
  return CallInput(handle, kInt32);
}

Status importTable(Node& node) {
  const int32_t id = node.options<schema::HashtableOptions>().table_id();
  return node.setOutput(node.b.constantOf<int32_t>({1}, node.b.getI32Type(), id));
}

Status importTableImport(Node& node) {
  const Tensor &keys = node.input(1), &values = node.input(2);
  HEDDLE_TRY(expectTableTypes(keys.type(), values.type()));
  HEDDLE_TRY(node.withShape(values, keys.shape(), "the tensor of values").status());
  HEDDLE_ASSIGN(const CallInput table, tableOf(node));
  createCall(node.b, calls::kTableImport, {table, keys, values}, {});
  return {};
}

Status importTableFind(Node& node) {
  const Tensor &keys = node.input(1), &fallback = node.input(2);
  HEDDLE_TRY(expectTableTypes(keys.type(), fallback.type()));
  HEDDLE_TRY(node.expectOutputType(fallback.type()));
  HEDDLE_ASSIGN(const CallInput table, tableOf(node));
  return node.setOutputs(createCall(node.b, calls::kTableFind, {table, keys, fallback},
                                    {{fallback.type(), keys.shape()}})
                             .getResults());
}

Status importTableSize(Node& node) {
  HEDDLE_ASSIGN(const CallInput table, tableOf(node));
  return node.setOutputs(
      createCall(node.b, calls::kTableSize, table, {{kInt64, {1}}}).getResults());
}

Status importSortedLookup(Node& node) {
  const Tensor &wanted = node.input(0), &keys = node.input(1), &rows = node.input(2);
  for (size_t input : {0, 1}) {
    HEDDLE_TRY(node.expectType(input, kInt32));
    HEDDLE_TRY(node.expectRank(input, 1));
  }
  HEDDLE_TRY(node.expectRank(2, 1, kMaxRank));
  HEDDLE_TRY(node.expectOutputType(rows.type()));
  HEDDLE_TRY(node.requireEqual(keys.dim(0), rows.dim(0), "the numbers of keys and of rows"));
  HEDDLE_TRY(node.require(keys.dim(0) - 1, "there are no keys"));
  Builder& b = node.b;
  const Value found =
      createCall(b, calls::kBinarySearch, {wanted, keys}, {{kInt32, wanted.shape()}}).getResult(0);
  const Value column = laidAlong(b, found, 0, rankOf(rows));
  const Value values = b.map(b.gather(rows, column, {0}), column, [](Scalar value, Scalar row) {
    return select(row < 0, value.like(0), value);
  });
  const Value hits = b.map(found, [&](Scalar row) { return (row >= 0).to(b.getI8Type()); });
  return node.setOutputs({values, hits});
}

Status importSparseEmbedding(Node& node) {
  const Tensor &ids = node.input(0), &indices = node.input(1), &table = node.input(4);
  for (size_t input : {0, 1, 2, 3}) {
    HEDDLE_TRY(node.expectType(input, input == 3 ? kFloat32 : kInt32));
    HEDDLE_TRY(node.expectRank(input, input == 1 ? 2 : 1));
  }
  HEDDLE_TRY(node.expectRank(4, 2, kMaxRank));
  HEDDLE_TRY(node.requireEqual(ids.dim(0), indices.dim(0), "the numbers of ids and of indices"));
  HEDDLE_TRY(node.requireEqual(ids.dim(0), node.input(3).dim(0), "the numbers of ids and weights"));
  HEDDLE_ASSIGN(Extents bags, shapeFrom(node, node.input(2)));
  HEDDLE_TRY(node.requireEqual(indices.dim(1), std::ssize(bags), "the sparse tensor's ranks"));
  if (bags.empty()) return invalidArgument("the sparse tensor has no dimensions");
  const auto combiner = node.options<schema::EmbeddingLookupSparseOptions>().combiner();
  if (combiner < schema::CombinerType::MIN || combiner > schema::CombinerType::MAX) {
    return invalidArgument("its combiner is unknown");
  }

  // The last coordinate only orders a bag's entries.
  bags.pop_back();
  Builder& b = node.b;
  HEDDLE_ASSIGN(const Rows places,
                Rows::of(node, b.sliceAxis(indices, 1, 0, std::ssize(bags)), bags));
  const Extents shape = table.shape();
  const ArrayRef<Expr> row = ArrayRef(shape).drop_front();
  const calls::EmbeddingBagsOptions options = {
      static_cast<calls::EmbeddingBagsOptions::Combiner>(combiner)};
  auto call = createCall(b, calls::kEmbeddingBags,
                         {ids,
                          {places.offsets, kInt32},
                          node.input(3),
                          {b.reshape(table, {shape[0], product(row)}), kFloat32}},
                         {{kFloat32, {product(bags), product(row)}}}, stored(options));
  return node.setOutput(b.reshape(call.getResult(0), joined({bags, row})));
}

Status importProjection(Node& node) {
  constexpr int64_t kMaxBits = 32;
  const Tensor &seeds = node.input(0), &items = node.input(1);
  HEDDLE_TRY(node.expectType(1, {kBool, kNumbers, kString}));
  HEDDLE_TRY(node.expectRank(0, 2));
  HEDDLE_TRY(node.expectRank(1, 1, kMaxRank));
  HEDDLE_TRY(node.require(kMaxBits - seeds.dim(1), "a hash has more than 32 bits"));
  HEDDLE_TRY(node.require(items.dim(0) - 1, "the input is empty"));
  Builder& b = node.b;
  Value weights = b.splat(items.dim(0), b.getF32FloatAttr(1));
  if (node.hasInput(2)) {
    HEDDLE_TRY(node.expectType(2, kFloat32));
    HEDDLE_ASSIGN(weights, node.withShape(node.input(2), items.dim(0), "the tensor of weights"));
  }
  const Value signs = createCall(b, calls::kHashSigns, {seeds, items, {weights, kFloat32}},
                                 {{kInt32, seeds.shape()}})
                          .getResult(0);
  const auto type = node.options<schema::LSHProjectionOptions>().type();
  if (type == schema::LSHProjectionType::DENSE) {
    return node.setOutput(b.reshape(signs, sizeOf(signs)));
  }
  if (type != schema::LSHProjectionType::SPARSE) return invalidArgument("its type is unknown");

  // Each row's bits become a number, in a range of that row's own.
  const Value bits = sizeValue(b, seeds.dim(1));
  const Value placed = b.map({signs, counting(b, seeds.dim(1), 1, 2), bits},
                             [](ArrayRef<Scalar> x) { return x[0] << (x[2] - x[1] - 1); });
  const Value numbers = withoutAxis(b, b.reduce(placed, Combiner::Add, {1}), 1);
  return node.setOutput(b.map({numbers, counting(b, seeds.dim(0), 0, 1), bits},
                              [](ArrayRef<Scalar> x) { return x[0] + (x[1] << (x[2] & 31)); }));
}

Status importUnique(Node& node) {
  const Tensor& input = node.input(0);
  HEDDLE_TRY(node.expectRank(0, 1));
  HEDDLE_TRY(node.expectOutputType(input.type()));
  HEDDLE_TRY(node.expectOutputType(kIndices, 1));
  auto call = createCall(node.b, calls::kUnique, CallInput(input),
                         {{input.type(), {node.newSymbol()}}, {kInt32, input.shape()}});
  return node.setOutputs(
      {call.getResult(0), node.b.convert(call.getResult(1), node.storage(node.output(1).type))});
}

Status importSkipGram(Node& node) {
  HEDDLE_TRY(node.expectOutputType(kString));
  const auto& given = node.options<schema::SkipGramOptions>();
  const calls::SkipGramOptions options = {given.ngram_size(), given.max_skip_size(),
                                          given.include_all_ngrams()};
  if (options.words < 1 || options.words > calls::SkipGramOptions::kMaxWords) {
    return invalidArgument("an n-gram cannot have {} words", options.words);
  }
  return node.setOutputs(createCall(node.b, calls::kSkipGram, CallInput(node.input(0)),
                                    {{kString, {node.newSymbol()}}}, stored(options))
                             .getResults());
}

constexpr OperatorRow kRows[] = {
    {"EMBEDDING_LOOKUP_SPARSE", 1, importSparseEmbedding, 5, kFloat32, 1, 4},
    {"HASHTABLE", 1, importTable, 0, kResource},
    {"HASHTABLE_FIND", 1, importTableFind, 3, kResource},
    {"HASHTABLE_IMPORT", 1, importTableImport, 3, kResource, 0},
    {"HASHTABLE_LOOKUP", 1, importSortedLookup, 3, {kBool, kNumbers, kString}, 2, 2},
    {"HASHTABLE_SIZE", 1, importTableSize, 1, kResource},
    {"LSH_PROJECTION", 1, importProjection, {2, 3}, kFloat32},
    {"SKIP_GRAM", 1, importSkipGram, 1, kString},
    {"UNIQUE", 1, importUnique, 1, {kSigned, kUInt8, kFloat32}, 2},
};

}  // namespace

OperatorRows tableOperators() { return kRows; }

}  // namespace heddle::import
