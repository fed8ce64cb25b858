#include "compiler/dialects/tile/dialect.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"

namespace heddle::tile {

using namespace mlir;

namespace {

using OptionalOperand = std::optional<OpAsmParser::UnresolvedOperand>;

// An access spells out the types of its offsets and its data, which imply the others.

ParseResult parseAccessTypes(OpAsmParser& parser, bool isMasked, Type& base, Type& offsets,
                             Type& mask, Type& data) {
  const SMLoc start = parser.getCurrentLocation();
  if (parser.parseType(offsets) || parser.parseArrow() || parser.parseType(data)) return failure();
  base = parser.getChecked<PointerType>(start, parser.getContext(), elementOf(data));
  if (isMasked) mask = withElement(offsets, parser.getBuilder().getI1Type());
  return success(base != nullptr);
}

ParseResult parseStoreTypes(OpAsmParser& parser, const OptionalOperand& maskOperand, Type& base,
                            Type& offsets, Type& mask, Type& data) {
  return parseAccessTypes(parser, maskOperand.has_value(), base, offsets, mask, data);
}

void printStoreTypes(OpAsmPrinter& printer, Operation*, Value, Type, Type offsets, Type,
                     Type data) {
  printer << offsets << " -> " << data;
}

ParseResult parseLoadTypes(OpAsmParser& parser, const OptionalOperand& maskOperand,
                           const OptionalOperand& otherOperand, Type& base, Type& offsets,
                           Type& mask, Type& other, Type& result) {
  if (parseAccessTypes(parser, maskOperand.has_value(), base, offsets, mask, result))
    return failure();
  if (otherOperand) other = result;
  return success();
}

void printLoadTypes(OpAsmPrinter& printer, Operation*, Value, Value, Type, Type offsets, Type, Type,
                    Type result) {
  printer << offsets << " -> " << result;
}

ParseResult parseDescriptorTypes(OpAsmParser& parser, Type& base, Type& result) {
  DescriptorType descriptor;
  if (parser.parseType(descriptor)) return failure();
  base = PointerType::get(descriptor.getElementType());
  result = descriptor;
  return success();
}

void printDescriptorTypes(OpAsmPrinter& printer, Operation*, Type, Type result) {
  printer << result;
}

ParseResult parseSliceTypes(OpAsmParser& parser, Type& input, Type& result) {
  return failure(parser.parseType(input) || parser.parseKeyword("to") || parser.parseType(result));
}

void printSliceTypes(OpAsmPrinter& printer, Operation*, Type input, Type result) {
  printer << input << " to " << result;
}

ParseResult parseSameTypes(OpAsmParser& parser, SmallVectorImpl<Type>& inputs,
                           SmallVectorImpl<Type>& results) {
  if (parser.parseOptionalColonTypeList(inputs)) return failure();
  results.assign(inputs);
  return success();
}

void printSameTypes(OpAsmPrinter& printer, Operation*, TypeRange inputs, TypeRange) {
  if (!inputs.empty()) printer << ": " << inputs;
}

void addCombiningBody(OperationState& state, ValueRange inputs) {
  Block& body = state.regions.front()->emplaceBlock();
  for (size_t i = 0; i < 2 * inputs.size(); ++i)
    body.addArgument(elementOf(inputs[i % inputs.size()].getType()), state.location);
}

/// Rearranging changes nothing in a tile of one constant.
OpFoldResult foldRearrangement(Value input, Attribute known, Type result) {
  if (input.getType() == result) return input;
  auto splat = dyn_cast_or_null<SplatElementsAttr>(known);
  return splat ? splat.resizeSplat(cast<ShapedType>(result)) : OpFoldResult();
}

struct Aliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;
  AliasResult getAlias(Attribute attribute, raw_ostream& name) const override {
    if (!isa<LayoutAttr>(attribute)) return AliasResult::NoAlias;
    name << "layout";
    return AliasResult::FinalAlias;
  }
};

}  // namespace
}  // namespace heddle::tile

#include "compiler/dialects/tile/dialect.cc.inc"
#define GET_OP_CLASSES
#include "compiler/dialects/tile/ops.cc.inc"

