// Frees the buffers that stand for tensors by counting references to them. Upstream's deallocation
// cannot follow a buffer around a loop of branches, or into a task that outlives its maker.
//
// A memref owns one reference from its definition to the last use of it or of a view of it.
// Branches and returns hand one on. A callee borrows its caller's, unless it is a coroutine. Such a
// value may also hold a global or a buffer that the program manages, so the difference is told at
// run time: in place of its allocated pointer, a counted buffer has its counter's address,
// inverted.
#include "compiler/jit/lifetimes.h"
#include "compiler/jit/lowering.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/Async/IR/Async.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace heddle::jit {
namespace {

using namespace mlir;

// In the program itself, so that its object file needs no library for them. A counter is two words:
// the number of references, and the buffer's allocated pointer.
constexpr const char* kHelpers = R"mlir(
llvm.func internal @heddle.count(%allocated: !llvm.ptr) -> !llvm.ptr {
  %memory = memref.alloc() : memref<2xi64>
  %index = memref.extract_aligned_pointer_as_index %memory : memref<2xi64> -> index
  %address = arith.index_cast %index : index to i64
  %counter = llvm.inttoptr %address : i64 to !llvm.ptr
  %one = arith.constant 1 : i64
  llvm.store %one, %counter : i64, !llvm.ptr
  %second = llvm.getelementptr %counter[1] : (!llvm.ptr) -> !llvm.ptr, i64
  llvm.store %allocated, %second : !llvm.ptr, !llvm.ptr
  %ones = arith.constant -1 : i64
  %inverted = arith.xori %address, %ones : i64
  %handle = llvm.inttoptr %inverted : i64 to !llvm.ptr
  llvm.return %handle : !llvm.ptr
}

llvm.func internal @heddle.change_count(%handle: !llvm.ptr, %change: i64) {
  %zero = arith.constant 0 : i64
  %inverted = llvm.ptrtoint %handle : !llvm.ptr to i64
  %is_counted = arith.cmpi slt, %inverted, %zero : i64
  scf.if %is_counted {
    %ones = arith.constant -1 : i64
    %address = arith.xori %inverted, %ones : i64
    %counter = llvm.inttoptr %address : i64 to !llvm.ptr
    %before = llvm.atomicrmw add %counter, %change acq_rel : !llvm.ptr, i64
    %after = arith.addi %before, %change : i64
    %is_dead = arith.cmpi eq, %after, %zero : i64
    scf.if %is_dead {
      %second = llvm.getelementptr %counter[1] : (!llvm.ptr) -> !llvm.ptr, i64
      %allocated = llvm.load %second : !llvm.ptr -> !llvm.ptr
      llvm.call @heddle.free_uncounted(%allocated) : (!llvm.ptr) -> ()
      llvm.call @heddle.free_uncounted(%counter) : (!llvm.ptr) -> ()
    }
  }
  llvm.return
}

llvm.func internal @heddle.free_uncounted(%handle: !llvm.ptr) {
  %zero = arith.constant 0 : i64
  %address = llvm.ptrtoint %handle : !llvm.ptr to i64
  %is_plain = arith.cmpi sge, %address, %zero : i64
  scf.if %is_plain {
    %empty = llvm.mlir.poison : !llvm.struct<(ptr, ptr, i64)>
    %descriptor = llvm.insertvalue %handle, %empty[0] : !llvm.struct<(ptr, ptr, i64)>
    %memory = builtin.unrealized_conversion_cast %descriptor
        : !llvm.struct<(ptr, ptr, i64)> to memref<i8>
    memref.dealloc %memory : memref<i8>
  }
  llvm.return
}

llvm.func internal @heddle.drop_stored_buffer(%descriptor: !llvm.ptr) {
  %handle = llvm.load %descriptor : !llvm.ptr -> !llvm.ptr
  %change = arith.constant -1 : i64
  llvm.call @heddle.change_count(%handle, %change) : (!llvm.ptr, i64) -> ()
  llvm.return
}
)mlir";

constexpr StringLiteral kTensorMark = "heddle.tensor";

bool isTensorBuffer(Operation* op) {
  auto location = dyn_cast<FusedLoc>(op->getLoc());
  return isa<memref::AllocOp>(op) && location &&
         location.getMetadata() == StringAttr::get(op->getContext(), kTensorMark);
}

bool isCountable(Type type) {
  auto ranked = dyn_cast<MemRefType>(type);
  return isa<BaseMemRefType>(type) && !cast<BaseMemRefType>(type).getMemorySpace() &&
         (!ranked || ranked.isStrided());
}

/// The memref that this one is a view of, if any.
Value viewed(Value value) {
  auto view = value.getDefiningOp<ViewLikeOpInterface>();
  const bool isView = view && view->getResult(0) == value && isCountable(value.getType()) &&
                      isCountable(view.getViewSource().getType());
  return isView ? view.getViewSource() : Value();
}

Value castTo(OpBuilder& builder, Type type, Value value) {
  return UnrealizedConversionCastOp::create(builder, value.getLoc(), type, value).getResult(0);
}

