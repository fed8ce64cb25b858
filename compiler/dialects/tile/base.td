#ifndef HEDDLE_TILE_BASE_TD
#define HEDDLE_TILE_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::heddle::tile";
  let summary = "GPU kernels as loops over tiles";
  let description = [{
    A kernel is a `func.func` that one block of threads runs. It takes pointers, then `i64` sizes, and
    returns nothing. A tile is a builtin tensor whose dimensions are powers of two, spread over the
    registers of the block; `arith`, `math` and `scf` apply to tiles and to scalars. Every thread holds
    the same value of a scalar, so control flow never diverges.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::math::MathDialect",
                           "::mlir::func::FuncDialect", "::mlir::scf::SCFDialect"];
  let useDefaultTypePrinterParser = 1;
  let useDefaultAttributePrinterParser = 1;
  let hasConstantMaterializer = 1;
  let hasOperationAttrVerify = 1;
  let extraClassDeclaration = [{
    void addTypesAndAttributes();
    void addAsyncOperations();
  }];
}

def Tile_Layout : AttrDef<Tile_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "which thread holds which elements of a tile";
  let description = [{
    A tile's encoding. Each bit of the lane number and of the warp number moves a thread by the listed
    distance, in row-major elements: a power of two, or 0 where threads hold copies. The powers of two
    that are not listed step through a thread's registers.
  }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$lanes, ArrayRefParameter<"int64_t">:$warps);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

def Tile_Pointer : TypeDef<Tile_Dialect, "Pointer"> {
  let mnemonic = "ptr";
  let summary = "an address in global memory";
  let description = [{ `i1` is stored as a byte. }];
  let parameters = (ins "::mlir::Type":$elementType);
  let builders = [TypeBuilderWithInferredContext<(ins "::mlir::Type":$element),
                  [{ return $_get(element.getContext(), element); }]>];
  let assemblyFormat = "`<` $elementType `>`";
  let genVerifyDecl = 1;
}

def Tile_Descriptor : TypeDef<Tile_Dialect, "Descriptor"> {
  let mnemonic = "descriptor";
  let summary = "an array in global memory, and the box that one access moves";
  let parameters = (ins ArrayRefParameter<"int64_t">:$shape, "::mlir::Type":$elementType);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

def Tile_Buffer : TypeDef<Tile_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "a tile, or a ring of them, in shared or tensor memory";
  let description = [{
    `!tile.buffer<shared, 128x64xf16, swizzle 64, transposed, slots 3>`, or `!tile.buffer<tensor, ...>`.

    Shared memory is laid out as TMA writes it: all but the last dimension count as rows, which are cut
    into slabs of `swizzle` bytes (32, 64 or 128; by default the most that a row holds), and the 16-byte
    pieces of a slab's row are permuted by the row's number. `swizzle 0` is plain row-major order.
    `transposed` stores a matrix by columns. In tensor memory a row is a lane, and there are 128 or 256.

    `steps` is the general form, which slices have: the distance in bytes, before swizzling, that each
    bit of the row-major index moves. In tensor memory, lanes are 2^18 bytes apart.
  }];
  let parameters = (ins "bool":$inTensorMemory, ArrayRefParameter<"int64_t">:$shape,
                        "::mlir::Type":$elementType, "int64_t":$swizzle,
                        ArrayRefParameter<"int64_t">:$steps, "int64_t":$slots);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t kLaneStep = int64_t{1} << 18;

    /// `slots` is 0 for a single tile.
    static BufferType shared(::llvm::ArrayRef<int64_t> shape, ::mlir::Type element,
                             int64_t slots = 0, bool transposed = false,
                             std::optional<int64_t> swizzle = std::nullopt);
    static BufferType tensorMemory(::llvm::ArrayRef<int64_t> shape, ::mlir::Type element,
                                   int64_t slots = 0);
    BufferType withSlots(int64_t slots) const;
    BufferType transposed(::llvm::ArrayRef<int64_t> permutation) const;
    BufferType reshaped(::llvm::ArrayRef<int64_t> shape) const;
    BufferType sliced(::llvm::ArrayRef<int64_t> shape) const;
    ::mlir::RankedTensorType tile() const;
    /// Whether it is laid out as `shared` or `tensorMemory` gives, untransposed.
    bool isRowMajor() const;
    /// The steps of one dimension, lowest bit first.
    ::llvm::ArrayRef<int64_t> stepsOf(int64_t dimension) const;
    /// From one slot to the next, and of all slots. In tensor memory these count one lane's bytes.
    int64_t slotBytes() const;
    int64_t bytes() const;
  }];
}

def Tile_Barriers : TypeDef<Tile_Dialect, "Barriers"> {
  let mnemonic = "barriers";
  let summary = "an array of mbarriers in shared memory";
  let parameters = (ins "int64_t":$count);
  let assemblyFormat = "`<` $count `>`";
}

def Tile_Scalar : AnyTypeOf<[I1, I8, I16, I32, I64, F16, BF16, F32, F64]>;
def Tile_Tile : Type<CPred<"::heddle::tile::isTile($_self)">,
                     "a tile, with dimensions that are powers of two", "::mlir::RankedTensorType">;
def Tile_TileOrScalar : AnyTypeOf<[Tile_Tile, Tile_Scalar]>;
def Tile_Slot : Type<And<[Tile_Buffer.predicate,
                          CPred<"::llvm::cast<::heddle::tile::BufferType>($_self).getSlots() == 0">]>,
                     "a buffer of one tile", "::heddle::tile::BufferType">;
def Tile_TileOrSlot : AnyTypeOf<[Tile_Tile, Tile_Slot]>;

def Tile_GlobalMemory : Resource<"::heddle::tile::GlobalMemory">;
def Tile_OnChipMemory : Resource<"::heddle::tile::OnChipMemory">;

class Tile_Op<string mnemonic, list<Trait> traits = []> : Op<Tile_Dialect, mnemonic, traits>;

#endif
