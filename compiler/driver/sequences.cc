// This is vmap, but for the states. Stacking those would tie each sequence to a place in one large
// cache, so each keeps its own, and what writes or attends to it is repeated for each sequence.

#include "compiler/driver/sequences.h"

#include "compiler/batching/primitives.h"
#include "core/request/batch_names.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

namespace heddle {

using namespace mlir;
using namespace graph;

namespace {

constexpr StringLiteral kEntry = "heddle.entry";

using Values = SmallVector<Value>;

/// Builds the operations of a block for several sequences. A value that they share has one copy.
/// Any other is stacked, or apart, or both, and gets the form that it lacks when that is needed.
class SequenceBatcher {
 public:
  SequenceBatcher(graph::Builder& b, int64_t count) : b_(b), count_(count) {}

  void setStacked(Value old, Value value) { stacked_[old] = value; }
  void setApart(Value old, Values values, bool isState) {
    apart_[old] = std::move(values);
    if (isState) states_.insert(old);
  }

  Status build(Operation* op) {
    b_.setLoc(op->getLoc());
    if (llvm::all_of(readBy(op), [&](Value old) { return isShared(old); })) {
      b_.clone(*op, shared_);
    } else if (!gainsFromStacking(op)) {
      repeat(op);
    } else {
      const auto operands = llvm::map_to_vector(op->getOperands(), [&](Value old) {
        return isShared(old) ? batching::Operand{shared_.lookup(old), false}
                             : batching::Operand{stacked(old), true};
      });
      HEDDLE_ASSIGN(const Value result,
                    batching::batchPrimitive(b_, cast<Primitive>(op), operands, count_));
      setStacked(op->getResult(0), result);
    }
    if (!isa<Reduction, AttentionOp>(op) &&
        llvm::any_of(op->getOperands(), [&](Value old) { return states_.contains(old); }))
      states_.insert_range(op->getResults());
    return {};
  }

  Value stacked(Value old) {
    if (isShared(old)) return batching::withBatch(b_, {shared_.lookup(old), false}, count_);
    if (!stacked_.contains(old)) {
      Extents shape = shapeOf(old);
      shape.insert(shape.begin(), 1);
      const auto lift = [&](Value one) { return b_.reshape(one, shape); };
      setStacked(old, b_.concat(llvm::map_to_vector(apart(old), lift), 0));
    }
    return stacked_[old];
  }

  Values apart(Value old) {
    if (isShared(old)) return Values(count_, shared_.lookup(old));
    if (apart_.contains(old)) return apart_[old];
    // Views, and tests of an index, stay where patterns look for them.
    auto map = old.getDefiningOp<MapOp>();
    const bool testsIndex = map && sizeOf(old) == 1 && elementOf(map.getOperand(0)).isInteger();
    if (states_.contains(old) || old.getDefiningOp<View>() || testsIndex) {
      repeat(old.getDefiningOp());
      return apart_[old];
    }
    return apart_[old] = llvm::map_to_vector(llvm::seq(count_), [&](int64_t i) {
             return b_.reshape(b_.sliceAxis(stacked(old), 0, i, 1), shapeOf(old));
           });
  }

 private:
  static SetVector<Value> readBy(Operation* op) {
    SetVector<Value> read(op->operand_begin(), op->operand_end());
    getUsedValuesDefinedAbove(op->getRegions(), read);
    return read;
  }

  bool isShared(Value old) const { return shared_.contains(old); }

  /// Of the operations that sum, it also takes those whose order is the same for any number of
  /// rows.
  bool gainsFromStacking(Operation* op) const {
    if (auto product = dyn_cast<ContractOp>(op)) return isShared(product.getRhs());
    return isa<Primitive>(op) && !isa<AttentionOp, ScatterOp, ConvOp, PoolOp, FftOp>(op);
  }

  void repeat(Operation* op) {
    SmallVector<IRMapping> mappings(count_);
    for (const Value old : readBy(op)) {
      for (auto [mapping, value] : llvm::zip_equal(mappings, apart(old))) mapping.map(old, value);
    }
    for (IRMapping& mapping : mappings) {
      Operation* copy = b_.clone(*op, mapping);
      for (auto [old, value] : llvm::zip_equal(op->getResults(), copy->getResults()))
        apart_[old].push_back(value);
    }
  }

