// The instructions that multiply and add neighbouring elements. Packing, tiling and emitting all
// read this one table.
#pragma once

#include <array>

#include "compiler/cpu/vector/code_builder.h"

namespace heddle::cpu {

struct DotInstruction {
  llvm::StringRef name;
  /// Whether the target has it.
  bool (*isOn)(const Target&);
  /// Of both sides, which are integers. 0 means any type, which is that of the sums too.
  unsigned operandBits;
  bool unsignedInput;
  /// The products for each 32 bits of the result.
  int64_t depth;
  /// If 16, each 32 bits hold two sums, which must be widened before they can overflow.
  unsigned sumBits;
  /// The widest weights that it multiplies exactly.
  unsigned weightBits;
  /// Whether it takes the running sum. Otherwise an addition follows, and needs a register.
  bool accumulates;
  /// The products for each lane in a cycle, and the cycles until a sum is ready for the next.
  double rate, latency;
  /// For vectors of 16, 32 and 64 bytes.
  std::array<llvm::StringRef, 3> intrinsics;

  static const DotInstruction& named(llvm::StringRef name);
  /// The fastest that gives exact sums of that type, if the operands are anything that fits `bits`.
  static const DotInstruction& choose(const Target& target, mlir::Type accumulator, unsigned bits);
  /// The same for these tensors. `weights` is [..., C, N].
  static const DotInstruction& choose(const Target& target, mlir::Type accumulator,
                                      mlir::Value input, mlir::Value weights);

  /// How many times a sum may be added to, before `widen`. 0 is any number.
  int64_t safeSteps() const;
  Scalar accumulate(CodeBuilder& code, Scalar input, Scalar weights, Scalar sums) const;
  /// Gives each lane's whole sum.
  Scalar widen(CodeBuilder& code, Scalar sums) const;
};

}  // namespace heddle::cpu
