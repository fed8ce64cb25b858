// One integer algebra for dimensions and for indices.
#pragma once

#include <fmt/format.h>

#include <boost/container/small_vector.hpp>
#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/base/function_ref.h"

namespace heddle {

/// The largest value of a symbol.
inline constexpr int64_t kMaxDimension = (int64_t{1} << 31) - 1;

/// The closed range of values that an expression can take.
struct Interval {
  int64_t low = 0;
  int64_t high = 0;
};

struct Atom;
using AtomRef = std::shared_ptr<const Atom>;

/// A coefficient times a sorted product of atoms.
struct Term {
  int64_t coefficient = 0;
  boost::container::small_vector<AtomRef, 2> atoms;
};

/// A polynomial over atoms in canonical form, so `==` compares structure. Equal structure means
/// equal values; different structure proves nothing.
///
/// There is no remainder atom: `mod(x, d)` is `x - d * floorDiv(x, d)`. Splitting an offset into
/// coordinates and joining them again therefore cancels, which is what makes reshapes free.
class Expr {
 public:
  Expr(int64_t constant = 0) : constant_(constant) {}

  /// A dimension known at run time, in [0, kMaxDimension]. Prints as s<id>.
  static Expr symbol(int id);
  /// An index that takes the values in `range`. Prints as i<id>.
  static Expr variable(int id, Interval range);
  static Expr of(const AtomRef& atom);
  static Expr of(const Term& term);

  bool isConstant() const { return terms_ == nullptr; }
  std::optional<int64_t> asConstant() const;
  /// The constant term: the value itself if `isConstant()`.
  int64_t constant() const { return constant_; }
  std::span<const Term> terms() const;
  /// The atom, if the expression is nothing else.
  const Atom* asAtom() const;
  /// The id, if the expression is one symbol and nothing else.
  std::optional<int> asSymbol() const;

  Interval range() const;
  /// Visits every symbol and variable, at any depth.
  void forEachLeaf(FunctionRef<void(const Atom&)> visit) const;
  bool usesVariable(int id) const;
  /// The `c` for which this is `c * variable + rest`, with neither part using the variable.
  std::optional<Expr> slope(int variable) const;

  /// Replaces, all at once, each symbol or variable for which `replacement` gives a value.
  Expr substitute(FunctionRef<std::optional<Expr>(const Atom&)> replacement) const;
  /// Replaces variable `i` by `values[i]`.
  Expr at(std::span<const Expr> values) const;
  Expr at(std::initializer_list<Expr> values) const { return at(std::span(values)); }
  Expr with(int variable, const Expr& value) const;

  std::string str() const;

  friend Expr operator+(const Expr& a, const Expr& b);
  friend Expr operator*(const Expr& a, const Expr& b);
  friend Expr operator-(const Expr& a) { return a * -1; }
  friend Expr operator-(const Expr& a, const Expr& b) { return a + -b; }
  Expr& operator+=(const Expr& other) { return *this = *this + other; }
  Expr& operator-=(const Expr& other) { return *this = *this - other; }
  Expr& operator*=(const Expr& other) { return *this = *this * other; }
  friend bool operator==(const Expr& a, const Expr& b) { return std::is_eq(order(a, b)); }
  /// A total order on structure, for sorted containers. It says nothing of values.
  friend std::strong_ordering order(const Expr& a, const Expr& b);

 private:
  Expr(int64_t constant, std::vector<Term> terms);

  int64_t constant_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

struct Atom {
  enum class Kind : uint8_t { kSymbol, kVariable, kFloorDiv, kMin, kMax };

  Kind kind;
  int id = 0;  ///< Of a symbol or variable.
  Interval range;
  Expr lhs, rhs;  ///< Of the other kinds.

  bool isLeaf() const { return kind == Kind::kSymbol || kind == Kind::kVariable; }
};

/// Rounds down. A divisor below 1 counts as 1, so that empty tensors divide safely.
Expr floorDiv(const Expr& dividend, const Expr& divisor);
Expr ceilDiv(const Expr& dividend, const Expr& divisor);
Expr mod(const Expr& dividend, const Expr& divisor);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);

/// True only if `a <= b` for all values of the symbols and variables.
bool provablyAtMost(const Expr& a, const Expr& b);
/// 1 or 0.
Expr isLess(const Expr& a, const Expr& b);
/// True only if `a != b` for all values of the symbols and variables.
bool provablyDifferent(const Expr& a, const Expr& b);

size_t hash_value(const Expr& expr);

struct ExprLess {
  bool operator()(const Expr& a, const Expr& b) const { return std::is_lt(order(a, b)); }
};

}  // namespace heddle

template <>
struct fmt::formatter<heddle::Expr> : fmt::formatter<std::string> {
  auto format(const heddle::Expr& expr, fmt::format_context& context) const {
    return fmt::formatter<std::string>::format(expr.str(), context);
  }
};
