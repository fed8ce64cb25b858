#include "core/flat/builder.h"

#include <random>

#include "core/flat/generalization.h"
#include "tests/status_matchers.h"

namespace heddle::flat {
namespace {

using enum ElementType;

Layout layoutOf(std::string_view text) { return *Layout::parse(text); }

/// Holds most kinds of node.
Function sample() {
  Builder b;
  b.label("sample");
  const Value x = b.argument({kFloat32, {4, 6}}, layoutOf("[x,-] on x=2"));
  const Value ids = b.argument({kInt64, {3, 1}});
  const Value rows = b.gather(b.pad(x, {1, 0}, {0, 0}, -1), {ids}, {0});
  b.check(ids >= 0, "negative");
  b.beginIf(b.reduce(rows, Combiner::kMax, {0, 1}) > 0);
  b.beginElse({b.contract(rows, b.transpose(x, {1, 0}))});
  const Value chosen = b.endIf({b.slice(x, {3, 0}, {3, 4}, {-1, 1})})[0];
  const Values tested = b.beginWhile({chosen, b.integer(kInt32, 0)}, 3);
  const Values carried = b.beginBody(tested[1] < 3);
  const Value looped = b.endWhile({b.scan(carried[0], Combiner::kAdd, 1), carried[1] + 1})[0];
  const Value y = b.callOperator("softmax", {looped}, {Integers{1}});
  const Value gradient = b.gradients(y, y.like(1), {x})[0];
  b.result(gradient, layoutOf("[x,-] on x=2"));
  b.result(b.sort(b.reshard(y, layoutOf("[-,-] on x=2")), true, 2));
  return *b.finish();
}

Status failureOf(const std::function<void(Builder&, Value)>& build) {
  Builder b;
  b.label("op");
  build(b, b.argument({kFloat32, {2, 3}}));
  return b.finish().status();
}

TEST(Flat, SurvivesEncoding) {
  const Function function = sample();
  const std::string bytes = encode(function);
  ASSERT_ASSIGN(const Function decoded, decode(bytesOf(bytes)));
  EXPECT_EQ(encode(decoded), bytes);
  EXPECT_EQ(decoded.types, function.types);
  EXPECT_EQ(decoded.types[decoded.results[1].value].constant(), (Type{kInt32, {3, 2}}));
}

TEST(Flat, RefusesCutBytesAndRechecksChangedOnes) {
  const std::string bytes = encode(sample());
  for (size_t size = 0; size < bytes.size(); ++size)
    EXPECT_FALSE(decode(bytesOf(bytes).first(size)).ok());
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string changed = bytes;
    changed[random() % changed.size()] = static_cast<char>(random() >> (trial % 2 == 0 ? 0 : 28));
    const Result<Function> function = decode(bytesOf(changed));
    refused += function.ok() ? 0 : 1;
    if (function.ok()) EXPECT_OK(decode(bytesOf(encode(*function))));
  }
  EXPECT_GT(refused, 1500);
}

TEST(Flat, NamesTheFirstFailure) {
  EXPECT_THAT(failureOf([](Builder& b, Value x) { b.reshape(b.contract(x, x), {5}); }),
              FailsWith("op: cannot multiply float32[2, 3] by float32[2, 3]"));
  EXPECT_THAT(failureOf([](Builder&, Value x) { x + x.to(kFloat64); }),
              FailsWith("different element types"));
  EXPECT_THAT(failureOf([](Builder& b, Value x) { b.sliceAxis(x, 1, 1, 2, 2); }),
              FailsWith("positions 1 to 3 lie outside axis 1"));
  EXPECT_THAT(failureOf([](Builder& b, Value x) { b.broadcast(x, {1 << 30, 1 << 30, 2, 3}); }),
              FailsWith("1073741824"));
  EXPECT_THAT(failureOf([](Builder& b, Value x) { b.reshard(x, layoutOf("[x] on x=2")); }),
              FailsWith("a layout of rank 1 does not fit"));
  EXPECT_THAT(failureOf([](Builder& b, Value x) { b.gradients(x, x, {x.to(kInt32)}); }),
              FailsWith("only floats have gradients"));
  EXPECT_THAT(failureOf([](Builder& b, Value x) { b.callOperator("softmax", {x}); }),
              FailsWith("no operator 'softmax' takes these"));
}

TEST(Flat, KeepsValuesInTheirRegions) {
  const auto branches = [](Builder& b, Value x, const std::function<Value(Value)>& other) {
    b.beginIf(b.scalar(kBool, 1));
    const Value inner = -x;
    b.beginElse({inner});
    b.endIf({other(inner)});
  };
  EXPECT_THAT(failureOf([&](Builder& b, Value x) { branches(b, x, std::identity()); }),
              FailsWith("outside the branch"));
  EXPECT_THAT(failureOf([&](Builder& b, Value x) { branches(b, x, [&](Value) { return x > 0; }); }),
              FailsWith("one branch gives (bool[2, 3]), but the other (float32[2, 3])"));
  EXPECT_THAT(failureOf([](Builder& b, Value x) { b.beginWhile({x}); }), FailsWith("has no end"));
}

TEST(Flat, CallsAndRewinds) {
  Builder b;
  const Values arguments = {b.argument({kFloat32, {4, 6}}), b.argument({kInt64, {3, 1}})};
  const std::string before = encode(b.function());
  const Builder::Mark mark = b.mark();
  b.beginWhile(arguments);
  b.rewind(mark);
  EXPECT_EQ(encode(b.function()), before);
  EXPECT_EQ(b.call(sample(), arguments)[0].type(), arguments[0].type());
  EXPECT_OK(b.status());
  b.call(sample(), {arguments[1], arguments[0]});
  EXPECT_THAT(b.status(), FailsWith("argument 0 is int64[3, 1], not float32[4, 6]"));
}

Function pooledTail(int64_t rows, int64_t start) {
  Builder b;
  const Value tail = b.sliceAxis(b.argument({kFloat32, {rows, 4, 6}}), 0, start, rows - 2);
  const Value pooled = b.callOperator("max_pool", {b.reshape(tail, {1, (rows - 2) * 4, 6})},
                                      {{3}, {3}, {1}, {0}, {0}, Integers{1}});
  b.result(pooled / static_cast<double>(rows));
  return *b.finish();
}

TEST(Flat, GeneralizesWhatDiffersAndNoMore) {
  const auto parameters = [](int64_t rows, int64_t start) {
    return Instantiation::of(pooledTail(rows, start)).parameters;
  };
  EXPECT_EQ(Instantiation::of(pooledTail(5, 0)).form, Instantiation::of(pooledTail(9, 1)).form);
  EXPECT_NE(Instantiation::of(pooledTail(5, 0)).form, Instantiation::of(pooledTail(3, 0)).form);
  ASSERT_ASSIGN(const Generalization general,
                Generalization::of(pooledTail(9, 1),
                                   std::vector{parameters(5, 1), parameters(9, 1)}, Mesh()));
  ASSERT_ASSIGN(const Function decoded, decode(bytesOf(encode(general.function()))));
  const Expr rows = Expr::symbol(0);
  EXPECT_EQ(decoded.types[decoded.results[0].value].shape,
            (Sizes{1, ceilDiv((rows - 2) * 4, 3), 6}));

  const auto binding = general.bind(parameters(40, 1));
  ASSERT_TRUE(binding);
  const double divisor = 40;
  ASSERT_EQ(binding->arguments.size(), 1);
  EXPECT_EQ(binding->arguments[0].elements, textOf(std::as_bytes(std::span(&divisor, 1))));
  EXPECT_FALSE(general.bind(parameters(40, 2)));
}

}  // namespace
}  // namespace heddle::flat
