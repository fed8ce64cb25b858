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
  /// Of both sides. 0 means any type, which is that of the sums too.
  unsigned operandBits;
  /// The input's kind. Integer weights are always signed.
  enum Kind : uint8_t { kSigned, kUnsigned, kBfloat } kind;
  /// The products for each 32 bits of the result.
  int64_t depth;
  /// If 2, a register of sums holds half as many columns, of two rows: see `swapHalves`.
  int64_t rows;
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
  /// The same for these tensors, or within the target's precision. `weights` is [..., C, N].
  static const DotInstruction& choose(const Target& target, mlir::Type accumulator,
                                      mlir::Value input, mlir::Value weights,
                                      int64_t rows = INT64_MAX);
  /// Whether the target has an instruction for its precision.
  static bool servesPrecision(const Target& target);

  /// Whether it sums pairs of bytes in 16 bits, and a second instruction, with a register of ones,
  /// adds those. It suits weights that a quantizer has kept within ±64 for that very purpose.
  bool widensEachStep() const { return operandBits == 8 && sumBits == 32 && !accumulates; }
  /// How many times a sum may be added to, before `widen`. 0 is any number.
  int64_t safeSteps() const;
  Scalar accumulate(CodeBuilder& code, Scalar input, Scalar weights, Scalar sums) const;
  /// Turns a tile's sums, row by row, into what an instruction on two rows takes, or back.
  void swapHalves(CodeBuilder& code, CodeBuilder::Values& tile, size_t vectors) const;
  /// Gives each lane's whole sum.
  Scalar widen(CodeBuilder& code, Scalar sums) const;
};

}  // namespace heddle::cpu
