// Builds a kernel's body: loops and index arithmetic, both given as expressions.
#pragma once

#include <map>
#include <vector>

#include "compiler/cpu/target.h"
#include "compiler/dialects/graph/scalar.h"

namespace heddle::cpu {

using graph::Scalar;

/// The variable that stands for the position inside a vector. An index that uses it describes a
/// whole vector access, and how it uses it decides the instruction.
inline constexpr int kLane = 0;
inline Expr laneOf(int64_t lanes) { return Expr::variable(kLane, {0, lanes - 1}); }

class CodeBuilder : public mlir::ImplicitLocOpBuilder {
 public:
  using Values = llvm::SmallVector<mlir::Value>;

  /// Appends to `entry`. `sizes` points at the values of `symbols()`.
  CodeBuilder(mlir::Block* entry, mlir::Value sizes, const Target& target);

  const Target& target() const { return target_; }
  /// How many elements of this type fill a register.
  int64_t lanesOf(mlir::Type element) const {
    return target_.vectorBytes() / graph::bytesOf(element);
  }
  /// The symbols that the code has used so far, in order.
  const Extents& symbols() const { return symbols_; }

  /// A variable with no value, for asking questions about indices.
  Expr freshVariable(Interval range);
  /// A variable that stands for an integer value.
  Expr bind(mlir::Value value, Interval range);
  /// The `i64` value of an expression that does not use the lane.
  Scalar index(const Expr& expr);

  /// `body` runs for each index in [begin, end), and may update the `carried` values.
  void loop(const Expr& begin, const Expr& end, Values& carried,
            llvm::function_ref<void(const Expr&)> body);
  void loop(const Expr& begin, const Expr& end, llvm::function_ref<void(const Expr&)> body);
  /// One loop inside another for each extent.
  void loops(llvm::ArrayRef<Expr> extents, Values& carried,
             llvm::function_ref<void(llvm::ArrayRef<Expr>)> body);
  /// `step` updates `carried` for as long as `condition` holds.
  void loopWhile(Values& carried, llvm::function_ref<mlir::Value()> condition,
                 llvm::function_ref<void()> step);
  void when(mlir::Value condition, llvm::function_ref<void()> body);

  /// What `compute` gives, reusing the value from a request with equal keys that dominates this
  /// one.
  mlir::Value cached(const void* owner, const Expr& key, llvm::function_ref<mlir::Value()> compute);

  Scalar wrap(mlir::Value value) { return {*this, value}; }
  Scalar constant(mlir::TypedAttr element, int64_t lanes = 1);
  /// One lane is a plain scalar, and so is any value that is the same in all lanes. This makes a
  /// vector of such a value.
  Scalar spread(mlir::Value value, int64_t lanes);
  Scalar extract(mlir::Value value, int64_t lane);
  /// Picks lanes from the two vectors laid end to end.
  Scalar shuffle(mlir::Value a, mlir::Value b, llvm::ArrayRef<int64_t> lanes);
  Scalar takeLanes(mlir::Value value, int64_t first, int64_t count);
  Scalar intrinsic(llvm::StringRef name, mlir::Type result, mlir::ValueRange operands);

 private:
  using Key = std::pair<const void*, Expr>;
  struct KeyLess {
    bool operator()(const Key& a, const Key& b) const {
      return a.first != b.first ? a.first < b.first : ExprLess()(a.second, b.second);
    }
  };

  Scalar atomValue(const AtomRef& atom);
  Scalar quotient(const Expr& dividend, const Expr& divisor);
  /// Builds into `block`, then forgets what was cached there.
  void inside(mlir::Block* block, llvm::function_ref<void()> build);

  const Target& target_;
  mlir::Block* entry_;
  mlir::Value sizes_;
  Extents symbols_;
  Values symbolValues_;
  Values variables_;
  std::map<Key, mlir::Value, KeyLess> cache_;
  std::vector<decltype(cache_)::iterator> cacheOrder_;
};

/// The term that must be computed in the deepest loop.
Expr innermostPart(const Expr& expr);
/// 1 for a scalar.
int64_t laneCount(mlir::Value value);
/// `a * b + c`, fused where the target can.
Scalar multiplyAdd(Scalar a, Scalar b, Scalar c);

}  // namespace heddle::cpu
