#include "compiler/emit/evaluator.h"

namespace heddle::emit {

using bytecode::Opcode;

std::optional<Register> Evaluator::ownRegister(int symbol) const {
  const auto found = symbols_.find(symbol);
  return found == symbols_.end() ? std::nullopt : std::optional(found->second);
}

bool Evaluator::isBound(int symbol) const {
  return symbols_.contains(symbol) || (outer_ != nullptr && outer_->isBound(symbol));
}

bool Evaluator::canEvaluate(const Expr& expr) const {
  bool bound = true;
  expr.forEachLeaf(
      [&](const Atom& leaf) { bound &= leaf.kind == Atom::Kind::kSymbol && isBound(leaf.id); });
  return bound;
}

Register Evaluator::evaluate(const Expr& expr) {
  if (expr.isConstant()) return registers_.constant(expr.constant());
  if (outer_ != nullptr && outer_->canEvaluate(expr)) return outer_->evaluate(expr);
  if (const auto found = known_.find(expr); found != known_.end()) return found->second;
  const Register result = evaluateNew(expr);
  known_.emplace(expr, result);
  history_.push_back(expr);
  return result;
}

Register Evaluator::evaluateNew(const Expr& expr) {
  if (const Atom* atom = expr.asAtom()) return evaluateAtom(*atom);
  std::optional<Register> sum;
  if (expr.constant() != 0) sum = registers_.constant(expr.constant());
  for (const Term& term : expr.terms()) {
    std::optional<Register> product;
    if (term.coefficient != 1) product = registers_.constant(term.coefficient);
    for (const AtomRef& atom : term.atoms) {
      const Register factor = evaluate(Expr::of(atom));
      product = product ? compute(Opcode::kMultiply, *product, factor) : factor;
    }
    sum = sum ? compute(Opcode::kAdd, *sum, *product) : *product;
  }
  return *sum;
}

Register Evaluator::evaluateAtom(const Atom& atom) {
  if (atom.isLeaf()) {
    const std::optional<Register> holder = ownRegister(atom.id);
    if (holder && atom.kind == Atom::Kind::kSymbol) return *holder;
    if (!unbound_) unbound_ = atom.id;
    return registers_.constant(0);
  }
  const Register left = evaluate(atom.lhs);
  const Register right = evaluate(atom.rhs);
  if (atom.kind == Atom::Kind::kFloorDiv) return compute(Opcode::kFloorDivide, left, right);
  return compute(atom.kind == Atom::Kind::kMin ? Opcode::kMin : Opcode::kMax, left, right);
}

Register Evaluator::compute(Opcode opcode, Register left, Register right) {
  const Register result = registers_.add();
  code.add(opcode, {result, left, right});
  return result;
}

void Evaluator::require(const Expr& nonnegative, uint32_t message) {
  const Register value = evaluate(nonnegative);
  code.add(Opcode::kCheck, {compute(Opcode::kLessEqual, registers_.constant(0), value), message});
}

void Evaluator::forgetSince(size_t mark) {
  for (; history_.size() > mark; history_.pop_back()) known_.erase(history_.back());
}

}  // namespace heddle::emit
