// The way of every operation: promotion, the choice of a mesh, and then the cache or the trace.
#include "api/tensor/internal/operation.h"

#include <algorithm>
#include <cstring>

#include "api/tensor/internal/trace.h"
#include "api/tensor/operations.h"
#include "core/flat/complex.h"

namespace heddle::tensor {
namespace internal {
namespace {

enum class Kind : uint8_t { kBool, kInteger, kFloat, kComplex };

Kind kindOf(ElementType type) {
  return type == ElementType::kBool ? Kind::kBool
         : flat::isFloat(type)      ? Kind::kFloat
         : flat::isComplex(type)    ? Kind::kComplex
                                    : Kind::kInteger;
}

/// The type that a tensor has by itself.
ElementType ownType(const Spec& spec) {
  if (spec.isNumber && flat::isComplex(spec.type.element))
    return flat::complexTypeOf(kDefaultFloat);
  return spec.isNumber && spec.type.element == ElementType::kFloat64 ? kDefaultFloat
                                                                     : spec.type.element;
}

bool isExempt(uint32_t exempt, size_t operand) {
  return operand < 32 && ((exempt >> operand) & 1) != 0;
}

Result<ElementType> commonType(const Tensors& operands, uint32_t exempt) {
  std::optional<ElementType> ofTensors;
  std::optional<ElementType> ofNumbers;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (isExempt(exempt, i)) continue;
    const Spec& spec = specOf(operands[i]);
    const ElementType type = ownType(spec);
    if (!spec.isNumber) {
      HEDDLE_ASSIGN(ofTensors, promoteTypes(ofTensors.value_or(type), type));
    } else if (!ofNumbers || kindOf(type) > kindOf(*ofNumbers)) {
      ofNumbers = type;
    }
  }
  if (ofTensors && (!ofNumbers || kindOf(*ofNumbers) <= kindOf(*ofTensors))) return *ofTensors;
  if (ofTensors && flat::isComplex(*ofNumbers)) return flat::complexTypeOf(*ofTensors);
  return ofNumbers.value_or(kDefaultFloat);
}

/// The part of the range of int64 that an integer type holds.
std::pair<int64_t, int64_t> rangeOf(ElementType type) {
  const int bits = bitsOf(type);
  if (flat::isUnsigned(type)) return {0, bits == 64 ? INT64_MAX : (int64_t{1} << bits) - 1};
  return {INT64_MIN >> (64 - bits), INT64_MAX >> (64 - bits)};
}

/// The types that a composition sees its operands in.
class Promotion {
 public:
  static Result<Promotion> of(const Operation& operation) {
    Promotion promotion(operation);
    if (operation.types == Types::kAsGiven) return promotion;
    HEDDLE_ASSIGN(const ElementType type, commonType(operation.operands, operation.exempt));
    promotion.common_ =
        operation.types == Types::kFloating && !flat::isInexact(type) ? kDefaultFloat : type;
    for (size_t i = 0; i < operation.operands.size(); ++i) {
      HEDDLE_TRY(checkFits(operation.operands[i], promotion.typeOf(i)));
    }
    const auto holdsIntegers = [](const Tensor& x) {
      return !isNumber(x) && flat::isInteger(x.type());
    };
    if (operation.types == Types::kExact && flat::isFloat(type) &&
        std::ranges::any_of(operation.operands, holdsIntegers)) {
      promotion.rounded_ = std::exchange(promotion.common_, ElementType::kFloat64);
    }
    return promotion;
  }

  ElementType typeOf(size_t operand) const {
    const Spec& spec = specOf(operation_->operands[operand]);
    if (isExempt(operation_->exempt, operand)) return spec.type.element;
    return common_ ? *common_ : ownType(spec);
  }

  flat::Value finished(flat::Value result) const {
    return rounded_ && flat::isFloat(result.element()) ? result.to(*rounded_) : result;
  }

 private:
  explicit Promotion(const Operation& operation) : operation_(&operation) {}

