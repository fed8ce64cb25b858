// Builds a kernel's loops and index arithmetic, both given as expressions.
#pragma once

#include <map>
#include <vector>

#include "compiler/dialects/graph/scalar.h"

namespace heddle::graph {

/// The variable that stands for the position inside a vector. An index that uses it describes a
/// whole vector access, and how it uses it decides the instruction.
inline constexpr int kLane = 0;
inline Expr laneOf(int64_t lanes) { return Expr::variable(kLane, {0, lanes - 1}); }

class IndexBuilder : public mlir::ImplicitLocOpBuilder {
 public:
  using Values = llvm::SmallVector<mlir::Value>;

  /// Appends to `entry`, with indices of `indexBits` bits.
  IndexBuilder(mlir::MLIRContext* context, mlir::Block* entry, unsigned indexBits);
  virtual ~IndexBuilder() = default;

  mlir::Type indexType() const { return indexType_; }
  /// The symbols that the code has used so far, in order.
  const Extents& symbols() const { return symbols_; }

  /// A variable with no value, for asking questions about indices.
  Expr freshVariable(Interval range);
  /// A variable that stands for an integer value.
  Expr bind(mlir::Value value, Interval range);
  /// The value of an expression that does not use the lane.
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

  /// Runs `build`, then forgets what it cached.
  void scoped(llvm::function_ref<void()> build);

  Scalar wrap(mlir::Value value) { return {*this, value}; }

 protected:
  mlir::Block* entry() const { return entry_; }
  /// The `i64` value of an entry of `symbols()`, built at the start of the kernel.
  virtual mlir::Value fetchSymbol(int32_t position) = 0;
  /// Gives two indices one shape, where they can be more than scalars.
  virtual std::pair<Scalar, Scalar> align(Scalar a, Scalar b) { return {a, b}; }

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

  mlir::Block* entry_;
  mlir::Type indexType_;
  Extents symbols_;
  Values symbolValues_;
  Values variables_;
  std::map<Key, mlir::Value, KeyLess> cache_;
  std::vector<decltype(cache_)::iterator> cacheOrder_;
};

/// The term that must be computed in the deepest loop.
Expr innermostPart(const Expr& expr);

}  // namespace heddle::graph
