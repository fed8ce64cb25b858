// Values that are known before a program runs.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "compiler/dialects/graph/dialect.h"
#include "llvm/ADT/DenseMap.h"

namespace heddle::graph {

/// Row-major elements in host memory, `i1` as one byte each. Copies share the bytes.
struct HostTensor {
  mlir::RankedTensorType type;
  /// May be unaligned, since it can point straight into a model file.
  llvm::ArrayRef<char> bytes;
  std::shared_ptr<const void> owner;

  /// The elements, sign-extended. Only for integer types.
  std::vector<int64_t> integers() const;
  /// The elements of any type, converted.
  std::vector<double> reals() const;
};

/// Finds the subgraphs that depend on constants alone. It reads no weights, and it remembers its
/// answers, so make a new one after erasing operations.
class ConstantAnalysis {
 public:
  /// Whether `evaluate` can compute the value.
  bool isKnown(mlir::Value value) { return facts(value).known; }
  /// Whether the value is also worth storing, unlike a broadcast or a huge iota.
  bool isFolded(mlir::Value value) { return facts(value).folded; }

 private:
  struct Facts {
    bool known = false;
    bool folded = false;
    int64_t sourceElements = 0;
  };
  Facts facts(mlir::Value value);
  static Facts derive(mlir::Value value, llvm::ArrayRef<Facts> operands);

  llvm::DenseMap<mlir::Value, Facts> facts_;
};

/// The same for constants that point at the same bytes.
const void* identityOf(ConstantOp constant);

/// Whether few operations lead to the value. Analyses go through all of those, so a shortcut that
/// every operator of a deep model might try asks this first.
bool isShallow(mlir::Value value);

/// Computes a value that `ConstantAnalysis::isKnown`. Folding is lazy: until a module is written,
/// packed or dequantized weights are only the operations that describe them.
HostTensor evaluate(mlir::Value value);

/// The elements of a small integer or `i1` tensor, if they follow from constants and symbols alone,
/// as the result of a SHAPE, STRIDED_SLICE, PACK chain does.
std::optional<Extents> symbolicContents(mlir::Value value);

}  // namespace heddle::graph
