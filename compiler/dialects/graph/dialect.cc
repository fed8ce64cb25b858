#include "compiler/dialects/graph/dialect.h"

#include "core/operators/window.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/DialectImplementation.h"

/// Owns its expressions, which have destructors and so cannot live in the context's arena.
struct heddle::graph::detail::DimsAttrStorage : mlir::AttributeStorage {
  using KeyTy = llvm::ArrayRef<Expr>;

  explicit DimsAttrStorage(KeyTy key) : values(key) {}
  bool operator==(KeyTy key) const { return key == KeyTy(values); }
  static llvm::hash_code hashKey(KeyTy key) { return llvm::hash_value(key); }
  static DimsAttrStorage* construct(mlir::AttributeStorageAllocator& allocator, KeyTy key) {
    return new (allocator.allocate<DimsAttrStorage>()) DimsAttrStorage(key);
  }

  Extents values;
};

llvm::ArrayRef<heddle::Expr> heddle::graph::DimsAttr::getValues() const {
  return getImpl()->values;
}

// clang-format off
#include "compiler/dialects/graph/dialect.cc.inc"
#include "compiler/dialects/graph/enums.cc.inc"
#include "compiler/dialects/graph/interfaces.cc.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/dialects/graph/attributes.cc.inc"
#define GET_OP_CLASSES
#include "compiler/dialects/graph/ops.cc.inc"
// clang-format on

namespace heddle::graph {

using namespace mlir;

void GraphDialect::initialize() {
  addAttributes<DimsAttr, DimAttr>();
  addOperations<
#define GET_OP_LIST
#include "compiler/dialects/graph/ops.cc.inc"  // NOLINT(readability-duplicate-include)
      >();
}

RankedTensorType tensorType(ArrayRef<Expr> shape, Type element) {
  if (auto sizes = toSizes(shape)) return RankedTensorType::get(*sizes, element);
  SmallVector<int64_t> sizes;
  for (const Expr& extent : shape)
    sizes.push_back(extent.asConstant().value_or(ShapedType::kDynamic));
  return RankedTensorType::get(sizes, element, DimsAttr::get(element.getContext(), shape));
}

Value beforeBroadcast(Value tensor) {
  auto broadcast = tensor.getDefiningOp<BroadcastOp>();
  return broadcast ? broadcast.getInput() : tensor;
}

Extents shapeOf(Type tensor) {
  auto type = cast<RankedTensorType>(tensor);
  if (auto dims = dyn_cast_or_null<DimsAttr>(type.getEncoding())) return Extents(dims.getValues());
  return toExtents(type.getShape());
}

int64_t likelySize(const Expr& size) {
  constexpr int64_t kLikelySymbol = 64;
  return std::max<int64_t>(
      size.substitute([](const Atom&) { return Expr(kLikelySymbol); }).constant(), 1);
}

int64_t rankOf(Value tensor) { return cast<RankedTensorType>(tensor.getType()).getRank(); }

Type elementOf(Value tensor) { return cast<RankedTensorType>(tensor.getType()).getElementType(); }

int64_t bytesOf(Type element) { return (element.getIntOrFloatBitWidth() + 7) / 8; }

TypedAttr identityOf(Combiner combiner, Type element) {
  const bool isExtremum = combiner == Combiner::Max || combiner == Combiner::Min;
  if (auto real = dyn_cast<FloatType>(element)) {
    if (!isExtremum) return FloatAttr::get(real, combiner == Combiner::Add ? 0.0 : 1.0);
    return FloatAttr::get(real,
                          APFloat::getInf(real.getFloatSemantics(), combiner == Combiner::Max));
  }
  const unsigned bits = element.getIntOrFloatBitWidth();
  if (!isExtremum || bits == 1) {
    return IntegerAttr::get(element,
                            APInt(bits, combiner == Combiner::Mul || combiner == Combiner::Min));
  }
  return IntegerAttr::get(element, combiner == Combiner::Max ? APInt::getSignedMinValue(bits)
                                                             : APInt::getSignedMaxValue(bits));
}

Expr windowCount(const Expr& extent, const Expr& taps, int64_t stride, int64_t dilation) {
  return ops::windowCount(extent, taps, stride, dilation);
}

}  // namespace heddle::graph