  const Operation* operation_;
  std::optional<ElementType> common_;
  std::optional<ElementType> rounded_;
};

/// Adds the conversions, the composition and the layout of its results to `b`.
Result<flat::Values> compose(flat::Builder& b, const Operation& operation,
                             const Promotion& promotion, flat::Values operands,
                             Compositions composition, std::string_view label) {
  b.label(label);
  for (size_t i = 0; i < operands.size(); ++i) operands[i] = operands[i].to(promotion.typeOf(i));
  HEDDLE_TRY(b.takeStatus());
  Result<flat::Values> results = composition(b, operands);
  HEDDLE_TRY(b.takeStatus());
  if (!results.ok()) return results.status().within(operation.name);
  for (flat::Value& result : *results) {
    result = promotion.finished(result);
    if (operation.layout) result = b.reshard(result, coreOf(*operation.layout));
  }
  HEDDLE_TRY(b.takeStatus());
  return results;
}

Result<Tensors> stage(Trace& trace, const Operation& operation, const Promotion& promotion,
                      const std::optional<Mesh>& mesh, Compositions composition) {
  HEDDLE_ASSIGN(const flat::Values operands, trace.valuesOf(operation.operands));
  const flat::Builder::Mark before = trace.builder().mark();
  const Result<flat::Values> values =
      compose(trace.builder(), operation, promotion, operands, composition,
              mesh ? engineOf(*mesh).labelFor(operation.name) : std::string(operation.name));
  if (!values.ok()) {
    trace.builder().rewind(before);
    return values.status();
  }
  if (mesh) trace.noteMesh(*mesh);
  Tensors results;
  for (const flat::Value value : *values) {
    results.push_back(trace.symbolic(value, mesh, operation.layout));
    HEDDLE_TRY(results.back().status());
  }
  return results;
}

Result<CallablePointer> compile(const Operation& operation, const Promotion& promotion,
                                const Mesh& mesh, Compositions composition) {
  flat::Builder b;
  flat::Values operands;
  for (const Tensor& x : operation.operands) {
    operands.push_back(b.argument(specOf(x).type,
                                  coreOf(x.layout().value_or(Layout::replicated(mesh, x.rank())))));
  }
  HEDDLE_ASSIGN(const flat::Values results,
                compose(b, operation, promotion, std::move(operands), composition, operation.name));
  for (const flat::Value result : results) {
    b.result(result, operation.layout ? std::optional(coreOf(*operation.layout)) : std::nullopt);
  }
  HEDDLE_ASSIGN(flat::Function function, b.finish());
  Result<std::shared_ptr<Executable>> executable =
      Executable::compile(std::string(operation.name), std::move(function), mesh);
  if (!executable.ok()) return executable.status().within(operation.name);
  return *std::move(executable);
}

std::string keyOf(const Operation& operation, const Mesh& mesh) {
  std::string key;
  key.reserve(256);
  key.append("o").append(operation.name).push_back('\0');
  addToKey(key, stateOf(mesh).number);
  addToKey(key, std::ssize(operation.attributes));
  for (const int64_t attribute : operation.attributes) addToKey(key, attribute);
  addToKey(key, std::ssize(operation.text));
  key += operation.text;
  addToKey(key, std::ssize(operation.operands));
  for (const Tensor& x : operation.operands) key += specOf(x).key;
  if (operation.layout) key += Access::state(*operation.layout)->key;
  return key;
}

Result<Tensors> runEagerly(const Operation& operation, const Promotion& promotion, const Mesh& mesh,
                           Compositions composition) {
  for (const Tensor& x : operation.operands) {
    if (!x.isSymbolic()) continue;
    return invalidArgument("{}: a symbolic tensor is used outside the trace that made it",
                           operation.name);
  }
  Engine& engine = engineOf(mesh);
  std::string key = keyOf(operation, mesh);
  CallablePointer callable = engine.find(key);
  if (!callable) {
    HEDDLE_ASSIGN(callable, compile(operation, promotion, mesh, composition));
    engine.insert(key, callable);
  }
  HEDDLE_ASSIGN(Tensors results,
                engine.deferrals().call(std::move(key),
                                        std::static_pointer_cast<Executable>(std::move(callable)),
                                        operation.operands));
  for (const Tensor& result : results) shownToPolicy(result);
  return results;
}

/// The same operation, with its small operands brought to `mesh`.
Result<Operation> gatheredOn(Operation operation, const Mesh& mesh) {
  for (Tensor& x : operation.operands) {
    if (!x.mesh() || *x.mesh() == mesh) continue;
    if (!specOf(x).isPortable()) {
      return invalidArgument(
          "{}: an operand of {} is on the mesh {}, and not on {}: copy it there, or make it with a "
          "layout or a default mesh",
          operation.name, formatShape(x.shape()), x.mesh()->str(), mesh.str());
    }
    x = relayout(x, Layout::replicated(mesh, x.rank()));
  }
  return operation;
}

}  // namespace

std::optional<Mesh> commonMesh(const Tensors& operands) {
  const std::optional<Mesh>* best = nullptr;
  const std::optional<Mesh>* large = nullptr;
  for (const Tensor& x : operands) {
    const TensorState& state = stateOf(x);
    if (!state.mesh) continue;
    if (!state.spec->isPortable()) return state.mesh;
    if (!state.spec->isSmall()) large = &state.mesh;
    // The device that a process falls back on yields to any mesh that was asked for.
    if (best == nullptr || stateOf(**best).isPrivate) best = &state.mesh;
  }
  if (large != nullptr) return *large;
  return best != nullptr ? *best : std::nullopt;
}

Result<Tensors> applySeveral(const Operation& operation, Compositions composition) {
  for (const Tensor& x : operation.operands) HEDDLE_TRY(x.status());
  std::optional<Mesh> mesh =
      operation.layout ? operation.layout->mesh() : commonMesh(operation.operands);
  for (const Tensor& x : operation.operands) {
    if (const std::optional<Mesh>& own = stateOf(x).mesh; !own || own == mesh) continue;
    HEDDLE_ASSIGN(const Operation gathered, gatheredOn(operation, *mesh));
    return applySeveral(gathered, composition);
  }
  const Result<Promotion> promotion = Promotion::of(operation);
  if (!promotion.ok()) return promotion.status().within(operation.name);

  if (Trace* trace = Trace::staging()) {
    return stage(*trace, operation, *promotion, mesh ? mesh : Defaults::mesh(), composition);
  }
  if (!mesh) {
    const Result<Mesh> fallback = defaultMesh();
    if (!fallback.ok()) return fallback.status().within(operation.name);
    mesh = *fallback;
  }
  return runEagerly(operation, *promotion, *mesh, composition);
}

Tensor apply(const Operation& operation, Composition composition) {
  HEDDLE_ASSIGN(Tensors results,
                applySeveral(operation,
                             [&](flat::Builder& b, const flat::Values& in) -> Result<flat::Values> {
                               HEDDLE_ASSIGN(const flat::Value result, composition(b, in));
                               return flat::Values{result};
                             }));
  return std::move(results[0]);
}

Tensor create(Operation operation, const Shape& shape, Composition composition) {
  operation.attributes.insert(operation.attributes.end(), shape.begin(), shape.end());
  operation.attributes.push_back(std::ssize(shape));
  if (!operation.layout && !commonMesh(operation.operands)) {
    operation.layout = preferredLayout(shape);
  }
  return internal::apply(operation, composition);
}

Tensor refuse(std::string_view name, const Tensors& operands, const Status& status) {
  for (const Tensor& x : operands) HEDDLE_TRY(x.status());
  return status.within(name);
}

Result<int64_t> checkedAxis(int64_t axis, int64_t rank) {
  if (axis >= -rank && axis < rank) return axis < 0 ? axis + rank : axis;
  return invalidArgument("axis {} is out of range for rank {}", axis, rank);
}

Result<std::vector<int64_t>> checkedAxes(const std::vector<int64_t>& axes, int64_t rank) {
  std::vector<int64_t> result;
  for (const int64_t given : axes) {
    HEDDLE_ASSIGN(const int64_t axis, checkedAxis(given, rank));
    if (std::ranges::count(result, axis) != 0) return invalidArgument("axis {} repeats", axis);
    result.push_back(axis);
  }
  return result;
}

flat::Value widened(flat::Value x) {
  return flat::isFloat(x.element()) && bitsOf(x.element()) < 32 ? x.to(ElementType::kFloat32) : x;
}

flat::Value moved(flat::Value x, int64_t from, int64_t to) {
  if (from == to || std::max(from, to) >= x.rank()) return x;
  std::vector<int64_t> order;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axis != from) order.push_back(axis);
  }
  order.insert(order.begin() + to, from);
  return x.builder().transpose(x, std::move(order));
}

