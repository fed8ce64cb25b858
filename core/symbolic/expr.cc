#include "core/symbolic/expr.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "core/symbolic/device.h"

namespace heddle {
namespace {

const Term& takeFirst(std::span<const Term>& terms) {
  return std::exchange(terms, terms.subspan(1)).front();
}

int64_t divideDown(int64_t dividend, int64_t positive) {
  return dividend / positive - (dividend % positive < 0);
}

// Interval bounds saturate here, and a saturated bound stands for infinity.
constexpr int64_t kInfinity = int64_t{1} << 62;

int64_t saturate(__int128 value) {
  return static_cast<int64_t>(std::clamp<__int128>(value, -kInfinity, kInfinity));
}

Interval operator+(Interval a, Interval b) {
  const bool noLow = a.low == -kInfinity || b.low == -kInfinity;
  const bool noHigh = a.high == kInfinity || b.high == kInfinity;
  return {noLow ? -kInfinity : saturate(__int128{a.low} + b.low),
          noHigh ? kInfinity : saturate(__int128{a.high} + b.high)};
}

Interval operator*(Interval a, Interval b) {
  const auto [low, high] =
      std::minmax({saturate(__int128{a.low} * b.low), saturate(__int128{a.low} * b.high),
                   saturate(__int128{a.high} * b.low), saturate(__int128{a.high} * b.high)});
  return {low, high};
}

Interval quotientRange(Interval dividend, Interval divisor) {
  const int64_t least = std::max<int64_t>(divisor.low, 1);
  const int64_t most = std::max<int64_t>(divisor.high, 1);
  Interval result{divideDown(dividend.low, dividend.low < 0 ? least : most),
                  divideDown(dividend.high, dividend.high < 0 ? most : least)};
  if (dividend.low == -kInfinity) result.low = -kInfinity;
  if (dividend.high == kInfinity) result.high = kInfinity;
  return result;
}

// Untrusted sizes may overflow before they are refused; that must not be undefined behaviour.
int64_t wrappingAdd(int64_t a, int64_t b) { return static_cast<uint64_t>(a) + b; }
int64_t wrappingMul(int64_t a, int64_t b) { return static_cast<uint64_t>(a) * b; }

std::strong_ordering orderAtoms(const AtomRef& a, const AtomRef& b) {
  if (a == b) return std::strong_ordering::equal;
  if (a->kind != b->kind) return a->kind <=> b->kind;
  if (a->isLeaf()) {
    return std::tie(a->id, a->range.low, a->range.high) <=>
           std::tie(b->id, b->range.low, b->range.high);
  }
  const std::strong_ordering first = order(a->lhs, b->lhs);
  return std::is_eq(first) ? order(a->rhs, b->rhs) : first;
}

bool atomLess(const AtomRef& a, const AtomRef& b) { return std::is_lt(orderAtoms(a, b)); }

std::strong_ordering orderProducts(const Term& a, const Term& b) {
  return std::lexicographical_compare_three_way(a.atoms.begin(), a.atoms.end(), b.atoms.begin(),
                                                b.atoms.end(), orderAtoms);
}

Expr makeAtom(Atom atom) {
  if (atom.range.low == atom.range.high) return atom.range.low;
  return Expr::of(std::make_shared<const Atom>(std::move(atom)));
}

Expr opaqueQuotient(const Expr& dividend, const Expr& divisor) {
  return makeAtom({Atom::Kind::kFloorDiv, 0, quotientRange(dividend.range(), divisor.range()),
                   dividend, divisor});
}

/// The division that a term consists of, if its divisor is a constant.
const Atom* asQuotient(const Term& term) {
  const Atom* atom = term.atoms.front().get();
  const bool matches =
      term.atoms.size() == 1 && atom->kind == Atom::Kind::kFloorDiv && atom->rhs.isConstant();
  return matches ? atom : nullptr;
}

struct Division {
  Expr quotient, rest;
};

/// Writes `expr` as `divisor * quotient + rest`, taking whole terms only.
Division takeMultiples(const Expr& expr, int64_t divisor) {
  const int64_t whole = divideDown(expr.constant(), divisor);
  Division result{whole, expr.constant() - whole * divisor};
  for (const Term& term : expr.terms()) {
    if (term.coefficient % divisor == 0) {
      result.quotient += Expr::of(Term{term.coefficient / divisor, term.atoms});
    } else {
      result.rest += Expr::of(term);
    }
  }
  return result;
}

Expr divideByConstant(const Expr& dividend, int64_t divisor) {
  if (divisor <= 1) return dividend;
  const auto [quotient, rest] = takeMultiples(dividend, divisor);
  const Interval whole = quotientRange(rest.range(), {divisor, divisor});
  if (whole.low == whole.high) return quotient + whole.low;

  // (g * a + small) / (g * d) is a / d when `small` cannot carry into the multiples of g.
  for (const Term& term : rest.terms()) {
    const int64_t factor = std::gcd(term.coefficient, divisor);
    if (factor == 1) continue;
    const auto [large, small] = takeMultiples(rest, factor);
    const Interval carry = quotientRange(small.range(), {factor, factor});
    if (carry.low == carry.high) {
      return quotient + divideByConstant(large + carry.low, divisor / factor);
    }
  }
  // (x / a + y) / d is (x + a * y) / (a * d).
  for (const Term& term : rest.terms()) {
    const Atom* inner = asQuotient(term);
    if (inner == nullptr || term.coefficient != 1) continue;
    const int64_t scale = inner->rhs.constant();
    if (scale > kInfinity / divisor) continue;
    return quotient +
           divideByConstant(inner->lhs + (rest - Expr::of(term)) * scale, scale * divisor);
  }
  return quotient + opaqueQuotient(rest, divisor);
}

/// Takes out the terms that a one-term symbolic divisor divides exactly.
Expr divideByTerm(const Expr& dividend, const Term& divisor) {
  Expr quotient;
  Expr rest = dividend.constant();
  for (const Term& term : dividend.terms()) {
    if (term.coefficient % divisor.coefficient != 0 ||
        !std::ranges::includes(term.atoms, divisor.atoms, atomLess)) {
      rest += Expr::of(term);
      continue;
    }
    Term part{term.coefficient / divisor.coefficient, {}};
    std::ranges::set_difference(term.atoms, divisor.atoms, std::back_inserter(part.atoms),
                                atomLess);
    quotient += Expr::of(part);
  }
  return quotient + opaqueQuotient(rest, Expr::of(divisor));
}

Expr extremum(Atom::Kind kind, const Expr& a, const Expr& b) {
  const bool isMin = kind == Atom::Kind::kMin;
  if (provablyAtMost(a, b)) return isMin ? a : b;
  if (provablyAtMost(b, a)) return isMin ? b : a;
  const Interval x = a.range();
  const Interval y = b.range();
  const Interval range = isMin ? Interval{std::min(x.low, y.low), std::min(x.high, y.high)}
                               : Interval{std::max(x.low, y.low), std::max(x.high, y.high)};
  const auto [first, second] = std::minmax(a, b, ExprLess());
  return makeAtom({kind, 0, range, first, second});
}

Expr rebuild(const Atom& atom, const Expr& lhs, const Expr& rhs) {
  return atom.kind == Atom::Kind::kFloorDiv ? floorDiv(lhs, rhs) : extremum(atom.kind, lhs, rhs);
}

std::string atomText(const Atom& atom) {
  if (atom.kind == Atom::Kind::kSymbol && atom.id == kDeviceSymbol) return "device";
  if (atom.isLeaf()) {
    return (atom.kind == Atom::Kind::kSymbol ? "s" : "i") + std::to_string(atom.id);
  }
  const std::string name = atom.kind == Atom::Kind::kFloorDiv ? "div"
                           : atom.kind == Atom::Kind::kMin    ? "min"
                                                              : "max";
  return name + "(" + atom.lhs.str() + ", " + atom.rhs.str() + ")";
}

}  // namespace

Expr::Expr(int64_t constant, std::vector<Term> terms) : constant_(constant) {
  if (!terms.empty()) terms_ = std::make_shared<const std::vector<Term>>(std::move(terms));
}

Expr Expr::symbol(int id) { return makeAtom({Atom::Kind::kSymbol, id, {0, kMaxDimension}}); }

Expr Expr::variable(int id, Interval range) {
  range.high = std::max(range.low, range.high);
  return makeAtom({Atom::Kind::kVariable, id, range});
}

Expr Expr::of(const AtomRef& atom) { return of(Term{1, {atom}}); }

Expr Expr::of(const Term& term) {
  if (term.atoms.empty() || term.coefficient == 0) return term.coefficient;
  return {0, {term}};
}

std::optional<int64_t> Expr::asConstant() const {
  return isConstant() ? std::optional(constant_) : std::nullopt;
}

std::span<const Term> Expr::terms() const {
  return terms_ ? std::span<const Term>(*terms_) : std::span<const Term>();
}

const Atom* Expr::asAtom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms().front();
  return term.coefficient == 1 && term.atoms.size() == 1 ? term.atoms.front().get() : nullptr;
}

