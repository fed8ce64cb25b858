#include "compiler/gpu/lower/emitter.h"

#include "compiler/dialects/tile/async.h"
#include "compiler/gpu/layout/passes.h"
#include "compiler/gpu/lower/source_lines.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace heddle::gpu {

using namespace mlir;

namespace {

int64_t numberOf(Operation* op, StringRef name, int64_t otherwise = 0) {
  auto number = op->getAttrOfType<IntegerAttr>(name);
  return number ? number.getInt() : otherwise;
}

char constraintOf(Type type) {
  if (type.isFloat()) return type.isF64() ? 'd' : 'f';
  const unsigned bits = type.getIntOrFloatBitWidth();
  return bits == 1 ? 'b' : bits == 16 ? 'h' : bits == 32 ? 'r' : 'l';
}

/// The word that `elements` were unpacked from, if they are all of one.
Value wordOf(ArrayRef<Value> elements) {
  Value vector;
  for (const auto [position, element] : llvm::enumerate(elements)) {
    auto extract = element.getDefiningOp<LLVM::ExtractElementOp>();
    if (!extract || (vector && vector != extract.getVector()) ||
        numberOf(extract.getPosition().getDefiningOp(), "value") != static_cast<int64_t>(position))
      return {};
    vector = extract.getVector();
  }
  return cast<VectorType>(vector.getType()).getNumElements() == std::ssize(elements)
             ? vector.getDefiningOp()->getOperand(0)
             : Value();
}

}  // namespace

const Rules::Rule* Rules::find(Operation* op) const {
  const auto found = rules_.find(op->getName().getTypeID());
  if (found != rules_.end()) return &found->second;
  return op->hasTrait<OpTrait::Elementwise>() ? &elementwise_ : nullptr;
}

Emitter::Emitter(func::FuncOp kernel, func::FuncOp function, const GpuTarget& target,
                 const Rules& rules, LaunchRecord& launch)
    : ImplicitLocOpBuilder(UnknownLoc::get(kernel.getContext()), kernel.getContext()),
      kernel_(kernel),
      function_(function),
      target_(target),
      rules_(rules),
      launch_(launch),
      facts_(kernel) {}

LogicalResult Emitter::run() {
  const int warps = tile::warpsOf(&kernel_.getBody());
  launch_.name = kernel_.getName();
  launch_.threads = warps * kWarpLanes;
  launch_.sharedBytes = numberOf(kernel_, tile::kSharedBytes);
  launch_.clusterBlocks = numberOf(kernel_, tile::kCluster, 1);
  launch_.persistent = kernel_->hasAttr(tile::kPersistent);
  launch_.overlaps = target_.hasTma() && target_.tuning.overlap;

  Block* body = function_.addEntryBlock();
  setInsertionPointToStart(body);
  entry_ = mark();
  for (const BlockArgument argument : kernel_.getArguments()) {
    ++(isa<tile::PointerType>(argument.getType()) ? launch_.bindings : launch_.sizes);
    define(argument, body->addArgument(getI64Type(), getLoc()));
  }
  inGroup({0, warps, 0}, [&] {
    allocateTensorMemory();
    emitKernel();
    freeTensorMemory();
  });
  func::ReturnOp::create(*this);
  for (Operation* placeholder : marks_) placeholder->erase();

  function_.setType(getFunctionType(body->getArgumentTypes(), {}));
  for (const BlockArgument argument : body->getArguments().take_back(launch_.tensorMaps.size())) {
    function_.setArgAttr(argument.getArgNumber(), LLVM::LLVMDialect::getByValAttrName(),
                         TypeAttr::get(LLVM::LLVMArrayType::get(getI8Type(), kTensorMapBytes)));
    function_.setArgAttr(argument.getArgNumber(), LLVM::LLVMDialect::getAlignAttrName(),
                         getI64IntegerAttr(kTensorMapAlignment));
  }
  return mlir::failure(failed_);
}

void Emitter::emitKernel() {
  // A block sets itself up while the kernel before it finishes. Only then does it let the next one
  // start, so that no more than two are ever under way.
  bool mustWait = launch_.overlaps;
  for (Operation& op : kernel_.front()) {
    const bool isEnd = op.hasTrait<OpTrait::IsTerminator>();
    const bool isSetUp =
        !isEnd && (isMemoryEffectFree(&op) || isa<tile::AllocOp, tile::MbarriersOp>(op));
    if (!isSetUp && std::exchange(mustWait, false))
      ptx("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;", {}, {});
    if (!isEnd && !failed_) emitOp(&op);
  }
}

