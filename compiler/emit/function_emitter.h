// Turns one function of dispatches into a variant of an entry point.
#pragma once

#include <map>
#include <set>

#include "compiler/emit/evaluator.h"
#include "compiler/emit/module_tables.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace heddle::emit {

/// The code has three parts. `fixed_` runs on a resize, and does all arithmetic and checks that
/// follow from the input shapes. `predicted_` then asks external calls for their result shapes, to
/// learn more of the outputs' dimensions. `main_` runs on every invocation.
class FunctionEmitter {
 public:
  FunctionEmitter(uint32_t entry, const EntryPoint& ports, ModuleTables& tables);

  Result<Variant> run(mlir::func::FuncOp function);
  /// Of the constants that one device reads in the function.
  int64_t constantBytes() const { return constantBytes_; }

 private:
  using Value = mlir::Value;
  using ValueRange = mlir::ValueRange;
  using Buffer = MemoryPlan::Buffer;
  using Buffers = llvm::SmallVector<Buffer>;
  using CopyKind = MemoryPlan::CopyKind;
  using Opcode = bytecode::Opcode;
  using SlotLayout = bytecode::SlotLayout;

  // Inputs and outputs.
  Status bindArguments(mlir::func::FuncOp function);
  Status declareOutputs(mlir::func::FuncOp function);
  Status emitReturn(ValueRange results);

  // Memory.
  /// The value of which this one is only another name.
  Value storedAs(Value value) const;
  /// Constants get their buffers here, so only those that something reads are computed.
  Result<Buffer> bufferOf(Value value);
  Buffer variableBuffer(llvm::StringRef name);
  void reserve(Buffer buffer, const Expr& bytes);
  /// Memory for a result of the present instruction.
  Buffer define(Value result);
  void emitCopy(CopyKind kind, Buffer to, Buffer from, const Expr& bytes);
  /// Gives `value` the cell's present contents.
  void snapshot(Value value, Buffer cell);
  Status assign(Buffer cell, Value value);
  /// The only element of a tensor.
  Result<Register> load(Value tensor);
  /// The value with the shape that it really has.
  static Value beforeRebinding(Value value);
  static uint32_t widthOf(Value tensor) { return graph::bytesOf(graph::elementOf(tensor)); }

  // Operations.
  Status emitBlock(mlir::Block& block);
  Status expectConstant(mlir::Operation* op);
  uint32_t addStep(mlir::Operation* op, llvm::StringRef name, const Expr& flops);
  /// Once memory is planned, notes where each step's tensors lie.
  void locateStepOperands();
  Status emit(graph::DispatchOp op);
  Status emit(graph::SizesOp op);
  Status emit(graph::ReadOp op);
  Status emit(graph::WriteOp op);
  Status emit(graph::DefineDimOp op);
  Status emit(graph::ConditionOp op);
  Status emit(mlir::arith::ConstantIntOp op);
  Status emit(graph::RequireOp op);
  Status emit(graph::CheckOp op);
  static bool alwaysRuns(mlir::Operation* op) {
    return llvm::isa<mlir::func::FuncOp>(op->getParentOp());
  }

  // Calls, in calls.cc.
  struct CallOperand {
    Buffer buffer;
    Extents shape;
  };
  Status emit(graph::CallOp op);
  static Result<std::vector<ElementType>> typesOf(ValueRange tensors, mlir::Attribute stated);
  bool isPredictable(llvm::ArrayRef<CallOperand> inputs, llvm::ArrayRef<CallOperand> outputs);
  /// Gives the register of a size that the callee chooses, if there is any.
  std::optional<Register> emitCall(Evaluator& when, Opcode opcode, Operands operands,
                                   llvm::ArrayRef<CallOperand> inputs,
                                   llvm::ArrayRef<CallOperand> outputs);
  /// A site owns its callee's state, so an operator keeps one site across all variants.
  uint32_t addCallSite(CallSite site);
  /// Stops predicting if the callee left its size open, and otherwise sets what now follows.
  void predictFrom(std::optional<Register> chosen);

  // Control flow, in control_flow.cc.
  /// The symbols in `types` that nothing has bound yet, which control flow is about to.
  std::set<int> bindCarriedSymbols(mlir::TypeRange types);
  /// Sets all those symbols at once, to the sizes of the values that are passed.
  void passSizes(ValueRange values, const std::set<int>& carried);
  Result<Buffers> addCells(mlir::TypeRange types);
  /// Runs `emit` for code that control may skip or repeat.
  Status inRegion(llvm::function_ref<Status()> emit);
  Status jumpUnless(Value condition, Operand label);
  Status emit(mlir::scf::IfOp op);
  Status emit(mlir::scf::WhileOp op);

  // Meshes, in meshes.cc.
  /// One that has started, and that nothing has waited for.
  struct Collective {
    uint32_t site;
    Buffer from, to;
    Value result;
  };
  Status placeOnMesh(mlir::func::FuncOp function);
  Result<Place> storeConstant(Value value);
  Result<uint32_t> addCollectiveSite(spmd::CollectiveOp op);
  Status emit(spmd::CollectiveOp op);
  /// Waits for the collectives that `op` reads, or for all if control may go elsewhere.
  void awaitFor(mlir::Operation& op);

  uint32_t entry_;
  const EntryPoint& ports_;
  ModuleTables& tables_;
  SlotLayout slots_;
  MemoryPlan plan_;
  RegisterFile registers_;
  Evaluator fixed_{registers_, nullptr};
  Evaluator predicted_{registers_, &fixed_};
  Evaluator main_{registers_, &fixed_};
  Operand endOfPrediction_ = predicted_.code.newLabel();
  Variant variant_;
  llvm::DenseMap<Value, Buffer> buffers_;
  std::vector<std::pair<uint32_t, mlir::Operation*>> steps_;
  llvm::DenseMap<Value, Register> conditions_;
  std::map<uint32_t, Buffer> variables_;
  /// By their position among all the outputs' dimensions.
  std::vector<std::pair<uint32_t, Expr>> symbolicOutputDims_;
  std::set<uint32_t> predictedDims_;
  llvm::DenseSet<uint32_t> callSites_;  ///< Those that this function uses.
  std::optional<Mesh> mesh_;
  llvm::SmallVector<Collective> inFlight_;
  int64_t constantBytes_ = 0;
};

}  // namespace heddle::emit