namespace heddle::tile {

void TileDialect::initialize() {
  addTypesAndAttributes();
  addAsyncOperations();
  addInterfaces<Aliases>();
#define GET_OP_LIST
  addOperations<
#include "compiler/dialects/tile/ops.cc.inc"
      >();
}

Operation* TileDialect::materializeConstant(OpBuilder& builder, Attribute value, Type type,
                                            Location location) {
  return arith::ConstantOp::materialize(builder, value, type, location);
}

int warpsOf(Region* region) {
  for (; region != nullptr; region = region->getParentRegion()) {
    const Attribute warps = region->getParentOp()->getAttr(kWarps);
    if (auto count = dyn_cast_or_null<IntegerAttr>(warps)) return count.getInt();
    if (auto counts = dyn_cast_or_null<DenseI32ArrayAttr>(warps))
      return counts[region->getRegionNumber()];
  }
  return kDefaultWarps;
}

Value allocationOf(Value view) {
  while (isa_and_nonnull<SlotOp, SliceOp, ReshapeOp, TransposeOp>(view.getDefiningOp()))
    view = view.getDefiningOp()->getOperand(0);
  return view;
}

void ReshapeOp::build(OpBuilder& builder, OperationState& state, Value input,
                      ArrayRef<int64_t> shape) {
  auto buffer = dyn_cast<BufferType>(input.getType());
  build(builder, state,
        buffer ? Type(buffer.reshaped(shape))
               : RankedTensorType::get(shape, elementOf(input.getType())),
        input);
}

void TransposeOp::build(OpBuilder& builder, OperationState& state, Value input,
                        ArrayRef<int64_t> permutation) {
  SmallVector<int64_t> shape;
  for (const int64_t dimension : permutation) shape.push_back(shapeOf(input.getType())[dimension]);
  auto buffer = dyn_cast<BufferType>(input.getType());
  build(builder, state,
        buffer ? Type(buffer.transposed(permutation))
               : RankedTensorType::get(shape, elementOf(input.getType())),
        input, permutation);
}

void SliceOp::build(OpBuilder& builder, OperationState& state, Value input,
                    ArrayRef<int64_t> offsets, ArrayRef<int64_t> shape) {
  auto buffer = dyn_cast<BufferType>(input.getType());
  build(builder, state,
        buffer ? Type(buffer.sliced(shape))
               : RankedTensorType::get(shape, elementOf(input.getType())),
        input, offsets);
}

void LoadOp::build(OpBuilder& builder, OperationState& state, Value base, Value offsets, Value mask,
                   Value other) {
  build(builder, state, withElement(offsets.getType(), elementOf(base.getType())), base, offsets,
        mask, other);
}

void ReadOp::build(OpBuilder& builder, OperationState& state, Value buffer) {
  build(builder, state, cast<BufferType>(buffer.getType()).tile(), buffer);
}

void ReduceOp::build(OpBuilder& builder, OperationState& state, ValueRange inputs, int64_t axis) {
  SmallVector<int64_t> shape(shapeOf(inputs.front().getType()));
  shape.erase(shape.begin() + axis);
  SmallVector<Type> results;
  for (const Type input : inputs.getTypes()) {
    results.push_back(shape.empty() ? elementOf(input)
                                    : RankedTensorType::get(shape, elementOf(input)));
  }
  build(builder, state, results, inputs, axis);
  addCombiningBody(state, inputs);
}

void ScanOp::build(OpBuilder& builder, OperationState& state, ValueRange inputs, int64_t axis,
                   bool reverse) {
  build(builder, state, inputs.getTypes(), inputs, axis, reverse);
  addCombiningBody(state, inputs);
}

LogicalResult AssertOp::canonicalize(AssertOp op, PatternRewriter& rewriter) {
  if (!matchPattern(op.getCondition(), m_One())) return failure();
  rewriter.eraseOp(op);
  return success();
}

OpFoldResult SplatOp::fold(FoldAdaptor known) {
  if (!isa_and_nonnull<IntegerAttr, FloatAttr>(known.getInput())) return {};
  return DenseElementsAttr::get(getType(), known.getInput());
}

OpFoldResult BroadcastOp::fold(FoldAdaptor known) {
  return foldRearrangement(getInput(), known.getInput(), getType());
}

OpFoldResult ReshapeOp::fold(FoldAdaptor known) {
  return foldRearrangement(getInput(), known.getInput(), getType());
}

OpFoldResult SliceOp::fold(FoldAdaptor known) {
  return foldRearrangement(getInput(), known.getInput(), getType());
}

OpFoldResult ConvertLayoutOp::fold(FoldAdaptor known) {
  return foldRearrangement(getInput(), known.getInput(), getType());
}

OpFoldResult TransposeOp::fold(FoldAdaptor) {
  return llvm::is_sorted(getPermutation()) && getInput().getType() == getType() ? getInput()
                                                                                : Value();
}

}  // namespace heddle::tile