enum class Ownership : uint8_t {
  kNone,      ///< It is never a counted buffer.
  kLent,      ///< Another value keeps it for as long as this one lives.
  kBorrowed,  ///< Another value has it at first, so this one takes a reference of its own.
  kOwned,
};

/// A memref that is no view, with the uses of it and of its views.
struct Buffer {
  Value value;
  Ownership ownership;
  SmallVector<Operation*> users;
  /// Those that hand it on, or put it where it cannot be followed. Each gets a reference.
  SmallVector<Operation*> keepers;
  SmallVector<Operation*> deallocations;
  /// Whether a callee or another memref may take a reference of its own.
  bool isShared = false;
  /// What stands for its allocated pointer. Null where nothing needs that.
  Value handle;

  /// Whether it is new and stays with this value, so that it needs no counter.
  bool isLocal() const {
    Operation* source = value.getDefiningOp();
    return source != nullptr && isTensorBuffer(source) && keepers.empty() && !isShared;
  }
};

class BufferCounter {
 public:
  explicit BufferCounter(ModuleOp module)
      : symbols_(module),
        types_(module.getContext()),
        pointer_(LLVM::LLVMPointerType::get(module.getContext())) {}

  void count(FunctionOpInterface function) {
    function->walk([](Region* region) {
      if (!region->empty() && !region->hasOneBlock()) splitEdges(*region);
    });
    std::vector<Buffer> buffers = buffersIn(function);
    if (buffers.empty()) return;
    // A view's use must count as one of its source. These go in before the code that follows each
    // definition, so that this takes its references before any other is dropped.
    for (const Buffer& buffer : buffers) {
      for (Operation* user : buffer.users) {
        OpBuilder builder(user);
        if (!user->hasTrait<OpTrait::IsTerminator>()) builder.setInsertionPointAfter(user);
        markUse(builder, buffer.value);
      }
    }
    for (Buffer& buffer : buffers) begin(buffer);

    const Liveness liveness(function);
    SmallVector<SmallVector<Operation*>> ends;
    for (const Buffer& buffer : buffers) {
      ends.emplace_back();
      if (buffer.ownership == Ownership::kLent) continue;
      for (Operation* end : liveRangeEnds(buffer.value, liveness)) {
        while (marks_.contains(end)) end = end->getNextNode();
        ends.back().push_back(end);
      }
    }
    for (auto [buffer, itsEnds] : llvm::zip(buffers, ends)) finish(buffer, itsEnds);
    for (const Buffer& buffer : buffers) {
      for (Operation* deallocation : buffer.deallocations) deallocation->erase();
    }
    for (Operation* mark : marks_.takeVector()) mark->erase();
  }

 private:
  bool isExternalCall(Operation* op) {
    auto call = dyn_cast<CallOpInterface>(op);
    auto name = call ? dyn_cast<SymbolRefAttr>(call.getCallableForCallee()) : nullptr;
    auto callee = name ? symbols_.lookup<FunctionOpInterface>(name.getRootReference()) : nullptr;
    return callee && callee.isExternal();
  }

  Ownership ownershipOf(Value value, bool inCoroutine) {
    Operation* source = value.getDefiningOp();
    if (source == nullptr) {
      if (!value.getParentBlock()->isEntryBlock()) return Ownership::kOwned;
      return inCoroutine ? Ownership::kBorrowed : Ownership::kLent;
    }
    if (isTensorBuffer(source) || source->getNumRegions() > 0) return Ownership::kOwned;
    if (isa<memref::AllocOp, memref::AllocaOp, memref::GetGlobalOp>(source))
      return Ownership::kNone;
    return isa<CallOpInterface>(source) && !isExternalCall(source) ? Ownership::kOwned
                                                                   : Ownership::kBorrowed;
  }

  std::vector<Buffer> buffersIn(FunctionOpInterface function) {
    const bool inCoroutine = !function.getFunctionBody().getOps<async::CoroIdOp>().empty();
    std::vector<Buffer> buffers;
    const auto collect = [&](ValueRange values) {
      for (Value value : values) {
        if (!isCountable(value.getType()) || viewed(value)) continue;
        const Ownership ownership = ownershipOf(value, inCoroutine);
        if (ownership == Ownership::kNone) continue;
        follow(value, buffers.emplace_back(Buffer{value, ownership}));
      }
    };
    function->walk([&](Block* block) {
      collect(block->getArguments());
      for (Operation& op : *block) collect(op.getResults());
    });
    return buffers;
  }

  /// Records the uses of a view of the buffer, or of an address in it.
  void follow(Value alias, Buffer& buffer) {
    const bool isAddress = !isa<BaseMemRefType>(alias.getType());
    for (OpOperand& use : alias.getUses()) {
      Operation* user = use.getOwner();
      Value result = user->getNumResults() > 0 ? user->getResult(0) : Value();
      buffer.users.push_back(user);
      if (isa<memref::DeallocOp>(user)) {
        buffer.deallocations.push_back(user);
      } else if ((result && viewed(result) == alias) ||
                 isa<memref::ExtractAlignedPointerAsIndexOp, arith::IndexCastOp,
                     arith::IndexCastUIOp, LLVM::IntToPtrOp, LLVM::GEPOp>(user)) {
        follow(result, buffer);
      } else if (isAddress ? !isExternalCall(user) && !isa<LLVM::LoadOp>(user) : keeps(use)) {
        buffer.keepers.push_back(user);
      } else if (!isAddress) {
        buffer.isShared |= isa<CallOpInterface>(user) ||
                           llvm::any_of(user->getResultTypes(), llvm::IsaPred<BaseMemRefType>);
      }
    }
  }

