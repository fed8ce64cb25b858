#include "compiler/flat/complex.h"

#include <algorithm>

#include "compiler/flat/complex_math.h"
#include "core/flat/complex.h"

namespace heddle::flat {
namespace {

Integers codeOf(ElementType type) { return {static_cast<int64_t>(type)}; }

/// Copies a function node by node. Sizes may be symbolic, so shapes come from the nodes.
class Splitter {
 public:
  explicit Splitter(const Function& function) : from_(function), parts_(function.types.size()) {}

  Result<Function> run() {
    for (const Node& node : from_.nodes) {
      b_.label(node.label < 0 ? std::string_view() : from_.labels[node.label]);
      const Values made = split(node);
      HEDDLE_TRY(b_.status());
      auto next = made.begin();
      for (int32_t value = node.firstValue; value < node.firstValue + node.valueCount; ++value) {
        for (int part = 0; part < (holdsComplex(value) ? 2 : 1); ++part)
          parts_[value].push_back(broadcast(*next++, from_.types[value].shape));
      }
    }
    for (const auto [value, layout] : from_.results) {
      b_.result(holdsComplex(value) ? joined(parts_[value]) : parts_[value][0],
                storedLayout(layout, value));
    }
    return b_.finish();
  }

 private:
  bool holdsComplex(int32_t value) const { return isComplex(from_.types[value].element); }
  Complex complexAt(int32_t value) const { return {parts_[value][0], parts_[value][1]}; }

  std::optional<Layout> storedLayout(int32_t index, int32_t value) const {
    if (index < 0) return std::nullopt;
    Layout layout = from_.layouts[index];
    if (holdsComplex(value)) layout.dims.emplace_back();
    return layout;
  }

  Sizes shapeOf(Value x) const { return x.id() < 0 ? Sizes() : b_.function().types[x.id()].shape; }

  Values add(Node node, const Values& operands) {
    node.operands.clear();
    for (const Value operand : operands) node.operands.push_back(operand.id());
    const Layout* layout = node.layout < 0 ? nullptr : &from_.layouts[node.layout];
    return b_.add(std::move(node), layout);
  }
  Value single(Node node, const Values& operands) {
    const Values made = add(std::move(node), operands);
    return made.empty() ? Value(b_, -1) : made[0];
  }
  Value broadcast(Value x, const Sizes& shape) {
    return shapeOf(x) == shape ? x : single({.op = Op::kBroadcast, .sizes = {shape}}, {x});
  }

  Value joined(Values parts) {
    Sizes shape = shapeOf(parts[0]);
    shape.emplace_back(1);
    for (Value& part : parts) part = single({.op = Op::kReshape, .sizes = {shape}}, {part});
    return b_.concat(parts, std::ssize(shape) - 1);
  }

  /// An argument or a constant.
  Values declared(Node node) {
    const Sizes shape = node.sizes[0];
    node.sizes[0].emplace_back(2);
    node.lists = {codeOf(realTypeOf(from_.types[node.firstValue].element))};
    const std::optional<Layout> layout = storedLayout(node.layout, node.firstValue);
    const Values both = b_.add(node, layout ? &*layout : nullptr);
    Sizes starts(shape.size() + 1);
    Sizes extents = shape;
    extents.emplace_back(1);
    Values parts;
    for (const int part : {0, 1}) {
      starts.back() = part;
      const Value slice = single(
          {.op = Op::kSlice, .sizes = {starts, extents}, .lists = {Integers(starts.size(), 1)}},
          both);
      parts.push_back(single({.op = Op::kReshape, .sizes = {shape}}, {slice}));
    }
    return parts;
  }

  Values split(const Node& node) {
    const bool givesComplex = node.valueCount > 0 && holdsComplex(node.firstValue);
    if (!givesComplex &&
        std::ranges::none_of(node.operands, [&](int32_t v) { return holdsComplex(v); }))
      return add(node, allParts(node.operands));
    const auto multiplies = [&](size_t list) {
      return node.lists[list] == Integers{static_cast<int64_t>(Combiner::kMultiply)};
    };
    switch (node.op) {
      case Op::kArgument:
      case Op::kConstant:
        return declared(node);
      case Op::kNumber:
      case Op::kConvert:
        return converted(node);
      case Op::kMap:
        return mapped(node);
      case Op::kContract: {
        const auto [a, b] = complexAt(node.operands[0]);
        const auto [c, d] = complexAt(node.operands[1]);
        return {b_.contract(a, c) - b_.contract(b, d), b_.contract(a, d) + b_.contract(b, c)};
      }
      case Op::kGradients:
        return gradients(node);
      case Op::kReduce:
      case Op::kScan:
        return multiplies(0) ? products(node) : partByPart(node);
      case Op::kReshape:
      case Op::kTranspose:
      case Op::kBroadcast:
      case Op::kSlice:
      case Op::kPad:
      case Op::kConcat:
      case Op::kGather:
      case Op::kScatter:
      case Op::kReshard:
      case Op::kIdentity:
        return partByPart(node);
      case Op::kModel:
        return {
            b_.fail(unsupported("a function cannot hold a model of complex inputs or outputs"))};
      default:
        // The bounds of regions, which pass values on.
        return add(node, allParts(node.operands));
    }
  }

