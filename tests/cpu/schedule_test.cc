// Random convolutional networks, optimized and with their kernels cut at random, against the plain
// lowering. Few machines have the cores to make every cut themselves. All values are small whole
// numbers, so any order of summation gives the same bits.

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <random>

#include "compiler/constants/constants.h"
#include "compiler/cpu/lower/executable.h"
#include "compiler/dialects/graph/builder.h"
#include "compiler/pipeline/pipeline.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "runtime/devices/cpu_executable.h"

namespace heddle::cpu {
namespace {

using namespace graph;
using mlir::Value;

/// The value of s0, which is the batch size of some networks.
constexpr int64_t kBatch = 2;

int64_t valueOf(const Expr& size) {
  return size.substitute([](const Atom&) { return Expr(kBatch); }).constant();
}

class Dice {
 public:
  explicit Dice(int seed) : random_(seed) {}
  int64_t between(int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }
  int64_t oneOf(std::initializer_list<int64_t> values) {
    return values.begin()[between(0, values.size() - 1)];
  }
  std::vector<float> numbers(int64_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = between(-3, 3);
    return values;
  }

 private:
  std::mt19937 random_;
};

class Network {
 public:
  Network(mlir::ModuleOp module, int seed)
      : dice_(seed),
        builder_(module.getLoc(), module.getBody(), module.end()),
        isInteger_(seed % 3 == 0) {
    const Extents shape = {seed % 4 == 0 ? Expr::symbol(0) : dice_.between(1, 2),
                           dice_.between(9, 48), dice_.between(5, 30),
                           dice_.oneOf({1, 3, 8, 12, 16})};
    const mlir::Type input = tensorType(shape, builder_.getF32Type());
    auto function =
        mlir::func::FuncOp::create(builder_, "main", builder_.getFunctionType(input, {}));
    builder_.setInsertionPointToEnd(function.addEntryBlock());
    Value x = function.getArgument(0);
    for (int64_t layers = dice_.between(2, 6); layers > 0; --layers) x = layer(x);
    mlir::func::ReturnOp::create(builder_, x);
    function.setType(builder_.getFunctionType(input, x.getType()));
  }

 private:
  Value layer(Value x) {
    const int64_t kind = dice_.between(0, 5);
    if (kind < 2) return conv(x, kind == 0, dice_.oneOf({1, 1, 2}));
    if (kind == 2)
      return builder_.pool(padded(x, 3, 1), Combiner::Max, {1, 3, 3, 1},
                           {1, dice_.between(1, 2), 1, 1}, {1, 1, 1, 1});
    if (kind == 3) return builder_.concat({x, conv(x, false, 1)}, 3);
    Value branch = conv(x, true, 1);
    if (kind == 4) branch = conv(branch, true, 1);
    return builder_.map(x, branch, [](Scalar a, Scalar b) { return a - b; });
  }

  /// So that a window of `taps` keeps the size, with the margins split anyhow.
  Value padded(Value x, int64_t taps, int64_t dilation) {
    const int64_t margin = (taps - 1) * dilation;
    const int64_t top = dice_.between(0, margin);
    return builder_.pad(x, {0, top, margin / 2, 0}, {0, margin - top, margin - margin / 2, 0});
  }

  Value conv(Value x, bool isDepthwise, int64_t stride) {
    const int64_t taps = isDepthwise ? dice_.oneOf({2, 3, 3, 5}) : dice_.oneOf({1, 1, 2});
    const int64_t dilation = dice_.oneOf({1, 1, 1, 2});
    const int64_t channels = shapeOf(x).back().constant();
    const std::array shape = {taps, taps, isDepthwise ? 1 : channels,
                              isDepthwise ? channels : dice_.oneOf({1, 4, 8, 21, 32})};
    const mlir::Type real = builder_.getF32Type();
    Value filter =
        builder_.constantOf<float>(shape, real, dice_.numbers(valueOf(product(toExtents(shape)))));
    if (isInteger_) {
      x = builder_.map(
          x, [&](Scalar value) { return value.quantize(builder_.getI16Type(), 0, -127, 127); });
      filter = builder_.convert(filter, builder_.getI8Type());
    }
    const Value sums =
        builder_.conv(padded(x, taps, dilation), filter, {stride, stride}, {dilation, dilation},
                      isDepthwise ? channels : 1, isInteger_ ? builder_.getI32Type() : real);
    return builder_.map(sums,
                        [&](Scalar sum) { return (sum.to(builder_.getI32Type()) % 13).to(real); });
  }