  static bool keeps(OpOperand& use) {
    Operation* user = use.getOwner();
    if (auto store = dyn_cast<memref::StoreOp>(user)) return &use == &store.getValueMutable();
    if (auto view = dyn_cast<ViewLikeOpInterface>(user)) {
      return !isCountable(view->getResult(0).getType());
    }
    return user->hasTrait<OpTrait::IsTerminator>() ||
           isa<async::RuntimeStoreOp, UnrealizedConversionCastOp>(user);
  }

  void markUse(OpBuilder& builder, Value value) {
    marks_.insert(UnrealizedConversionCastOp::create(builder, value.getLoc(), pointer_, value));
  }

  Operation* call(OpBuilder& builder, StringRef helper, ValueRange arguments) {
    return LLVM::CallOp::create(builder, arguments.front().getLoc(),
                                symbols_.lookup<LLVM::LLVMFuncOp>(helper), arguments);
  }

  void changeCount(OpBuilder& builder, Value handle, int64_t change) {
    Value by = arith::ConstantIntOp::create(builder, handle.getLoc(), change, 64);
    call(builder, "heddle.change_count", {handle, by});
  }

  /// Adds the code that follows the buffer's definition.
  void begin(Buffer& buffer) {
    if (buffer.isLocal()) return;
    Value value = buffer.value;
    const Location location = value.getLoc();
    OpBuilder builder = builderAfter(value);
    Value descriptor = castTo(builder, types_.convertType(value.getType()), value);
    if (isa<MemRefType>(value.getType())) {
      buffer.handle = LLVM::ExtractValueOp::create(builder, location, descriptor, 0);
    } else {
      Value ranked = LLVM::ExtractValueOp::create(builder, location, descriptor, 1);
      buffer.handle = LLVM::LoadOp::create(builder, location, pointer_, ranked);
    }
    if (buffer.ownership == Ownership::kBorrowed) changeCount(builder, buffer.handle, 1);
    if (value.getDefiningOp<memref::AllocOp>()) {
      buffer.handle = call(builder, "heddle.count", buffer.handle)->getResult(0);
      buffer.value = castTo(builder, value.getType(),
                            LLVM::InsertValueOp::create(builder, location, descriptor,
                                                        buffer.handle, ArrayRef<int64_t>{0}));
      value.replaceAllUsesExcept(buffer.value, descriptor.getDefiningOp());
    }
    markUse(builder, buffer.value);
  }

  /// Adds the code at the buffer's uses, and before the operations where it dies.
  void finish(const Buffer& buffer, SmallVector<Operation*>& ends) {
    for (Operation* keeper : buffer.keepers) {
      // A last use takes over the reference, so that a loop counts nothing for what it carries.
      if (auto* end = llvm::find(ends, keeper); end != ends.end()) {
        ends.erase(end);
        continue;
      }
      OpBuilder builder(keeper);
      changeCount(builder, buffer.handle, 1);
      auto store = dyn_cast<async::RuntimeStoreOp>(keeper);
      if (store && isa<MemRefType>(store.getValue().getType())) {
        setFinalizer(store.getStorage(), "heddle.drop_stored_buffer", store);
      }
    }
    for (Operation* end : ends) {
      OpBuilder builder(end);
      if (buffer.isLocal()) {
        memref::DeallocOp::create(builder, buffer.value.getLoc(), buffer.value);
      } else {
        changeCount(builder, buffer.handle, -1);
      }
    }
    if (buffer.isLocal()) return;
    for (Operation* deallocation : buffer.deallocations) {
      OpBuilder builder(deallocation);
      call(builder, "heddle.free_uncounted", buffer.handle);
    }
  }

  SymbolTable symbols_;
  LLVMTypeConverter types_;
  Type pointer_;
  SetVector<Operation*> marks_;
};

}  // namespace

void markAsTensorBuffer(Operation* allocation) {
  // Unlike an attribute, a location outlasts the rewrites that replace the operation.
  MLIRContext* context = allocation->getContext();
  allocation->setLoc(
      FusedLoc::get(context, {allocation->getLoc()}, StringAttr::get(context, kTensorMark)));
}

LogicalResult freeTensorBuffers(ModuleOp module) {
  if (!anyOp(module, isTensorBuffer)) return success();
  if (failed(runPasses(module, "convert-scf-to-cf"))) return mlir::failure();
  const auto functions = llvm::to_vector(module.getOps<FunctionOpInterface>());
  addHelpers(module, kHelpers);
  BufferCounter counter(module);
  for (FunctionOpInterface function : functions) counter.count(function);
  return success();
}

}  // namespace heddle::jit