bool isNumber(const Tensor& x) { return specOf(x).isNumber; }

std::optional<double> literalOf(const Tensor& x) {
  const TensorState& state = stateOf(x);
  if (!state.elements || !state.spec->type.shape.empty() || flat::isComplex(x.type()))
    return std::nullopt;
  return readDouble(x.type(), bytesOf(*state.elements).data());
}

Result<std::vector<int64_t>> knownIntegers(const Tensor& x) {
  HEDDLE_ASSIGN(const Array array, toHost(x));
  if (flat::isInexact(x.type())) return invalidArgument("{} is no integer type", nameOf(x.type()));
  if (x.type() == ElementType::kInt64) return array.toVector<int64_t>();
  HEDDLE_ASSIGN(const std::vector<double> numbers, array.toDoubles());
  std::vector<int64_t> integers;
  for (const double number : numbers) {
    integers.push_back(number < 0x1p63 ? static_cast<int64_t>(number) : INT64_MAX);
  }
  return integers;
}

Status checkFits(const Tensor& x, ElementType type) {
  const TensorState& state = stateOf(x);
  if (!state.spec->isNumber || x.type() == type || kindOf(x.type()) != Kind::kInteger ||
      kindOf(type) != Kind::kInteger) {
    return {};
  }
  if (x.type() == ElementType::kUInt64) {
    return invalidArgument("a number of 2^63 or more does not fit {}", nameOf(type));
  }
  const auto [low, high] = rangeOf(type);
  if (state.elements) {
    int64_t number = 0;
    std::memcpy(&number, state.elements->data(), sizeof(number));
    if (number >= low && number <= high) return {};
    return invalidArgument("the number {} does not fit {}", number, nameOf(type));
  }
  // A function's argument is checked at each call.
  if (Trace* trace = Trace::staging()) {
    HEDDLE_ASSIGN(const flat::Value number, trace->valueOf(x));
    flat::Builder& b = trace->builder();
    b.label({});
    b.check((number >= b.integer(x.type(), low)) & (number <= b.integer(x.type(), high)),
            fmt::format("a number does not fit {}", nameOf(type)));
  }
  return {};
}

}  // namespace internal

