// Emits the bodies of maps on vectors.
#pragma once

#include "compiler/cpu/vector/code_builder.h"

namespace heddle::cpu {

/// Marks a conversion to integer whose operand is known to be a whole number in range.
inline constexpr llvm::StringLiteral kExactConversion = "cpu.exact";

class MapEmitter {
 public:
  explicit MapEmitter(CodeBuilder& code) : code_(code) {}

  /// `values` holds the arguments' values, and those of any operations that are already done.
  /// Work that is the same in all lanes stays scalar.
  mlir::Value emit(mlir::Block& body, llvm::DenseMap<mlir::Value, mlir::Value> values);

 private:
  /// An integer that equals clamp(roundeven(real), low, high) + offset. Following this through
  /// widening and zero points spares a layer's output the detour through 8 bits.
  struct Rounded {
    mlir::Value real;
    int64_t low, high, offset;
  };

  mlir::Value emitOp(mlir::Operation* op, llvm::ArrayRef<Scalar> operands);
  std::optional<Scalar> emitOnRounded(mlir::Operation* op, llvm::ArrayRef<Scalar> operands);
  Scalar toInteger(const Rounded& rounded, mlir::Type element);
  Scalar roundToInt32(Scalar real);

  CodeBuilder& code_;
  llvm::DenseMap<mlir::Value, Rounded> rounded_;
  /// The float that each exact conversion was given.
  llvm::DenseMap<mlir::Value, mlir::Value> wholes_;
};

}  // namespace heddle::cpu