  Dice dice_;
  Builder builder_;
  bool isInteger_;
};

/// Memory that starts as NaNs and ends at a page that traps.
std::shared_ptr<char> guarded(size_t bytes, size_t alignment = 1) {
  const size_t page = getpagesize();
  const size_t usable = llvm::alignTo(bytes, page);
  auto* start = static_cast<char*>(
      mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  std::fill_n(start, usable, -1);
  mprotect(start + usable, page, PROT_NONE);
  return {start + usable - llvm::alignTo(bytes, alignment),
          [=](char*) { munmap(start, usable + page); }};
}

/// Runs the dispatches of a straight-line function.
class Runner {
 public:
  Runner(const runtime::CpuExecutable& code, int seed) : code_(code), dice_(seed) {}

  std::vector<float> run(mlir::func::FuncOp function) {
    llvm::copy(dice_.numbers(valueOf(sizeOf(function.getArgument(0)))),
               static_cast<float*>(memoryOf(function.getArgument(0))));
    for (const DispatchOp op : function.getOps<DispatchOp>()) dispatch(op);
    const Value result = function.front().getTerminator()->getOperand(0);
    const auto* values = static_cast<float*>(memoryOf(result));
    return {values, values + valueOf(sizeOf(result))};
  }

 private:
  void* memoryOf(Value tensor) {
    if (auto reshape = tensor.getDefiningOp<ReshapeOp>()) return memoryOf(reshape.getInput());
    std::shared_ptr<char>& memory = memory_[tensor];
    if (!memory) {
      memory = guarded(valueOf(sizeOf(tensor)) * bytesOf(elementOf(tensor)));
      if (ConstantAnalysis().isKnown(tensor)) llvm::copy(evaluate(tensor).bytes, memory.get());
    }
    return memory.get();
  }

  /// In pieces of any length, from the last to the first.
  void dispatch(DispatchOp op) {
    std::vector<void*> bindings;
    for (const Value tensor : op.getInputs()) bindings.push_back(memoryOf(tensor));
    for (const Value tensor : op.getResults()) bindings.push_back(memoryOf(tensor));
    const auto sizes = llvm::map_to_vector(op.getSizes().getValues(), valueOf);
    const HeddleKernel& kernel = code_.kernel(op.getKernel());
    const int64_t units = valueOf(op.getUnits().getValue());
    for (int64_t end = units; end > 0;) {
      const int64_t begin = std::max<int64_t>(end - dice_.oneOf({1, 2, 5, units / 3 + 1}), 0);
      kernel.function(bindings.data(), sizes.data(), begin, end,
                      guarded(kernel.scratch_bytes, HEDDLE_KERNEL_ALIGNMENT).get());
      end = begin;
    }
  }

  const runtime::CpuExecutable& code_;
  Dice dice_;
  llvm::DenseMap<Value, std::shared_ptr<char>> memory_;
};

struct Outcome {
  std::vector<float> values;
  bool hasChain = false;
};

void compileAndRun(mlir::MLIRContext& context, int seed, bool optimize, Outcome& outcome) {
  mlir::OwningOpRef<mlir::ModuleOp> module =
      mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
  const Network network(*module, seed);
  PipelineOptions options{.target = *parseCpuTarget("host"), .optimize = optimize, .verify = true};
  // Small caches make small networks chain and block as large ones do.
  options.target.l1Bytes = 1 << 10;
  options.target.l2Bytes = (seed % 2 == 0 ? 8 : 64) << 10;
  ASSERT_EQ(runPipeline(*module, options, Phase::kImported, Phase::kFused).message(), "");
  module->walk(
      [&](FusionOp fusion) { outcome.hasChain |= llvm::isa<FusionOp>(fusion->getParentOp()); });
  ASSERT_EQ(runPipeline(*module, options, Phase::kFused, Phase::kKernels).message(), "");
  const Result<std::string> library =
      buildExecutable(*module, options.target, CodeFormat::kSharedObject);
  ASSERT_EQ(library.status().message(), "");
  const auto code = runtime::CpuExecutable::load(bytesOf(*library));
  ASSERT_EQ(code.status().message(), "");
  outcome.values = Runner(static_cast<runtime::CpuExecutable&>(**code), seed)
                       .run(module->lookupSymbol<mlir::func::FuncOp>("main"));
}

TEST(Schedules, AnyCutOfOptimizedKernelsGivesThePlainResult) {
  mlir::DialectRegistry registry;
  registerDialects(registry);
  mlir::MLIRContext context(registry);
  context.loadAllAvailableDialects();
  constexpr int kNetworks = 40;
  // --gtest_shuffle --gtest_repeat=N tries other networks.
  const int first =
      GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed() * kNetworks : 0;
  int chained = 0;
  for (int seed = first; seed < first + kNetworks; ++seed) {
    SCOPED_TRACE(seed);
    Outcome plain;
    Outcome optimized;
    ASSERT_NO_FATAL_FAILURE(compileAndRun(context, seed, false, plain));
    ASSERT_NO_FATAL_FAILURE(compileAndRun(context, seed, true, optimized));
    EXPECT_TRUE(optimized.values == plain.values);
    chained += optimized.hasChain ? 1 : 0;
  }
  EXPECT_GE(chained, kNetworks / 2);
}

}  // namespace
}  // namespace heddle::cpu
