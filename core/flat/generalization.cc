#include "core/flat/generalization.h"

#include <algorithm>
#include <map>

#include "core/flat/builder.h"
#include "core/flat/rules.h"

namespace heddle::flat {
namespace {

bool hasLiteral(const Node& node) {
  // A conversion at run time would round twice on the way from a double to 16 bits.
  if (node.op == Op::kNumber) {
    const auto element = static_cast<ElementType>(node.lists[0][0]);
    return !isFloat(element) || bitsOf(element) > 16;
  }
  return node.op == Op::kConstant || node.op == Op::kCheck;
}

std::span<const SymbolicType> typesOf(const Function& function, const Node& node) {
  return std::span(function.types).subspan(node.firstValue, node.valueCount);
}

std::string standInFor(size_t literal) { return fmt::format("<message {}>", literal); }

/// `symbols` gives the position of each in `sizes`.
int64_t evaluate(const Expr& expr, const std::vector<size_t>& symbols, const Integers& sizes) {
  return expr.substitute([&](const Atom& leaf) { return Expr(sizes[symbols[leaf.id]]); })
      .constant();
}

}  // namespace

/// Builds the model's nodes again. A size is known by its values in the examples, and all sizes
/// with the same values get one spelling, so whatever agreed in the model agrees here.
class Generalizer {
 public:
  Generalizer(const Function& model, std::span<const Parameters> examples, const Mesh& mesh)
      : model_(model), examples_(examples), mesh_(mesh), values_(model.types.size()) {}

  Result<Generalization> run() {
    // Further arguments have to come after the model's own.
    if (!std::ranges::is_partitioned(model_.nodes,
                                     [](const Node& n) { return n.op == Op::kArgument; }))
      return unsupported("an argument follows a primitive");
    // A count of windows stops at 0 only if it is a constant.
    if (std::ranges::any_of(model_.types,
                            [](const SymbolicType& t) { return product(t.shape) == 0; }))
      return unsupported("a tensor is empty");
    for (const Node& node : model_.nodes) {
      copy(node);
      HEDDLE_TRY(b_.status());
    }
    for (const auto [value, layout] : model_.results)
      b_.result(values_[value], layout < 0 ? std::nullopt : std::optional(model_.layouts[layout]));
    HEDDLE_ASSIGN(result_.function_, b_.finish());
    return std::move(result_);
  }

 private:
  void copy(Node node) {
    const std::span<const SymbolicType> types = typesOf(model_, node);
    const auto copies = values_.begin() + node.firstValue;
    b_.label(node.label < 0 ? std::string_view() : model_.labels[node.label]);
    for (int32_t& operand : node.operands) operand = values_[operand].id();
    for (Sizes& sizes : node.sizes) spell(node, sizes);
    const Layout* layout = node.layout < 0 ? nullptr : &model_.layouts[node.layout];
    const std::optional<size_t> literal = hasLiteral(node) ? nextLiteral(node) : std::nullopt;
    if (literal && node.op == Op::kCheck) {
      node.text = standInFor(*literal);
      result_.messages_.push_back(*literal);
    }
    const Values made =
        literal && node.op != Op::kCheck ? Values{lift(node, *literal)} : b_.add(node, layout);
    if (b_.status().ok() && !types.empty())
      std::ranges::transform(made, copies, [&](Value value) { return respelled(value); });
  }

  /// The values, in all examples, of the size that is `ahead` of the next one.
  Integers nextValues(size_t ahead = 0) const {
    Integers values;
    for (const Parameters& example : examples_)
      values.push_back(example.sizes[result_.sizes_.size() + ahead]);
    return values;
  }

  Integers valuesOf(const Expr& expr) const {
    Integers values;
    for (const Parameters& example : examples_)
      values.push_back(evaluate(expr, result_.symbols_, example.sizes));
    return values;
  }

  std::optional<Expr> spellingOf(const Integers& values) const {
    if (std::ranges::count(values, values[0]) == std::ssize(values)) return values[0];
    const auto found = spellings_.find(values);
    return found != spellings_.end() ? std::optional(found->second) : std::nullopt;
  }

  /// Takes the next size, which is `proposal` unless it has a spelling already.
  Expr take(FunctionRef<Expr()> proposal) {
    const Integers values = nextValues();
    std::optional<Expr> size = spellingOf(values);
    if (!size) size = spellings_[values] = proposal();
    return result_.sizes_.emplace_back(*size);
  }

  void spell(const Node& node, Sizes& sizes) {
    // What a reshape's extents that are spelled already leave to the others.
    Expr known = 1;
    for (size_t i = 0; i < sizes.size(); ++i) known *= spellingOf(nextValues(i)).value_or(1);
    for (Expr& size : sizes) {
      size = take([&] {
        const std::optional<Expr> derived = derive(node, known);
        return derived ? *derived : newSymbol(node.op == Op::kArgument);
      });
    }
  }

  /// A symbol would do for any size, but an expression lets the compiler simplify indices.
  std::optional<Expr> derive(const Node& node, const Expr& known) const {
    if (node.operands.empty()) return std::nullopt;
    const std::span<const Expr> from = b_.function().types[node.operands[0]].shape;
    const Integers wanted = nextValues();
    Sizes candidates;
    for (size_t first = 0; first < from.size(); ++first) {
      for (size_t count = 2; first + count <= from.size(); ++count)
        candidates.push_back(product(from.subspan(first, count)));
    }
    if (const Expr rest = floorDiv(product(from), known); rest * known == product(from))
      candidates.push_back(rest);
    if (node.op != Op::kReshape) {
      candidates.clear();
      for (const Expr& extent : from)
        candidates.push_back(extent + wanted[0] - valuesOf(extent)[0]);
    }
    const auto found =
        std::ranges::find(candidates, wanted, [&](const Expr& e) { return valuesOf(e); });
    return found != candidates.end() ? std::optional(*found) : std::nullopt;
  }

