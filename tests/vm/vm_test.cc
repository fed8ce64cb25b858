// The VM on hand-written bytecode. tests/emit runs it on the emitter's.
#include <cstdlib>

#include "core/module/builtin_calls.h"
#include "core/module/bytecode.h"
#include "core/types/string_tensor.h"
#include "runtime/calls/builtin_calls.h"
#include "runtime/mesh/instance.h"
#include "tests/devices/sample_kernels.h"
#include "tests/status_matchers.h"

namespace {
std::atomic<int> allocations = 0;
}

// Sanitizers bring their own.
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
void* operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
#endif

namespace heddle::runtime {
namespace {

using enum bytecode::Opcode;
using testing::ElementsAre;

struct Instruction {
  bytecode::Opcode opcode;
  std::vector<uint32_t> operands;
};

std::vector<uint32_t> assemble(const std::vector<Instruction>& instructions) {
  std::vector<uint32_t> code;
  for (const auto& [opcode, operands] : instructions) {
    code.push_back(bytecode::makeHead(opcode, operands.size() + 1));
    code.insert(code.end(), operands.begin(), operands.end());
  }
  return code;
}

enum SlotName : uint8_t { kConstants, kArena, kInput, kOutput };
enum RegisterName : uint8_t { kDim, kZero, kTwo, kEight, kCostly, kSpare };

const Instruction kMixInput = {
    kDispatch, {0, kMix, kTwo, kCostly, 3, kInput, kZero, kConstants, kZero, kOutput, kZero}};
const Instruction kCopyInput = {kCopy, {kOutput, kZero, kInput, kZero, kEight}};
const Instruction kEnd = {kReturn, {}};

/// A module from two elements to two, with the constants 10 and 20.
Result<std::shared_ptr<const Module>> load(const std::vector<Instruction>& main,
                                           ElementType type = ElementType::kInt32,
                                           std::vector<CallSite> calls = {},
                                           const std::vector<ExecutableImage>& executables = {
                                               sampleKernels()}) {
  const Variant variant = {.inputShapes = {{2}},
                           .outputShapes = {{2}},
                           .shapeCode = assemble({kEnd}),
                           .mainCode = assemble(main),
                           .registers = {0, 0, 2, 8, 1'000'000, 0},
                           .arenaBytes = 4};
  const TensorInfo port = {.type = type, .shape = {2}};
  const std::array<int32_t, 2> constants = {10, 20};
  HEDDLE_ASSIGN(const Descriptor file, Descriptor::inMemory("module"));
  ModuleWriter writer(file.get());
  HEDDLE_TRY(writer.addConstant(std::as_bytes(std::span(constants))).status());
  HEDDLE_TRY(writer.finish({.entries = {{.inputs = {port}, .outputs = {port}}}},
                           {.functions = {{{variant}}}, .calls = std::move(calls), .stepCount = 1},
                           executables, {.steps = {{}}}));
  return Module::load(*DriverRegistry().open("cpu"), *MappedFile::map(file.get()));
}

Result<std::unique_ptr<Instance>> start(
    const Result<std::shared_ptr<const Module>>& module,
    std::shared_ptr<World> world = *World::create({.threads = 2})) {
  HEDDLE_TRY(module.status());
  HEDDLE_ASSIGN(auto instance, Instance::create(std::move(world), *module, builtinCalls()));
  HEDDLE_TRY(instance->resize(0, std::vector<Shape>{{2}}));
  return instance;
}

std::vector<int32_t> run(Instance& instance, int32_t value) {
  std::ranges::fill(instance.input(0, 0).as<int32_t>(), value);
  EXPECT_OK(instance.invoke(0));
  const std::span<int32_t> output = instance.output(0, 0).as<int32_t>();
  return {output.begin(), output.end()};
}

TEST(Verifier, NamesEachKindOfFault) {
  const std::vector<std::pair<Instruction, std::string>> faults = {
      {{static_cast<bytecode::Opcode>(200), {}}, "unknown opcode"},
      {{kMove, {kSpare}}, "too few operands"},
      {{kMove, {kSpare, kTwo, kTwo}}, "too many operands"},
      {{kAdd, {kSpare, kTwo, 99}}, "no such register"},
      {{kJump, {1}}, "misses every instruction"},
      {{kJumpIfZero, {kZero, 99}}, "misses every instruction"},
      {{kCheck, {kTwo, 0}}, "no such message"},
      {{kSetDim, {1, kTwo}}, "no such output dimension"},
      {{kReserve, {kInput, kTwo}}, "cannot grow"},
      {{kLoad, {kSpare, 9, kZero, 4}}, "no such slot"},
      {{kLoad, {kSpare, kInput, kZero, 3}}, "width"},
      {{kLoad, {kSpare, kArena, kEight, 4}}, "outside its slot"},
      {{kLoad, {kSpare, kArena, kSpare, 4}}, "not constant"},
      {{kStore, {kTwo, kConstants, kZero, 4, 0}}, "read-only"},
      {{kCopy, {kInput, kZero, kOutput, kZero, kTwo}}, "read-only"},
      {{kDispatch, {1, kMix}}, "no such step"},
      {{kDispatch, {0, 99}}, "no such kernel"},
      {{kDispatch, {0, kMix, kTwo, kTwo, 1, kInput, kZero}}, "number of bindings"},
      {{kCall, {0, 0}}, "no such call site"},
      {{kPrepare, {0, 0}}, "not allowed here"}};
  for (const auto& [instruction, message] : faults) {
    EXPECT_THAT(load({instruction, kEnd}), FailsWith(message));
  }
  EXPECT_THAT(load({kMixInput}), FailsWith("does not end with a return"));
  EXPECT_THAT(load({kMixInput, kEnd}, ElementType::kInt32, {}, {}), FailsWith("no such kernel"));
}

TEST(Module, TakesTheFirstExecutableThatRuns) {
  const ExecutableImage gpu = {"abacus", "beads", bytesOf("?")};
  EXPECT_OK(load({kMixInput, kEnd}, ElementType::kInt32, {}, {gpu, sampleKernels()}));
  EXPECT_THAT(load({kEnd}, ElementType::kInt32, {}, {gpu}), FailsWith("for abacus, not cpu"));
}

TEST(Module, OpensAFileOfTheFirstFormatVersion) {
  // It copies its input to its output, and so has no native code.
  ASSERT_ASSIGN(const MappedFile file, MappedFile::open("version1.heddle"));
  ASSERT_ASSIGN(const auto instance, start(Module::load(*DriverRegistry().open("cpu"), file)));
  EXPECT_THAT(run(*instance, 7), ElementsAre(7, 7));
}

TEST(Instance, ChecksTheBoundsOfCopies) {
  ASSERT_ASSIGN(const auto instance,
                start(load({{kCopy, {kArena, kZero, kInput, kZero, kEight}}, kEnd})));
  EXPECT_THAT(instance->invoke(0), FailsWith("outside slot 1"));
}

TEST(Instance, AllocatesNothingOnceWarm) {
  ASSERT_ASSIGN(const auto instance, start(load({kCopyInput, kMixInput, kEnd})));
  EXPECT_THAT(run(*instance, 1), ElementsAre(31, 61));
  const int before = allocations;
  const bool succeeded = instance->invoke(0).ok();
  EXPECT_EQ(allocations - before, 0);
  EXPECT_TRUE(succeeded);
}

TEST(Instance, UsesTheCallersMemory) {
  ASSERT_ASSIGN(const auto instance, start(load({kMixInput, kEnd})));
  std::array<int32_t, 2> in = {1, 2};
  std::array<int32_t, 2> out = {};
  instance->bindInput(0, 0, std::as_writable_bytes(std::span(in)));
  instance->bindOutput(0, 0, std::as_writable_bytes(std::span(out).first(1)));
  EXPECT_THAT(instance->invoke(0), FailsWith("output 0 needs 8 bytes, but its buffer has 4"));
  instance->bindOutput(0, 0, std::as_writable_bytes(std::span(out)));
  ASSERT_OK(instance->invoke(0));
  EXPECT_THAT(out, ElementsAre(31, 62));
}

TEST(Instance, RebindsAStagedOutputWithoutAllocating) {
  // The kernel would read what the copy has overwritten.
  ASSERT_ASSIGN(
      const auto instance,
      start(load({{kCopy, {kOutput, kZero, kConstants, kZero, kEight}}, kMixInput, kEnd})));
  std::array<int32_t, 4> memory = {};
  const auto invokeAt = [&](size_t output) {
    memory = {1, 2, 0, 0};
    instance->bindInput(0, 0, std::as_writable_bytes(std::span(memory).first(2)));
    instance->bindOutput(0, 0, std::as_writable_bytes(std::span(memory).subspan(output, 2)));
    return instance->invoke(0).ok();
  };
  ASSERT_TRUE(invokeAt(0));
  EXPECT_THAT(memory, ElementsAre(31, 62, 0, 0));
  const int before = allocations;
  const bool succeeded = invokeAt(1);
  EXPECT_EQ(allocations - before, 0);
  EXPECT_TRUE(succeeded);
  EXPECT_THAT(memory, ElementsAre(1, 31, 62, 0));
  ASSERT_TRUE(invokeAt(2));
  EXPECT_THAT(memory, ElementsAre(1, 2, 31, 62));
}

TEST(Instance, ManyShareAModuleAtOnce) {
  const auto module = load({kMixInput, kEnd});
  std::vector<std::jthread> users(8);
  for (int32_t i = 0; i < std::ssize(users); ++i) {
    users[i] = std::jthread([&module, i] {
      ASSERT_ASSIGN(const auto instance, start(module));
      for (int round = 0; round < 200; ++round) {
        ASSERT_THAT(run(*instance, i), ElementsAre(i + 30, i + 60));
      }
    });
  }
}

TEST(Instance, AnotherThreadCancelsAnEndlessLoop) {
  ASSERT_ASSIGN(const auto world, World::create({}));
  ASSERT_ASSIGN(const auto instance, start(load({{kJump, {0}}, kEnd}), world));
  const std::jthread canceller([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::yield()) world->cancel();
  });
  EXPECT_EQ(instance->invoke(0).code(), StatusCode::kCancelled);
}

TEST(Instance, PassesStringsThroughAndChecksTheirNumber) {
  ASSERT_ASSIGN(const auto instance, start(load({kCopyInput, kEnd}, ElementType::kString)));
  std::vector<std::byte> packed;
  const auto invokeOn = [&](const std::vector<std::string_view>& strings) {
    packed.resize(*packedSize(strings));
    packStrings(strings, packed.data());
    instance->bindInput(0, 0, packed);
    return instance->invoke(0);
  };
  ASSERT_OK(invokeOn({"warp", ""}));
  EXPECT_EQ(textOf(instance->output(0, 0).as<std::byte>()), textOf(packed));
  EXPECT_THAT(invokeOn({"weft"}), FailsWith("2 elements holds 1 strings"));
}

TEST(BuiltinCalls, SeedsDecideWhetherAResetRepeatsTheNumbers) {
  for (const uint64_t seed : {0, 1}) {
    const calls::RandomOptions options = {seed, 0};
    const CallSite site = {.name = std::string(calls::kRandomUniform),
                           .options = std::string(textOf(std::as_bytes(std::span(&options, 1)))),
                           .outputTypes = {ElementType::kFloat32}};
    ASSERT_ASSIGN(const auto instance, start(load({{kCall, {0, 0, kOutput, kZero, 1, kTwo}}, kEnd},
                                                  ElementType::kFloat32, {site})));
    const std::vector<int32_t> first = run(*instance, 0);
    EXPECT_NE(run(*instance, 0), first);
    ASSERT_OK(instance->resetState());
    EXPECT_EQ(run(*instance, 0) == first, seed != 0);
  }
}

TEST(BuiltinCalls, RefuseSitesThatDoNotFit) {
  CallSite site = {.name = std::string(calls::kRandomUniform)};
  EXPECT_THAT(builtinCalls()(site), FailsWith("gives 1 outputs"));
  site.outputTypes = {ElementType::kFloat32};
  EXPECT_THAT(builtinCalls()(site), FailsWith("wrong options"));
}

}  // namespace
}  // namespace heddle::runtime