void Emitter::allocateTensorMemory() {
  const int64_t columns = numberOf(kernel_, tile::kTensorColumns);
  if (columns == 0) return;
  launch_.maxResidentBlocks = kMaxTensorColumns / columns;
  const Value report = addressOf(kernel_);
  when(warpId() == 0, [&] {
    ptx(fmt::format("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [$0], {};", columns),
        {}, report);
    ptx("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;", {}, {});
  });
  ptx("tcgen05.fence::before_thread_sync;", {}, {});
  barrier();
  ptx("tcgen05.fence::after_thread_sync;", {}, {});
  tensorMemory_ = ptx("ld.shared.b32 $0, [$1];", getI32Type(), report).front();
}

void Emitter::freeTensorMemory() {
  if (!tensorMemory_) return;
  ptx("tcgen05.fence::before_thread_sync;", {}, {});
  barrier();
  when(warpId() == 0, [&] {
    ptx("tcgen05.fence::after_thread_sync;", {}, {});
    ptx(fmt::format("tcgen05.dealloc.cta_group::1.sync.aligned.b32 $0, {};",
                    numberOf(kernel_, tile::kTensorColumns)),
        {}, tensorMemory_);
  });
}

InFlightDiagnostic Emitter::fail() {
  failed_ = true;
  return current_->emitOpError();
}

void Emitter::emitBlock(Block& block) {
  for (Operation& op : block.without_terminator()) {
    if (!failed_) emitOp(&op);
  }
}

void Emitter::emitOp(Operation* op) {
  Operation* outer = std::exchange(current_, op);
  if (const Rules::Rule* rule = rules_.find(op)) {
    (*rule)(*this, op);
  } else {
    fail() << "has no code for " << target_.name();
  }
  current_ = outer;
}

Operation* Emitter::mark() {
  return marks_.emplace_back(LLVM::UndefOp::create(*this, getI1Type()));
}

Value Emitter::at(Operation* position, function_ref<Value()> build) {
  const InsertionGuard guard(*this);
  setInsertionPoint(position);
  return build();
}

RegisterLayout Emitter::layoutOf(Value tile) const {
  return RegisterLayout::of(tile.getType(), group_.warps);
}

void Emitter::define(Value value, ValueRange registers) {
  definitions_[value] = &storage_.emplace_back(Definition{registers});
}

void Emitter::defineLazily(Value tile, std::function<Value(uint32_t)> compute) {
  definitions_[tile] = &storage_.emplace_back(
      Definition{Values(layoutOf(tile).registerCount()), std::move(compute), mark()});
}

Scalar Emitter::element(Value tile, uint32_t reg) {
  Definition* definition = definitions_.lookup(tile);
  // After an error, rules that are under way finish with any value.
  if (definition == nullptr) {
    const Type element = tile::elementOf(tile.getType());
    return constant(getZeroAttr(isa<tile::PointerType>(tile.getType()) ? getI64Type() : element));
  }
  Value& value = definition->registers[reg];
  if (!value) value = at(definition->position, [&] { return definition->compute(reg); });
  return wrap(value);
}

Values Emitter::elements(Value tile) {
  Values all(layoutOf(tile).registerCount());
  for (const auto [reg, value] : llvm::enumerate(all)) value = element(tile, reg);
  return all;
}

void Emitter::inGroup(const WarpGroup& group, function_ref<void()> body) {
  const WarpGroup outer = std::exchange(group_, group);
  const GroupValues outerValues = std::exchange(groupValues_, {mark()});
  body();
  group_ = outer;
  groupValues_ = outerValues;
}

Scalar Emitter::threadId() {
  if (!groupValues_.threadId) {
    groupValues_.threadId = at(groupValues_.start, [&] {
      return wrap(intrinsic("read.ptx.sreg.tid.x", getI32Type())) - group_.firstWarp * kWarpLanes;
    });
  }
  return wrap(groupValues_.threadId);
}

Scalar Emitter::warpId() {
  if (!groupValues_.warpId) {
    groupValues_.warpId = at(groupValues_.start, [&] {
      return intrinsic("shfl.sync.idx.i32", getI32Type(),
                       {i32(-1), threadId() >> kLaneBits, i32(0), i32(kWarpLanes - 1)});
    });
  }
  return wrap(groupValues_.warpId);
}

Scalar Emitter::electedLane() {
  if (!target_.hasTma()) return laneId() == 0;
  return wrap(ptx("elect.sync _|$0, -1;", getI1Type(), {}).front());
}

void Emitter::barrier() {
  ptx(group_.barrier == 0
          ? "bar.sync 0;"
          : fmt::format("bar.sync {}, {};", group_.barrier, group_.warps * kWarpLanes),
      {}, {});
}