  Values allParts(std::span<const int32_t> values) const {
    Values all;
    for (const int32_t value : values)
      all.insert(all.end(), parts_[value].begin(), parts_[value].end());
    return all;
  }

  Values partByPart(Node node) {
    Values reals, imaginaries;
    for (const int32_t operand : node.operands) {
      reals.push_back(parts_[operand].front());
      imaginaries.push_back(parts_[operand].back());
    }
    const Value re = single(node, reals);
    if (node.op == Op::kPad) node.lists[0][0] = 0;
    return {re, single(node, imaginaries)};
  }

  Values converted(Node node) {
    const ElementType type = realTypeOf(from_.types[node.firstValue].element);
    node.lists = {codeOf(type)};
    if (node.operands.empty()) return {single(node, {}), b_.scalar(type, 0)};
    const Values& parts = parts_[node.operands[0]];
    const Value re = parts[0].to(type);
    const Value im = parts.size() == 2 ? parts[1].to(type) : re.like(0);
    return type == ElementType::kBool ? Values{re | im} : Values{re, im};
  }

  Values mapped(const Node& node) {
    const Values in = allParts(node.operands);
    const auto function = static_cast<Scalar>(node.lists[0][0]);
    switch (function) {
        // clang-format off
      case Scalar::kReal: return {in[0]};
      case Scalar::kImaginary: return {in[1]};
      case Scalar::kComplex: return in;
      case Scalar::kEqual: return {equal(in[0], in[2]) & equal(in[1], in[3])};
      case Scalar::kNotEqual: return {notEqual(in[0], in[2]) | notEqual(in[1], in[3])};
      case Scalar::kSelect: return partByPart(node);
      // clang-format on
      default: {
        const Complex operands[] = {complexAt(node.operands.front()),
                                    complexAt(node.operands.back())};
        const Complex result = applyToComplex(function, operands);
        return {result.re, result.im};
      }
    }
  }

  /// The parts of an output are two outputs, whose gradients add up.
  Values gradients(const Node& node) {
    const Values inputs = allParts(std::span(node.operands).subspan(2));
    Values sums;
    for (size_t part = 0; part < parts_[node.operands[0]].size(); ++part) {
      const Values terms =
          b_.gradients(parts_[node.operands[0]][part], parts_[node.operands[1]][part], inputs,
                       !node.lists.empty());
      for (size_t i = 0; i < terms.size() && part == 1; ++i) sums[i] = sums[i] + terms[i];
      if (part == 0) sums = terms;
    }
    return sums;
  }

  /// A reduction or a scan, in a logarithmic number of steps.
  Values products(const Node& node) {
    Complex z = complexAt(node.operands[0]);
    if (!std::ranges::all_of(shapeOf(z.re), &Expr::isConstant))
      return {b_.fail(unsupported("a product of complex numbers needs static sizes"))};
    for (const int64_t axis : node.lists[1]) {
      const auto slice = [&](Complex w, int64_t start, int64_t count) {
        return Complex{b_.sliceAxis(w.re, axis, start, count),
                       b_.sliceAxis(w.im, axis, start, count)};
      };
      const auto concat = [&](Complex v, Complex w) {
        return Complex{b_.concat({v.re, w.re}, axis), b_.concat({v.im, w.im}, axis)};
      };
      int64_t n = z.re.extent(axis);
      if (node.op == Op::kScan) {
        for (int64_t reach = 1; reach < n; reach *= 2)
          z = concat(slice(z, 0, reach), slice(z, reach, n - reach) * slice(z, 0, n - reach));
        continue;
      }
      if (n == 0) return {z.re.like(1), z.re.like(0)};
      for (; n > 1; n -= n / 2) {
        const Complex pairs = slice(z, 0, n / 2) * slice(z, n / 2, n / 2);
        z = n % 2 == 0 ? pairs : concat(pairs, slice(z, n - 1, 1));
      }
    }
    return {z.re, z.im};
  }

  const Function& from_;
  Builder b_;
  std::vector<Values> parts_;  ///< Of each of the function's values: one, or two.
};

}  // namespace

Result<Function> withoutComplex(Function function) {
  if (std::ranges::none_of(function.types, isComplex, &SymbolicType::element)) return function;
  return Splitter(function).run();
}

}  // namespace heddle::flat
