#include <random>

#include "compiler/emit/arena.h"
#include "core/types/string_tensor.h"
#include "tests/emit/fixture.h"

namespace heddle {
namespace {

using runtime::CallFrame;
using runtime::TensorView;
using testing::ElementsAre;

TEST_F(EmitTest, AChainTakesTurnsInTwoBlocksAndEndsInItsOutput) {
  ASSERT_OK(load(R"(func.func @main(%x: T(2)) -> T(2) {
    %a = mix(%x, %x; 2) loc(fused["ADD#0", "MUL#1"])
    %b = mix(%a, %x; 2)
    %c = mix(%b, %x; 2)
    %square = graph.reshape %c : (T(2)) -> tensor<2x1xi32>
    %flat = graph.reshape %square : (tensor<2x1xi32>) -> T(2)
    %d = mix(%flat, %x; 2)
    return %d : T(2) })"));
  expectRun({{1, 2}}, {{13, 26}});
  EXPECT_EQ(variant().arenaBytes, 2 * kModuleAlignment);
  EXPECT_EQ(copies(), 0);
  ASSERT_ASSIGN(const ModuleDetails details, module_->file().details());
  EXPECT_THAT(details.steps[0].operators, ElementsAre("ADD#0", "MUL#1"));
  EXPECT_EQ(details.steps[0].bytes, 24);
}

TEST_F(EmitTest, ReturnsInputsConstantsAndRepeats) {
  ASSERT_OK(load(R"(func.func @main(%x: T(2)) -> (T(2), T(2), T(2), T(2)) {
    %k = graph.constant dense<[5, 6]> : T(2)
    %a = mix(%x, %k; 2)
    return %x, %k, %a, %a : T(2), T(2), T(2), T(2) })"));
  expectRun({{1, 2}}, {{1, 2}, {5, 6}, {16, 20}, {16, 20}});
}

TEST_F(EmitTest, PrefersTheStaticVariantAndSharesEqualConstants) {
  ASSERT_OK(load(R"(
    func.func private @main_symbolic(%x: T(s0)) -> (T(s0 + 1), T(2)) {
      %k = graph.constant dense<[5, 6]> : T(2)
      %a = append(%x; s0)
      return %a, %k : T(s0 + 1), T(2) }
    func.func @main(%x: T(1)) -> (T(1), T(2)) {
      %unused = graph.constant dense<[1, 2]> : T(2)
      %wide = graph.constant dense<[4, 5, 6]> : T(3)
      %k = graph.slice %wide {starts = #graph.dims<[1]>, strides = array<i64: 1>} : (T(3)) -> T(2)
      return %x, %k : T(1), T(2) })"));
  expectRun({{9}}, {{9}, {5, 6}});
  expectRun({{9, 8}}, {{9, 8, 2}, {5, 6}});
  expectRun({{}}, {{0}, {5, 6}});
  EXPECT_EQ(module_->file().constants.size(), kModuleAlignment);
  const std::vector<Shape> matrix = {{1, 1}};
  EXPECT_EQ(instance_->resize(0, matrix).code(), StatusCode::kNotFound);
}

TEST_F(EmitTest, ChecksShapesOnResizeAndKeepsTheOldOnesOnFailure) {
  ASSERT_OK(load(R"(func.func @main(%x: T(s0), %y: T(s0)) -> (T(s0), T(2)) {
    graph.require #graph.dims<[s0 - 2]>, "too short"
    %a = mix(%x, %y; s0)
    %b = mix(%a, %y; s0)
    %n = graph.sizes <[3 * s0 + 1, s0 * s0]> : T(2)
    return %b, %n : T(s0), T(2) })"));
  expectRun({{1, 2}, {1, 1}}, {{7, 8}, {7, 4}});
  EXPECT_THAT(run({{1}, {1}}), FailsWith("[1], [1]: too short"));
  EXPECT_THAT(run({{1, 2}, {1, 2, 3}}), FailsWith("dimension 0 of 'input1'"));
  ASSERT_OK(instance_->invoke(0));
  EXPECT_THAT(read(instance_->output(0, 0)), ElementsAre(7, 8));
  ASSERT_OK(instance_->resize(0, std::vector<Shape>{{500}, {500}}));
  EXPECT_THAT(instance_->output(0, 0).shape, ElementsAre(500));
}

TEST_F(EmitTest, ReportsOverflowingSizes) {
  ASSERT_OK(load(R"(func.func @main(%x: tensor<?x0xi32, #graph.dims<[s0, 0]>>) -> T(1) {
    %n = graph.sizes <[s0 * s0 * s0]> : T(1)
    return %n : T(1) })"));
  EXPECT_THAT(instance_->resize(0, std::vector<Shape>{{1 << 30, 0}}), FailsWith("overflows"));
}

TEST_F(EmitTest, SizesOutputsFromData) {
  ASSERT_OK(load(R"(func.func @main(%n: T(1)) -> T(s0) {
    graph.define_dim 0 = %n : T(1)
    graph.require #graph.dims<[5 - s0]>, "too long"
    %a = graph.dispatch "iota"(%n) {kernel = 2, sizes = #graph.dims<[0]>, units = #graph.dim<s0>,
        cost = #graph.dim<1>, flops = #graph.dim<0>} : (T(1)) -> T(s0)
    return %a : T(s0) })"));
  ASSERT_OK(instance_->resize(0, std::vector<Shape>{{1}}));
  EXPECT_THAT(instance_->output(0, 0).shape, ElementsAre(kDynamicDim));
  expectRun({{3}}, {{0, 1, 2}});
  expectRun({{0}}, {{}});
  EXPECT_THAT(run({{6}}), FailsWith("too long"));
  EXPECT_THAT(run({{-1}}), FailsWith("out of range"));

  std::array<int32_t, 2> mine = {};
  instance_->bindOutput(0, 0, std::as_writable_bytes(std::span(mine)));
  EXPECT_THAT(run({{3}}), FailsWith("output 0 needs 12 bytes, but its buffer has 8"));
  expectRun({{2}}, {{0, 1}});
  EXPECT_THAT(mine, ElementsAre(0, 1));
  instance_->bindOutput(0, 0, {});
  expectRun({{4}}, {{0, 1, 2, 3}});
}

TEST_F(EmitTest, KeepsAndResetsVariablesWithoutCopies) {
  ASSERT_OK(load(R"(
    graph.variable @tensor : T(1) = dense<10> : T(1) {heddle.tensor = array<i32: 0, 7>}
    graph.variable @resource : T(1)
    func.func @main(%x: T(1)) -> T(1) {
      %t = graph.read @tensor : T(1)
      %r = graph.read @resource : T(1)
      %sum = mix(%t, %r; 1)
      %next = mix(%sum, %x; 1)
      graph.write @tensor, %next : T(1)
      %last = mix(%x, %x; 1)
      graph.write @resource, %last : T(1)
      %out = mix(%next, %last; 1)
      return %out : T(1) })"));
  EXPECT_EQ(copies(), 0);
  EXPECT_EQ(module_->program().variables[0].tensor, 7);
  expectRun({{1}}, {{25}});
  expectRun({{1}}, {{40}});
  ASSERT_OK(
      instance_->resetVariables([](const Variable& variable) { return variable.tensor >= 0; }));
  expectRun({{1}}, {{37}});

  const std::unique_ptr<runtime::Instance> earlier = std::move(instance_);
  ASSERT_ASSIGN(instance_, runtime::Instance::create(world_, module_));
  ASSERT_OK(instance_->copyVariablesFrom(*earlier));
  expectRun({{1}}, {{52}});
  ASSERT_OK(instance_->resetState());
  expectRun({{1}}, {{25}});
}

TEST_F(EmitTest, BranchesGiveDifferentShapes) {
  ASSERT_OK(load(R"(func.func @main(%c: T(1), %x: T(s0)) -> T(s1 + 1) {
    %go = test(%c; 1)
    %r = scf.if %go -> T(s1) {
      graph.require #graph.dims<[s0 - 1]>, "empty"
      %a = append(%x; s0)
      %longer = graph.rebind %a : (T(s0 + 1)) -> T(s1)
      scf.yield %longer : T(s1)
    } else {
      %same = graph.rebind %c : (T(1)) -> T(s1)
      scf.yield %same : T(s1)
    }
    %out = append(%r; s1)
    return %out : T(s1 + 1) })"));
  expectRun({{1}, {7, 7}}, {{7, 7, 2, 3}});
  expectRun({{-4}, {}}, {{-4, 1}});
  EXPECT_THAT(run({{1}, {}}), FailsWith("empty"));
}

/// Runs once for every 3 in %n. Each time, it swaps two lists and makes one of them longer.
constexpr const char* kGrowingLoop = R"(func.func @main(%n: T(1), %x: T(s0)) -> (T(s1), T(s2)) {
  %step = graph.constant dense<-1> : T(1)
  %a0 = graph.rebind %x : (T(s0)) -> T(s1)
  %b0 = graph.rebind %step : (T(1)) -> T(s2)
  %r:3 = scf.while (%i = %n, %a = %a0, %b = %b0) : (T(1), T(s1), T(s2)) -> (T(1), T(s1), T(s2)) {
    %go = test(%i; 1)
    scf.condition(%go) %i, %a, %b : T(1), T(s1), T(s2)
  } do {
  ^bb0(%i: T(1), %a: T(s1), %b: T(s2)):
    %next = mix(%i, %step; 1)
    %longer = append(%a; s1)
    %a1 = graph.rebind %b : (T(s2)) -> T(s1)
    %b1 = graph.rebind %longer : (T(s1 + 1)) -> T(s2)
    scf.yield %next, %a1, %b1 : T(1), T(s1), T(s2)
  }
  return %r#1, %r#2 : T(s1), T(s2) })";

TEST_F(EmitTest, LoopsCarryTensorsThatGrowAndSwap) {
  ASSERT_OK(load(kGrowingLoop));
  expectRun({{0}, {8, 9}}, {{8, 9}, {-1}});
  expectRun({{3}, {8, 9}}, {{-1}, {8, 9, 2}});
  expectRun({{9}, {8, 9}}, {{-1, 1}, {8, 9, 2, 3}});
  Ints longest(301);
  std::iota(longest.begin(), longest.end(), 0);
  ASSERT_ASSIGN(const std::vector<Ints> outputs, run({{1800}, {0}}));
  EXPECT_EQ(outputs[0], longest);
}

TEST_F(EmitTest, ALoopCanBeCancelled) {
  struct Canceller : runtime::Profiler {
    runtime::World* world = nullptr;
    int steps = 0;
    void onStep(uint32_t, const runtime::StepTiming&) override {
      if (++steps == 10) world->cancel();
    }
  } canceller;
  ASSERT_OK(load(kGrowingLoop));
  canceller.world = world_.get();
  instance_->setProfiler(&canceller);
  EXPECT_EQ(run({{INT32_MAX}, {}}).status().code(), StatusCode::kCancelled);
  EXPECT_EQ(canceller.steps, 10);
  expectRun({{3}, {}}, {{-1}, {0}});
}

/// "twice" repeats its input, and knows its size early if its options say so. "spell" turns numbers
/// into strings of that many letters, and "measure" turns them back.
class SampleCall : public runtime::ExternalCall {
 public:
  explicit SampleCall(const CallSite& site) : site_(site) {}

  static Result<std::unique_ptr<ExternalCall>> resolve(const CallSite& site) {
    return site.name == "unknown" ? nullptr : std::make_unique<SampleCall>(site);
  }

  Status prepare(CallFrame& frame) override {
    if (site_.options != "early") return {};
    return frame.allocateOutput(0, Shape{2 * frame.inputs()[0].shape[0]}).status();
  }

  Status invoke(CallFrame& frame) override {
    const TensorView& input = frame.inputs()[0];
    std::vector<std::string_view> strings;
    if (site_.name == "spell") {
      for (int32_t length : input.as<int32_t>()) strings.emplace_back("abcdef", length);
      HEDDLE_ASSIGN(const auto output, frame.allocateOutput(0, input.shape, *packedSize(strings)));
      packStrings(strings, output.data);
    } else if (site_.name == "measure") {
      HEDDLE_TRY(unpackStrings({input.data, input.bytes}, strings));
      HEDDLE_ASSIGN(const TensorView output, frame.allocateOutput(0, input.shape));
      std::ranges::transform(strings, output.as<int32_t>().begin(), &std::string_view::size);
    } else if (site_.name == "twice") {
      HEDDLE_ASSIGN(const TensorView output, frame.allocateOutput(0, Shape{2 * input.shape[0]}));
      std::copy_n(input.data, input.bytes, std::copy_n(input.data, input.bytes, output.data));
    }
    return {};
  }

 private:
  const CallSite& site_;
};

TEST_F(EmitTest, CallsChooseSizesEarlyOrLate) {
  ASSERT_OK(load(R"(func.func @main(%x: T(s0)) -> (T(s1 + 1), T(s2)) {
    %a = graph.call "twice"(%x) {config = "early"} : (T(s0)) -> T(s1)
    %b = append(%a; s1)
    %c = graph.call "twice"(%b) {config = ""} : (T(s1 + 1)) -> T(s2)
    return %b, %c : T(s1 + 1), T(s2) })",
                 SampleCall::resolve));
  ASSERT_OK(instance_->resize(0, std::vector<Shape>{{4}}));
  EXPECT_THAT(instance_->output(0, 0).shape, ElementsAre(9));
  EXPECT_THAT(instance_->output(0, 1).shape, ElementsAre(kDynamicDim));
  expectRun({{7}}, {{7, 7, 2}, {7, 7, 2, 7, 7, 2}});
}

TEST_F(EmitTest, StringsPassBetweenCalls) {
  ASSERT_OK(load(R"(func.func @main(%x: T(4)) -> (T(4), T(4)) {
    %s = graph.call "spell"(%x) {config = "", heddle.output_types = [16]} : (T(4)) -> T(4)
    %n = graph.call "measure"(%s) {config = "", heddle.input_types = [16]} : (T(4)) -> T(4)
    return %s, %n : T(4), T(4) })",
                 SampleCall::resolve));
  expectRun({{5, 0, 3, 5}}, {{1, 0, 2, 1}, {5, 0, 3, 5}});
}

TEST_F(EmitTest, NamesCallsThatMisbehave) {
  const auto loadCall = [&](const std::string& name) {
    return load("func.func @main(%x: T(1)) -> T(3) { %a = graph.call \"" + name +
                    R"("(%x) {config = ""} : (T(1)) -> T(3)  return %a : T(3) })",
                SampleCall::resolve);
  };
  EXPECT_THAT(loadCall("unknown"), FailsWith("not registered: unknown"));
  ASSERT_OK(loadCall("twice"));
  EXPECT_THAT(run({{1}}), FailsWith("twice: output 0 has shape [2], but"));
  ASSERT_OK(loadCall("idle"));
  EXPECT_THAT(run({{1}}), FailsWith("idle: it did not produce output 0"));
}