Scalar Emitter::ofThread(const LinearMap& map) {
  return map.mask() == 0 ? i32(0) : applyMap(map, threadId());
}

Value Emitter::ownsElements(const RegisterLayout& layout) {
  const uint32_t copies = layout.threads.ignoredBits();
  return copies == 0 ? Value() : (threadId() & copies) == 0;
}

Scalar Emitter::addressOf(Operation* op) {
  auto alloc = dyn_cast<tile::AllocOp>(op);
  if (alloc && alloc.getType().getInTensorMemory())
    return wrap(tensorMemory_) + numberOf(op, tile::kOffset);
  if (!sharedMemory_) {
    sharedMemory_ = at(entry_, [&] {
      return purePtx(fmt::format("mov.u32 $0, {};", kSharedSymbol.data()), getI32Type(), {});
    });
  }
  return wrap(sharedMemory_) + numberOf(op, tile::kOffset);
}

Scalar Emitter::addTensorMap(TensorMapRecord record) {
  launch_.tensorMaps.push_back(std::move(record));
  const Value map =
      function_.front().addArgument(LLVM::LLVMPointerType::get(getContext()), getLoc());
  return wrap(LLVM::PtrToIntOp::create(*this, getI64Type(), map));
}

Scalar Emitter::addGlobalScratch(uint32_t bytes) {
  if (!globalScratch_) {
    const Value all =
        function_.front().insertArgument(launch_.bindings + launch_.sizes, getI64Type(), getLoc());
    globalScratch_ = at(entry_, [&] {
      scratchStride_ = arith::ConstantOp::create(*this, getI64IntegerAttr(1));
      const Value block = wrap(intrinsic("read.ptx.sreg.ctaid.x", getI32Type())).to(getI64Type());
      return wrap(all) + wrap(arith::MulIOp::create(*this, block, scratchStride_));
    });
  }
  const uint32_t offset = launch_.scratchBytesPerBlock;
  launch_.scratchBytesPerBlock += llvm::alignTo(bytes, kTensorMapBytes);
  scratchStride_.setValueAttr(getI64IntegerAttr(launch_.scratchBytesPerBlock));
  return wrap(globalScratch_) + offset;
}

Scalar Emitter::constant(TypedAttr value) {
  Value& known = constants_[value];
  if (!known) {
    const InsertionGuard guard(*this);
    setInsertionPointToStart(&function_.front());
    known = arith::ConstantOp::create(*this, value);
  }
  return wrap(known);
}

Value Emitter::both(Value a, Value b) { return a && b ? wrap(a) & wrap(b) : a ? a : b; }

void Emitter::when(Value condition, function_ref<void()> body, function_ref<void()> otherwise) {
  auto branch = scf::IfOp::create(*this, condition, static_cast<bool>(otherwise));
  const InsertionGuard guard(*this);
  setInsertionPoint(branch.thenYield());
  body();
  if (!otherwise) return;
  setInsertionPoint(branch.elseYield());
  otherwise();
}

Value Emitter::intrinsic(StringRef name, Type result, ValueRange operands) {
  const StringAttr fullName = getStringAttr("llvm.nvvm." + name);
  return LLVM::CallIntrinsicOp::create(*this, result, fullName, operands).getResult(0);
}

Values Emitter::ptx(StringRef text, TypeRange results, ValueRange operands, Value guard) {
  return assemble(text, results, {}, operands, guard);
}

Values Emitter::ptxUpdating(StringRef text, ValueRange updated, ValueRange operands, Value guard) {
  return assemble(text, updated.getTypes(), updated, operands, guard);
}

Scalar Emitter::purePtx(StringRef text, Type result, ValueRange operands) {
  return wrap(assemble(text, result, {}, operands, {}, /*isPure=*/true).front());
}