std::optional<int> Expr::asSymbol() const {
  const Atom* atom = asAtom();
  return atom && atom->kind == Atom::Kind::kSymbol ? std::optional(atom->id) : std::nullopt;
}

Interval Expr::range() const {
  Interval result{saturate(constant_), saturate(constant_)};
  for (const Term& term : terms()) {
    Interval product{term.coefficient, term.coefficient};
    for (const AtomRef& atom : term.atoms) product = product * atom->range;
    result = result + product;
  }
  // Term by term, a remainder x - d * (x / d) looks far wider than [0, d).
  for (const Term& term : terms()) {
    const Atom* quotient = asQuotient(term);
    if (quotient == nullptr || term.coefficient % quotient->rhs.constant() != 0) continue;
    const int64_t divisor = quotient->rhs.constant();
    const int64_t times = -term.coefficient / divisor;
    const Expr others = *this - of(term) - quotient->lhs * times;
    if (others.terms().size() >= terms().size()) continue;
    const Interval tight = others.range() + Interval{times, times} * Interval{0, divisor - 1};
    return {std::max(result.low, tight.low), std::min(result.high, tight.high)};
  }
  return result;
}

void Expr::forEachLeaf(FunctionRef<void(const Atom&)> visit) const {
  for (const Term& term : terms()) {
    for (const AtomRef& atom : term.atoms) {
      if (atom->isLeaf()) visit(*atom);
      atom->lhs.forEachLeaf(visit);
      atom->rhs.forEachLeaf(visit);
    }
  }
}

