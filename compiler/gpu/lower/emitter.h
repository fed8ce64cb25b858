// Writes the code that one thread runs for a kernel whose tiles have layouts and whose buffers have
// addresses. Each file of the lowering registers a rule for each of its operations.
#pragma once

#include <deque>
#include <functional>

#include "compiler/dialects/graph/scalar.h"
#include "compiler/gpu/layout/index_facts.h"
#include "core/module/gpu_executable.h"
#include "core/targets/gpu_target.h"

namespace heddle::gpu {

using graph::Scalar;
using Values = llvm::SmallVector<mlir::Value>;

/// The warps that run a region together.
struct WarpGroup {
  int firstWarp = 0;
  int warps = 0;
  int barrier = 0;  ///< The named barrier that they wait at.
};

class Emitter;

class Rules {
 public:
  using Rule = std::function<void(Emitter&, mlir::Operation*)>;

  template <typename Op>
  void add(void (*rule)(Emitter&, Op)) {
    rules_[mlir::TypeID::get<Op>()] = [rule](Emitter& emitter, mlir::Operation* op) {
      rule(emitter, llvm::cast<Op>(op));
    };
  }
  /// For every element-wise operation that has no rule of its own.
  void addElementwise(Rule rule) { elementwise_ = std::move(rule); }
  const Rule* find(mlir::Operation* op) const;

 private:
  llvm::DenseMap<mlir::TypeID, Rule> rules_;
  Rule elementwise_;
};

/// Builds scalar `arith`, `scf` and `llvm` operations. What a value of the kernel becomes:
///
///   scalar             itself
///   tile               one scalar for each register of its layout
///   pointer            an i64 global address
///   buffer, barriers   an i32 address in shared memory (in bytes) or in tensor memory
///   descriptor         an i64, the address of its tensor map
class Emitter : public mlir::ImplicitLocOpBuilder {
 public:
  /// Fills `function`, which starts with no parameters, and `launch`.
  Emitter(mlir::func::FuncOp kernel, mlir::func::FuncOp function, const GpuTarget& target,
          const Rules& rules, LaunchRecord& launch);
  mlir::LogicalResult run();

  mlir::func::FuncOp kernel() const { return kernel_; }
  const GpuTarget& target() const { return target_; }
  const IndexAnalysis& facts() const { return facts_; }
  /// Rules may raise `threads`, and set the cluster.
  LaunchRecord& launch() { return launch_; }
  /// Reports an error at the operation that is being lowered. Emission stops after its rule.
  mlir::InFlightDiagnostic fail();

  // Values of the kernel.
  Scalar scalar(mlir::Value value) { return element(value, 0); }
  Scalar element(mlir::Value tile, uint32_t reg);
  Values elements(mlir::Value tile);
  RegisterLayout layoutOf(mlir::Value tile) const;
  void define(mlir::Value value, mlir::ValueRange registers);
  /// `compute` runs for those registers that are ever used, and builds at the present position.
  void defineLazily(mlir::Value tile, std::function<mlir::Value(uint32_t)> compute);
  /// Lowers all of a block but its terminator.
  void emitBlock(mlir::Block& block);

  // Threads. These count within the current group.
  const WarpGroup& group() const { return group_; }
  void inGroup(const WarpGroup& group, llvm::function_ref<void()> body);
  Scalar threadId();
  Scalar laneId() { return threadId() & (kWarpLanes - 1); }
  /// In a form that the assembler knows to be the same across a warp.
  Scalar warpId();
  /// True in one lane of each warp, or in one thread of the group; always the same one.
  Scalar electedLane();
  Scalar electedThread() { return electedLane() & (warpId() == 0); }
  void barrier();
  /// `map` applied to `threadId()`.
  Scalar ofThread(const LinearMap& map);
  /// True in one of each set of threads that hold the same elements; null if none hold copies.
  mlir::Value ownsElements(const RegisterLayout& layout);

  // Memory.
  /// The shared or tensor memory that the allocator gave to `op`.
  Scalar addressOf(mlir::Operation* op);
  /// Adds a parameter, and gives its generic address.
  Scalar addTensorMap(TensorMapRecord record);
  /// The address of this many more bytes of the block's global scratch, aligned to 128.
  Scalar addGlobalScratch(uint32_t bytes);
  /// Limits the registers that a thread starts with, as `setmaxnreg` needs.
  void limitRegisters(int count) { registerLimit_ = count; }
  int registerLimit() const { return registerLimit_; }