Values Emitter::assemble(StringRef text, TypeRange results, ValueRange updated, ValueRange operands,
                         Value guard, bool isPure) {
  Values inputs(operands);
  std::string code = text.str();
  if (guard) {
    code = fmt::format("@${} {}", results.size() + inputs.size(), code);
    inputs.push_back(guard);
  }
  if (!isPure && current_ != nullptr) code.insert(0, sourceLineDirective(current_->getLoc()));
  // Text of several instructions may write a result before it has read all its operands.
  const char* writes = updated.empty() && text.count(';') > 1 ? "=&" : "=";
  std::string constraints;
  for (const Type type : results) constraints += fmt::format("{}{},", writes, constraintOf(type));
  for (const Value input : inputs) constraints += fmt::format("{},", constraintOf(input.getType()));
  for (size_t i = 0; i < updated.size(); ++i) constraints += fmt::format("{},", i);
  llvm::append_range(inputs, updated);
  constraints = isPure ? constraints.substr(0, constraints.size() - 1) : constraints + "~{memory}";

  Type result = results.empty() ? Type() : results.front();
  if (results.size() > 1)
    result = LLVM::LLVMStructType::getLiteral(getContext(), llvm::to_vector(results));
  auto call = LLVM::InlineAsmOp::create(*this, result ? TypeRange(result) : TypeRange(), inputs,
                                        code, constraints, !isPure, false,
                                        LLVM::tailcallkind::TailCallKind::None, nullptr, nullptr);
  if (results.size() < 2) return call->getResults();
  Values values;
  for (const int64_t i : llvm::seq<int64_t>(results.size()))
    values.push_back(LLVM::ExtractValueOp::create(*this, call.getRes(), i));
  return values;
}

std::string placeholders(size_t first, size_t count) {
  std::string text;
  for (size_t i = 0; i < count; ++i) text += fmt::format("{}${}", i == 0 ? "" : ", ", first + i);
  return text;
}

Scalar applyMap(const LinearMap& map, Scalar x) {
  // One mask and one shift for all the bits that move by the same distance.
  std::map<int, uint32_t> masks;
  for (int bit = 0; bit < map.bits(); ++bit) {
    for (uint32_t rest = map[bit]; rest != 0; rest &= rest - 1)
      masks[std::countr_zero(rest) - bit] |= 1U << bit;
  }
  Scalar image = x.like(0);
  for (const auto [distance, mask] : masks)
    image = (distance >= 0 ? (x & mask) << distance : (x & mask) >> -distance) ^ image;
  return image;
}

SmallVector<Type> wordTypes(Type element, size_t count) {
  const size_t bytes = tile::elementBytes(element) * count;
  const size_t wordBytes = bytes < 4 ? 2 : std::max<size_t>(tile::elementBytes(element), 4);
  return SmallVector<Type>(std::max<size_t>(bytes / wordBytes, 1),
                           IntegerType::get(element.getContext(), 8 * wordBytes));
}

std::string accessSuffix(Type element, size_t count) {
  const size_t bytes = tile::elementBytes(element) * count;
  const size_t words = wordTypes(element, count).size();
  if (bytes == 1) return ".u8";
  return words == 1 ? fmt::format(".b{}", 8 * bytes)
                    : fmt::format(".v{}.b{}", words, 8 * bytes / words);
}

Values pack(Emitter& e, ArrayRef<Value> elements) {
  const Type element = elements.front().getType();
  const Type stored = element.isInteger(1) ? e.getI8Type() : element;
  const SmallVector<Type> types = wordTypes(element, elements.size());
  const auto perWord = static_cast<int64_t>(elements.size() / types.size());
  Values words;
  for (const Type type : types) {
    const ArrayRef<Value> part = elements.slice(words.size() * perWord, perWord);
    if (perWord == 1) {
      const Scalar only = e.wrap(part.front());
      words.push_back(only.isFloat() ? only.bitcast(type) : only.toUnsigned(type));
    } else if (const Value word = wordOf(part)) {
      words.push_back(word);
    } else if (llvm::all_of(part, isZero)) {
      words.push_back(e.constant(e.getZeroAttr(type)));
    } else {
      Value vector = LLVM::PoisonOp::create(e, VectorType::get({perWord}, stored));
      for (const auto [position, value] : llvm::enumerate(part))
        vector =
            LLVM::InsertElementOp::create(e, vector, e.wrap(value).to(stored), e.i32(position));
      words.push_back(LLVM::BitcastOp::create(e, type, vector));
    }
  }
  return words;
}

Values unpack(Emitter& e, ArrayRef<Value> words, Type element, size_t count) {
  const Type stored = element.isInteger(1) ? e.getI8Type() : element;
  const auto perWord = static_cast<int64_t>(count / words.size());
  Values elements;
  for (const Value word : words) {
    if (perWord == 1) {
      elements.push_back(element.isFloat() ? e.wrap(word).bitcast(element)
                                           : e.wrap(word).to(element));
      continue;
    }
    const Value vector = LLVM::BitcastOp::create(e, VectorType::get({perWord}, stored), word);
    for (int64_t position = 0; position < perWord; ++position)
      elements.push_back(
          e.wrap(LLVM::ExtractElementOp::create(e, vector, e.i32(position))).to(element));
  }
  return elements;
}

}  // namespace heddle::gpu