bool Expr::usesVariable(int id) const {
  bool used = false;
  forEachLeaf(
      [&](const Atom& leaf) { used |= leaf.kind == Atom::Kind::kVariable && leaf.id == id; });
  return used;
}

std::optional<Expr> Expr::slope(int variable) const {
  Expr result;
  for (const Term& term : terms()) {
    Term others{term.coefficient, {}};
    for (const AtomRef& atom : term.atoms) {
      if (atom->lhs.usesVariable(variable) || atom->rhs.usesVariable(variable)) return std::nullopt;
      if (atom->kind != Atom::Kind::kVariable || atom->id != variable) others.atoms.push_back(atom);
    }
    const size_t power = term.atoms.size() - others.atoms.size();
    if (power > 1) return std::nullopt;
    if (power == 1) result += of(others);
  }
  return result;
}

Expr Expr::substitute(FunctionRef<std::optional<Expr>(const Atom&)> replacement) const {
  Expr result = constant_;
  for (const Term& term : terms()) {
    Expr product = term.coefficient;
    for (const AtomRef& atom : term.atoms) {
      if (atom->isLeaf()) {
        const std::optional<Expr> value = replacement(*atom);
        product *= value ? *value : of(atom);
        continue;
      }
      const Expr lhs = atom->lhs.substitute(replacement);
      const Expr rhs = atom->rhs.substitute(replacement);
      product *= lhs == atom->lhs && rhs == atom->rhs ? of(atom) : rebuild(*atom, lhs, rhs);
    }
    result += product;
  }
  return result;
}

Expr Expr::at(std::span<const Expr> values) const {
  return substitute([&](const Atom& leaf) {
    return leaf.kind == Atom::Kind::kVariable ? std::optional(values[leaf.id]) : std::nullopt;
  });
}

Expr Expr::with(int variable, const Expr& value) const {
  return substitute([&](const Atom& leaf) {
    const bool matches = leaf.kind == Atom::Kind::kVariable && leaf.id == variable;
    return matches ? std::optional(value) : std::nullopt;
  });
}

std::string Expr::str() const {
  std::string text;
  const auto append = [&](int64_t coefficient, const decltype(Term::atoms)& atoms) {
    const bool subtract = coefficient < 0 && !text.empty();
    if (!text.empty()) text += subtract ? " - " : " + ";
    const int64_t shown = subtract ? wrappingMul(coefficient, -1) : coefficient;
    std::string product = shown != 1 || atoms.empty() ? std::to_string(shown) : "";
    for (const AtomRef& atom : atoms) product += (product.empty() ? "" : " * ") + atomText(*atom);
    text += product;
  };
  for (const Term& term : terms()) append(term.coefficient, term.atoms);
  if (constant_ != 0 || text.empty()) append(constant_, {});
  return text;
}