TEST_F(EmitTest, RefusesProgramsThatAreNotReady) {
  EXPECT_THAT(load(R"(func.func @main(%x: T(1)) -> T(2) {
    %a = graph.broadcast %x : (T(1)) -> T(2)
    return %a : T(2) })"),
              FailsWith("'graph.broadcast'"));
  EXPECT_THAT(load(R"(func.func @main() -> T(1) {
    %n = graph.sizes <[s4]> : T(1)
    return %n : T(1) })"),
              FailsWith("s4 is used, but nothing binds it"));
}

TEST(Arena, NeverOverlapsLiveBlocksAndStaysTight) {
  std::mt19937 random(1);
  for (int longest : {3, 20, 2000}) {
    std::vector<emit::ArenaBlock> blocks(1000);
    std::vector<uint64_t> liveBytes(3000);
    for (emit::ArenaBlock& block : blocks) {
      block = {.bytes = random() % 100'000, .first = static_cast<int>(random() % 1000)};
      block.last = block.first + random() % longest;
      for (int time = block.first; time <= block.last; ++time) liveBytes[time] += block.bytes;
    }
    const uint64_t size = emit::packArena(blocks);
    EXPECT_LT(size, std::ranges::max(liveBytes) * 3 / 2);
    for (const emit::ArenaBlock& a : blocks) {
      ASSERT_TRUE(a.offset % kModuleAlignment == 0 && a.offset + a.bytes <= size);
      for (const emit::ArenaBlock& b : std::span(std::as_const(blocks).data(), &a)) {
        ASSERT_TRUE(a.last < b.first || b.last < a.first || a.offset + a.bytes <= b.offset ||
                    b.offset + b.bytes <= a.offset);
      }
    }
  }
}

}  // namespace
}  // namespace heddle