  Expr newSymbol(bool isBound) {
    const Expr symbol = Expr::symbol(static_cast<int>(result_.symbols_.size()));
    result_.symbols_.push_back(result_.sizes_.size());
    if (!isBound) addArgument({ElementType::kUInt8, {0, symbol}}, std::nullopt);
    return symbol;
  }

  Value addArgument(const SymbolicType& type, std::optional<size_t> literal) {
    const Layout layout = Layout::replicated(mesh_, type.shape.size());
    result_.arguments_.push_back({type, literal});
    const Values made = b_.add({.op = Op::kArgument,
                                .sizes = {type.shape},
                                .lists = {{static_cast<int64_t>(type.element)}}},
                               &layout);
    return made.empty() ? Value(b_, -1) : made[0];
  }

  /// Takes the extents of `value`, which its rule may have spelled in a way of its own.
  Value respelled(Value value) {
    const Sizes inferred = b_.function().types[value.id()].shape;
    Sizes shape;
    for (const Expr& extent : inferred) shape.push_back(take([&] { return extent; }));
    if (shape == inferred) return value;
    const Values made = b_.add({.op = Op::kReshape, .operands = {value.id()}, .sizes = {shape}});
    return made.empty() ? Value(b_, -1) : made[0];
  }

  /// Takes the next literal. If it differs among the examples, gives its first position.
  std::optional<size_t> nextLiteral(const Node& node) {
    const size_t position = result_.literals_.size();
    std::vector<std::string_view> texts;
    for (const Parameters& example : examples_) texts.emplace_back(example.literals[position]);
    const auto isStatic = [](const Sizes& shape) {
      return std::ranges::all_of(shape, &Expr::isConstant);
    };
    if (std::ranges::count(texts, node.text) == std::ssize(texts) &&
        std::ranges::all_of(node.sizes, isStatic)) {
      result_.literals_.emplace_back(node.text);
      return std::nullopt;
    }
    const size_t first = firstPositions_.try_emplace(std::move(texts), position).first->second;
    result_.literals_.emplace_back(first);
    return first;
  }

  /// An argument in place of a number or a constant. Equal ones share it.
  Value lift(const Node& node, size_t literal) {
    const auto element = static_cast<ElementType>(node.lists[0][0]);
    const SymbolicType type = node.op == Op::kNumber ? SymbolicType{ElementType::kFloat64, {}}
                                                     : SymbolicType{element, node.sizes[0]};
    const auto [entry, isNew] = lifted_.try_emplace({literal, toString(type)});
    if (isNew) entry->second = addArgument(type, literal);
    return entry->second.to(element);
  }

  const Function& model_;
  std::span<const Parameters> examples_;
  const Mesh& mesh_;
  Builder b_;
  Values values_;  ///< For each of the model's.
  std::map<Integers, Expr> spellings_;
  std::map<std::vector<std::string_view>, size_t> firstPositions_;
  std::map<std::pair<size_t, std::string>, Value> lifted_;
  Generalization result_;
};

Instantiation Instantiation::of(const Function& function) {
  Parameters parameters;
  Function form = function;
  std::string kinds;
  for (Node& node : form.nodes) {
    for (Sizes& sizes : node.sizes) {
      for (Expr& size : sizes) parameters.sizes.push_back(std::exchange(size, 0).constant());
    }
    for (const SymbolicType& type : typesOf(function, node)) {
      for (const Expr& extent : type.shape) {
        parameters.sizes.push_back(extent.constant());
        kinds += static_cast<char>(std::min<int64_t>(extent.constant(), 2));
      }
    }
    if (hasLiteral(node)) parameters.literals.push_back(std::exchange(node.text, {}));
  }
  return {Hasher().addField(encode(form)).addField(kinds).digest(), std::move(parameters)};
}

Result<Generalization> Generalization::of(const Function& model,
                                          std::span<const Parameters> examples, const Mesh& mesh) {
  return Generalizer(model, examples, mesh).run();
}

std::optional<Generalization::Binding> Generalization::bind(const Parameters& parameters) const {
  const auto& [sizes, literals] = parameters;
  const auto valueOf = [&](const Expr& size) { return evaluate(size, symbols_, parameters.sizes); };
  const auto textOf = [&](const Literal& literal) -> const std::string& {
    const auto* position = std::get_if<size_t>(&literal);
    return position != nullptr ? parameters.literals[*position] : std::get<std::string>(literal);
  };
  if (std::ranges::any_of(symbols_, [&](size_t at) { return parameters.sizes[at] < 0; }) ||
      !std::ranges::equal(sizes_, sizes, {}, valueOf) ||
      !std::ranges::equal(literals_, literals, {}, textOf)) {
    return std::nullopt;
  }
  Binding binding;
  for (const auto& [type, literal] : arguments_) {
    Shape shape;
    for (const Expr& extent : type.shape) shape.push_back(valueOf(extent));
    binding.arguments.push_back({{type.element, shape}, literal ? literals[*literal] : ""});
  }
  for (const size_t at : messages_) binding.messages.emplace_back(standInFor(at), literals[at]);
  return binding;
}

Status Generalization::Binding::reworded(const Status& failure) const {
  for (const auto& [standIn, message] : messages) {
    if (const size_t at = failure.message().find(standIn); at != std::string_view::npos)
      return {failure.code(), std::string(failure.message()).replace(at, standIn.size(), message)};
  }
  return failure;
}

}  // namespace heddle::flat