Expr operator+(const Expr& a, const Expr& b) {
  if (a.isConstant() || b.isConstant()) {
    Expr sum = a.isConstant() ? b : a;
    sum.constant_ = wrappingAdd(a.constant_, b.constant_);
    return sum;
  }
  std::vector<Term> terms;
  std::span<const Term> left = a.terms();
  std::span<const Term> right = b.terms();
  terms.reserve(left.size() + right.size());
  while (!left.empty() && !right.empty()) {
    const std::strong_ordering relation = orderProducts(left.front(), right.front());
    Term next = std::is_lteq(relation) ? takeFirst(left) : takeFirst(right);
    if (std::is_eq(relation)) {
      next.coefficient = wrappingAdd(next.coefficient, takeFirst(right).coefficient);
    }
    if (next.coefficient != 0) terms.push_back(std::move(next));
  }
  std::ranges::copy(left.empty() ? right : left, std::back_inserter(terms));
  return {wrappingAdd(a.constant_, b.constant_), std::move(terms)};
}

Expr operator*(const Expr& a, const Expr& b) {
  if (a.isConstant() && !b.isConstant()) return b * a;
  if (b.isConstant()) {
    if (b.constant_ == 1) return a;
    std::vector<Term> terms;
    for (const Term& term : a.terms()) {
      const int64_t coefficient = wrappingMul(term.coefficient, b.constant_);
      if (coefficient != 0) terms.push_back({coefficient, term.atoms});
    }
    return {wrappingMul(a.constant_, b.constant_), std::move(terms)};
  }
  Expr product = a * b.constant_;
  for (const Term& right : b.terms()) {
    product += Expr::of(right) * a.constant_;
    for (const Term& left : a.terms()) {
      Term term{wrappingMul(left.coefficient, right.coefficient), {}};
      std::ranges::merge(left.atoms, right.atoms, std::back_inserter(term.atoms), atomLess);
      product += Expr::of(term);
    }
  }
  return product;
}

std::strong_ordering order(const Expr& a, const Expr& b) {
  if (a.constant_ != b.constant_ || a.terms_ == b.terms_) return a.constant_ <=> b.constant_;
  return std::lexicographical_compare_three_way(
      a.terms().begin(), a.terms().end(), b.terms().begin(), b.terms().end(),
      [](const Term& x, const Term& y) {
        return x.coefficient != y.coefficient ? x.coefficient <=> y.coefficient
                                              : orderProducts(x, y);
      });
}

Expr floorDiv(const Expr& dividend, const Expr& divisor) {
  if (divisor.isConstant()) return divideByConstant(dividend, divisor.constant());
  if (divisor.constant() == 0 && divisor.terms().size() == 1 && divisor.range().low >= 0) {
    return divideByTerm(dividend, divisor.terms().front());
  }
  return opaqueQuotient(dividend, divisor);
}

Expr ceilDiv(const Expr& dividend, const Expr& divisor) {
  return floorDiv(dividend + divisor - 1, divisor);
}

Expr mod(const Expr& dividend, const Expr& divisor) {
  return dividend - divisor * floorDiv(dividend, divisor);
}

Expr min(const Expr& a, const Expr& b) { return extremum(Atom::Kind::kMin, a, b); }
Expr max(const Expr& a, const Expr& b) { return extremum(Atom::Kind::kMax, a, b); }

Expr isLess(const Expr& a, const Expr& b) {
  if (provablyAtMost(b, a)) return 0;
  return provablyAtMost(a + 1, b) ? 1 : min(max(b - a, 0), 1);
}

bool provablyAtMost(const Expr& a, const Expr& b) { return (b - a).range().low >= 0; }

bool provablyDifferent(const Expr& a, const Expr& b) {
  const Interval difference = (a - b).range();
  return difference.low > 0 || difference.high < 0;
}

size_t hash_value(const Expr& expr) {
  size_t hash = expr.constant();
  const auto mix = [&](size_t value) { hash = (std::rotl(hash, 23) ^ value) * 0x9e3779b97f4a7c15; };
  for (const Term& term : expr.terms()) {
    mix(term.coefficient);
    for (const AtomRef& atom : term.atoms) {
      mix(size_t{static_cast<uint32_t>(atom->id)} << 8 | static_cast<size_t>(atom->kind));
      mix(hash_value(atom->lhs));
      mix(hash_value(atom->rhs));
    }
  }
  return hash;
}

}  // namespace heddle