  graph::Builder& b_;
  const int64_t count_;
  IRMapping shared_;
  DenseMap<Value, Value> stacked_;
  DenseMap<Value, Values> apart_;
  /// The states, and what is made of them without a sum. These are too large to stack and slice.
  DenseSet<Value> states_;
};

/// Appends the ports that stand for one of `decode`.
void addPorts(const SignaturePort& port, TensorInfo tensor, bool isApart, int64_t count,
              std::vector<SignaturePort>& ports, std::vector<TensorInfo>& tensors) {
  tensor.shapeSignature.clear();
  if (!isApart) tensor.shape.insert(tensor.shape.begin(), count);
  for (int64_t i = 0; i < (isApart ? count : 1); ++i) {
    ports.push_back(
        {isApart ? portName(port.name, i) : port.name, static_cast<uint32_t>(tensors.size())});
    tensors.push_back(tensor);
  }
}

Status addBatch(func::FuncOp decode, const Signature& single, int64_t count,
                Reflection& reflection) {
  const EntryPoint ports = reflection.entries[single.entry];
  Signature signature = {batchKey(single.key, count),
                         static_cast<uint32_t>(reflection.entries.size())};
  EntryPoint entry = {signature.key, ports.subgraph};
  const auto has = [](const std::vector<SignaturePort>& all, const SignaturePort& port) {
    return std::ranges::count(all, port.name, &SignaturePort::name) != 0;
  };

  graph::Builder b(decode.getLoc(), decode.getContext());
  b.setInsertionPointToEnd(decode->getBlock());
  auto function = func::FuncOp::create(b, fmt::format("{}_x{}", decode.getSymName().str(), count),
                                       b.getFunctionType({}, {}));
  function->setAttr(kEntry, b.getI32IntegerAttr(signature.entry));
  Block* body = function.addEntryBlock();
  b.setInsertionPointToEnd(body);
  SequenceBatcher batcher(b, count);

  for (const SignaturePort& port : single.inputs) {
    const Value old = decode.getArgument(port.position);
    const bool isState = has(single.outputs, port);
    const bool isApart = isState || sizeOf(old) == 1;
    addPorts(port, ports.inputs[port.position], isApart, count, signature.inputs, entry.inputs);
    const auto add = [&](Type type) -> Value { return body->addArgument(type, old.getLoc()); };
    if (isApart) {
      const SmallVector<Type> types(count, old.getType());
      batcher.setApart(old, llvm::map_to_vector(types, add), isState);
    } else {
      batcher.setStacked(old, add(batching::batchedType(old.getType(), count)));
    }
  }
  for (Operation& op : decode.front().without_terminator()) HEDDLE_TRY(batcher.build(&op));
  Values results;
  for (const SignaturePort& port : single.outputs) {
    const Value old = decode.front().getTerminator()->getOperand(port.position);
    const bool isState = has(single.inputs, port);
    addPorts(port, ports.outputs[port.position], isState, count, signature.outputs, entry.outputs);
    results.append(isState ? batcher.apart(old) : Values{batcher.stacked(old)});
  }
  func::ReturnOp::create(b, results);
  function.setType(b.getFunctionType(body->getArgumentTypes(), ValueRange(results).getTypes()));
  reflection.entries.push_back(std::move(entry));
  reflection.signatures.push_back(std::move(signature));
  return {};
}

bool canBatch(func::FuncOp function, const Signature& signature) {
  const auto isStatic = [](Type type) { return cast<ShapedType>(type).hasStaticShape(); };
  const WalkResult walk = function.walk([&](Operation* op) {
    const bool bindsSymbols = isa<DefineDimOp, RebindOp>(op) ||
                              (isa<CallOp>(op) && !llvm::all_of(op->getResultTypes(), isStatic));
    return bindsSymbols || isa<WriteOp>(op) ? WalkResult::interrupt() : WalkResult::advance();
  });
  DenseSet<uint32_t> named;
  for (const SignaturePort& port : signature.inputs) named.insert(port.position);
  return !walk.wasInterrupted() && llvm::all_of(function.getArgumentTypes(), isStatic) &&
         named.size() == function.getNumArguments();
}

}  // namespace

Status addBatches(ModuleOp program, std::string_view decode, ArrayRef<int64_t> batches,
                  Reflection& reflection) {
  // So that `single` stays where it is.
  reflection.signatures.reserve(reflection.signatures.size() + batches.size());
  const auto found = std::ranges::find(reflection.signatures, decode, &Signature::key);
  if (found == reflection.signatures.end()) return invalidArgument("no signature '{}'", decode);
  const Signature& single = *found;
  for (func::FuncOp function : program.getOps<func::FuncOp>()) {
    const auto entry = function->getAttrOfType<IntegerAttr>(kEntry);
    if (!entry || entry.getInt() != single.entry || !canBatch(function, single)) continue;
    for (const int64_t count : batches) HEDDLE_TRY(addBatch(function, single, count, reflection));
    break;
  }
  return {};
}

}  // namespace heddle
