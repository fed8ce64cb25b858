#include "compiler/jit/entry.h"

#include "compiler/jit/lowering.h"
#include "llvm/Support/ScopedPrinter.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace heddle::jit {
namespace {

using namespace mlir;

/// Signless integers are taken as signed, unless `asUnsigned`.
std::optional<ElementType> elementTypeOf(Type type, bool asUnsigned = false) {
  if (type.isInteger(1)) return ElementType::kBool;
  if (type.isIndex()) return ElementType::kInt64;
  if (type.isBF16()) return ElementType::kBFloat16;
  if (type.isF16() || type.isF32() || type.isF64()) {
    return parseElementType(fmt::format("float{}", type.getIntOrFloatBitWidth()));
  }
  if (auto integer = dyn_cast<IntegerType>(type); integer && integer.getWidth() >= 8) {
    asUnsigned = integer.isUnsigned() || (integer.isSignless() && asUnsigned);
    return parseElementType(fmt::format("{}int{}", asUnsigned ? "u" : "", integer.getWidth()));
  }
  if (auto complex = dyn_cast<ComplexType>(type)) {
    if (complex.getElementType().isF32()) return ElementType::kComplex64;
    if (complex.getElementType().isF64()) return ElementType::kComplex128;
  }
  return std::nullopt;
}

bool isArray(Type type) { return isa<TensorType, BaseMemRefType>(type); }
Type scalarOf(Type type) { return isArray(type) ? getElementTypeOrSelf(type) : type; }

MemRefType denseType(ShapeView shape, Type parameter) {
  return MemRefType::get({shape.data(), shape.size()}, scalarOf(parameter));
}

bool fits(const ArrayView& argument, Type parameter) {
  const Type scalar = scalarOf(parameter);
  if (argument.type != elementTypeOf(scalar) && argument.type != elementTypeOf(scalar, true)) {
    return false;
  }
  if (!isArray(parameter)) return argument.shape.empty();
  const Type dense = denseType(argument.shape, parameter);
  if (isa<TensorType>(parameter)) return succeeded(verifyCompatibleShape(dense, parameter));
  return dense == parameter || memref::CastOp::areCastCompatible(dense, parameter);
}

class WrapperBuilder {
 public:
  explicit WrapperBuilder(FunctionOpInterface entry) : builder_(entry.getLoc(), entry) {
    pointer_ = builder_.getType<LLVM::LLVMPointerType>();
    wrapper_ = func::FuncOp::create(builder_, kEntryWrapper,
                                    builder_.getFunctionType({pointer_, pointer_}, {}));
    builder_.setInsertionPointToStart(wrapper_.addEntryBlock());
  }

  /// The buffer is never freed here: the function may do that, or leave it with a task.
  Value receive(const ArrayView& argument, Type parameter) {
    Value buffer = memref::AllocOp::create(builder_, denseType(argument.shape, parameter),
                                           builder_.getI64IntegerAttr(64));
    transfer(buffer, LLVM::ZeroOp::create(builder_, pointer_));
    if (!isArray(parameter)) return memref::LoadOp::create(builder_, buffer);
    return builder_.createOrFold<memref::CastOp>(parameter, buffer);
  }

  ValueRange call(FunctionOpInterface entry, ValueRange arguments) {
    if (auto native = dyn_cast<LLVM::LLVMFuncOp>(*entry)) {
      return LLVM::CallOp::create(builder_, native, arguments)->getResults();
    }
    return func::CallOp::create(builder_, cast<func::FuncOp>(*entry), arguments).getResults();
  }

  void send(Value result) {
    Value buffer;
    if (isArray(result.getType())) {
      buffer = allocateLike(builder_, result);
      memref::CopyOp::create(builder_, result, buffer);
    } else {
      buffer = memref::AllocOp::create(builder_, denseType({}, result.getType()));
      memref::StoreOp::create(builder_, result, buffer);
    }
    const int64_t rank = cast<MemRefType>(buffer.getType()).getRank();
    Value shape = memref::AllocaOp::create(
        builder_, MemRefType::get({std::max<int64_t>(rank, 1)}, builder_.getIndexType()));
    for (int64_t axis = 0; axis < rank; ++axis) {
      Value position = arith::ConstantIndexOp::create(builder_, axis);
      memref::StoreOp::create(builder_, memref::DimOp::create(builder_, buffer, position), shape,
                              position);
    }
    transfer(buffer, addressOf(builder_, shape));
    memref::DeallocOp::create(builder_, buffer);
  }

  void finish() { func::ReturnOp::create(builder_); }

 private:
  void transfer(Value buffer, Value shape) {
    Value index = LLVM::ConstantOp::create(builder_, builder_.getI64IntegerAttr(transfers_++));
    const auto type = LLVM::LLVMFunctionType::get(builder_.getType<LLVM::LLVMVoidType>(),
                                                  {pointer_, index.getType(), pointer_, pointer_});
    LLVM::CallOp::create(builder_, type,
                         ValueRange{wrapper_.getArgument(1), wrapper_.getArgument(0), index,
                                    addressOf(builder_, buffer), shape});
  }

  ImplicitLocOpBuilder builder_;
  Type pointer_;
  func::FuncOp wrapper_;
  int64_t transfers_ = 0;
};

}  // namespace

FailureOr<std::vector<ResultType>> checkEntry(FunctionOpInterface entry,
                                              std::span<const ArrayView> arguments) {
  if (!isa<func::FuncOp, LLVM::LLVMFuncOp>(entry) || entry.isExternal()) {
    return entry.emitError("the entry function must be a func.func or an llvm.func with a body");
  }
  if (entry.getNumArguments() != arguments.size()) {
    return entry.emitError() << "@" << entry.getName() << " takes " << entry.getNumArguments()
                             << " arguments, but --input gave " << arguments.size();
  }
  for (auto [index, parameter] : llvm::enumerate(entry.getArgumentTypes())) {
    const ArrayView& argument = arguments[index];
    if (fits(argument, parameter)) continue;
    return emitError(entry.getArgument(index).getLoc())
           << "argument " << index << " is " << parameter << ", but its input holds "
           << fmt::format("{}{}", nameOf(argument.type), formatShape(argument.shape));
  }

  std::vector<ResultType> results;
  for (Type type : entry.getResultTypes()) {
    const std::optional<ElementType> element = elementTypeOf(scalarOf(type));
    if (!element || (isArray(type) && !cast<ShapedType>(type).hasRank())) {
      return entry.emitError() << "the entry function cannot return " << type
                               << ": only numbers, and ranked tensors and memrefs of them";
    }
    const size_t rank = isArray(type) ? cast<ShapedType>(type).getRank() : 0;
    results.push_back({llvm::to_string(type), *element, rank, !isArray(type)});
  }
  return results;
}

void addEntryWrapper(FunctionOpInterface entry, std::span<const ArrayView> arguments) {
  WrapperBuilder wrapper(entry);
  SmallVector<Value> values;
  for (auto [index, parameter] : llvm::enumerate(entry.getArgumentTypes())) {
    values.push_back(wrapper.receive(arguments[index], parameter));
  }
  for (Value result : wrapper.call(entry, values)) wrapper.send(result);
  wrapper.finish();
}

}  // namespace heddle::jit
