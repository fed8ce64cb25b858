// Turns expressions over symbols into integer instructions.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "compiler/emit/assembler.h"
#include "core/symbolic/expr.h"

namespace heddle::emit {

/// Writes to one stream of code, and computes nothing twice. It leaves all that it can to `outer`,
/// whose code must run first.
class Evaluator {
 public:
  Evaluator(RegisterFile& registers, Evaluator* outer) : registers_(registers), outer_(outer) {}

  Assembler code;

  void bind(int symbol, Register holder) { symbols_[symbol] = holder; }
  /// The register of a symbol that this evaluator itself has bound.
  std::optional<Register> ownRegister(int symbol) const;
  bool canEvaluate(const Expr& expr) const;

  /// An unbound symbol is not an error here: see `unboundSymbol`.
  Register evaluate(const Expr& expr);
  Register compute(bytecode::Opcode opcode, Register left, Register right);
  /// Fails at run time with that message unless `nonnegative` is at least 0.
  void require(const Expr& nonnegative, uint32_t message);

  /// Values that were computed after `mark` are forgotten by `forgetSince`, for code that control
  /// may skip or repeat.
  size_t mark() const { return history_.size(); }
  void forgetSince(size_t mark);

  /// The first symbol that was used without being bound.
  std::optional<int> unboundSymbol() const { return unbound_; }

 private:
  bool isBound(int symbol) const;
  Register evaluateNew(const Expr& expr);
  Register evaluateAtom(const Atom& atom);

  RegisterFile& registers_;
  Evaluator* outer_;
  std::map<int, Register> symbols_;
  std::map<Expr, Register, ExprLess> known_;
  std::vector<Expr> history_;
  std::optional<int> unbound_;
};

}  // namespace heddle::emit