  // Code.
  Scalar wrap(mlir::Value value) { return {*this, value}; }
  Scalar constant(mlir::TypedAttr value);
  Scalar i1(bool value) { return constant(getBoolAttr(value)); }
  Scalar i32(int64_t value) { return constant(getI32IntegerAttr(static_cast<int32_t>(value))); }
  Scalar i64(int64_t value) { return constant(getI64IntegerAttr(value)); }
  /// The conjunction of two guards, where null stands for true.
  mlir::Value both(mlir::Value a, mlir::Value b);
  void when(mlir::Value condition, llvm::function_ref<void()> body,
            llvm::function_ref<void()> otherwise = nullptr);
  /// Calls `llvm.nvvm.<name>`.
  mlir::Value intrinsic(llvm::StringRef name, mlir::Type result, mlir::ValueRange operands = {});
  /// Inline PTX, ordered with all other such text. `$0`... name the results and then the operands,
  /// whose types (i1, i16, i32, i64, f32, f64) pick the registers. With a `guard`, `text` is one
  /// instruction, which runs only where the guard holds.
  Values ptx(llvm::StringRef text, mlir::TypeRange results, mlir::ValueRange operands,
             mlir::Value guard = {});
  /// The same, for results that start with the values `updated`.
  Values ptxUpdating(llvm::StringRef text, mlir::ValueRange updated, mlir::ValueRange operands,
                     mlir::Value guard = {});
  /// One instruction whose result depends only on its operands, so that it may move or vanish.
  Scalar purePtx(llvm::StringRef text, mlir::Type result, mlir::ValueRange operands);

 private:
  struct Definition {
    Values registers;
    std::function<mlir::Value(uint32_t)> compute;
    mlir::Operation* position = nullptr;
  };

  void emitOp(mlir::Operation* op);
  mlir::Operation* mark();
  /// Builds before `position`, and returns to where it was.
  mlir::Value at(mlir::Operation* position, llvm::function_ref<mlir::Value()> build);
  Values assemble(llvm::StringRef text, mlir::TypeRange results, mlir::ValueRange updated,
                  mlir::ValueRange operands, mlir::Value guard, bool isPure = false);
  void emitKernel();
  void allocateTensorMemory();
  void freeTensorMemory();

  /// What is computed once, where a group starts.
  struct GroupValues {
    mlir::Operation* start = nullptr;
    mlir::Value threadId;
    mlir::Value warpId;
  };

  mlir::func::FuncOp kernel_;
  mlir::func::FuncOp function_;
  const GpuTarget& target_;
  const Rules& rules_;
  LaunchRecord& launch_;
  IndexAnalysis facts_;
  WarpGroup group_;
  GroupValues groupValues_;
  mlir::Operation* entry_ = nullptr;
  mlir::Operation* current_ = nullptr;
  mlir::Value sharedMemory_;
  mlir::Value tensorMemory_;
  mlir::Value globalScratch_;
  mlir::arith::ConstantOp scratchStride_;
  int registerLimit_ = 0;
  bool failed_ = false;
  std::deque<Definition> storage_;
  llvm::DenseMap<mlir::Value, Definition*> definitions_;
  llvm::DenseMap<mlir::Attribute, mlir::Value> constants_;
  llvm::SmallVector<mlir::Operation*> marks_;
};

/// "$3, $4, $5" for (3, 3).
std::string placeholders(size_t first, size_t count);

/// The name of the block's dynamic shared memory, which starts at a multiple of 1024.
inline constexpr llvm::StringLiteral kSharedSymbol = "_heddle_shared";

/// `map` applied to an i32.
Scalar applyMap(const LinearMap& map, Scalar x);
/// Registers of 32 or 64 bits, or one of 16 for fewer than four bytes, with the elements as they
/// lie in memory; and back.
Values pack(Emitter& emitter, llvm::ArrayRef<mlir::Value> elements);
Values unpack(Emitter& emitter, llvm::ArrayRef<mlir::Value> words, mlir::Type element,
              size_t count);
/// The types of what `pack` gives, and the suffix of a load or store of them, such as ".v4.b32".
llvm::SmallVector<mlir::Type> wordTypes(mlir::Type element, size_t count);
std::string accessSuffix(mlir::Type element, size_t count);

/// An `arith` or `math` operation on these scalars.
Values emitScalarOp(Emitter& emitter, mlir::Operation* op, llvm::ArrayRef<mlir::Value> operands);
/// The element at each index of `from` goes to the threads that hold it in `to`, which must be in
/// the same warp.
Values moveWithinWarp(Emitter& emitter, const RegisterLayout& from, const RegisterLayout& to,
                      llvm::ArrayRef<mlir::Value> elements);

void addArithmeticRules(Rules& rules);
void addCodeRules(Rules& rules);
void addControlFlowRules(Rules& rules);
void addGlobalMemoryRules(Rules& rules);
void addBufferRules(Rules& rules);
void addExchangeRules(Rules& rules);
void addProductRules(Rules& rules);
void addAsyncRules(Rules& rules);

}  // namespace heddle::gpu