Result<ElementType> promoteTypes(ElementType a, ElementType b) {
  if (a == b) return a;
  if (flat::isComplex(a) || flat::isComplex(b))
    return std::max(flat::complexTypeOf(a), flat::complexTypeOf(b));
  const internal::Kind kind = internal::kindOf(a);
  if (kind != internal::kindOf(b)) return kind > internal::kindOf(b) ? a : b;
  if (kind == internal::Kind::kFloat && bitsOf(a) == bitsOf(b)) return ElementType::kFloat32;
  if (flat::isUnsigned(a) == flat::isUnsigned(b)) return bitsOf(a) > bitsOf(b) ? a : b;
  const auto [withSign, without] = flat::isSigned(a) ? std::pair(a, b) : std::pair(b, a);
  switch (std::max(bitsOf(withSign), 2 * bitsOf(without))) {
    case 16:
      return ElementType::kInt16;
    case 32:
      return ElementType::kInt32;
    case 64:
      return ElementType::kInt64;
    default:
      return invalidArgument("no type holds both {} and {}: convert one", nameOf(a), nameOf(b));
  }
}

Result<ElementType> resultType(const Tensors& operands) {
  for (const Tensor& x : operands) HEDDLE_TRY(x.status());
  return internal::commonType(operands, 0);
}

}  // namespace heddle::tensor
