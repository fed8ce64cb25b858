include "compiler/dialects/tile/base.td"

class Tile_CheckedOp<string mnemonic, list<Trait> traits = []> : Tile_Op<mnemonic, traits> {
  let hasVerifier = 1;
}

class Tile_CastOp<string mnemonic> : Tile_CheckedOp<mnemonic, [Pure]> {
  let assemblyFormat = "$input attr-dict `:` qualified(type($input)) `to` qualified(type($result))";
}

// The grid, and facts about scalars.

class Tile_GridOp<string mnemonic> : Tile_Op<mnemonic, [Pure]> {
  let arguments = (ins DefaultValuedAttr<ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<2>]>, "0">:$axis);
  let results = (outs I32:$result);
  let assemblyFormat = "(`along` $axis^)? attr-dict";
}

def Tile_BlockIdOp : Tile_GridOp<"block_id"> {
  let summary = "This block's position along one of the grid's three axes";
}

def Tile_BlockCountOp : Tile_GridOp<"block_count"> {
  let summary = "The number of blocks along one of the grid's three axes";
}

def Tile_AssertOp : Tile_Op<"assert"> {
  let summary = "Ends the launch with a fault unless `condition` holds";
  let arguments = (ins I1:$condition, StrAttr:$message);
  let assemblyFormat = "$condition `,` $message attr-dict";
  let hasCanonicalizeMethod = 1;
}

def Tile_MultipleOfOp : Tile_Op<"multiple_of", [Pure, SameOperandsAndResultType]> {
  let summary = "Promises that an integer is a multiple of `factor`";
  let arguments = (ins AnyTypeOf<[I32, I64]>:$input, ConfinedAttr<I64Attr, [IntPositive]>:$factor);
  let results = (outs AnyTypeOf<[I32, I64]>:$result);
  let assemblyFormat = "$input `,` $factor attr-dict `:` type($result)";
}

// Making and rearranging tiles.

def Tile_RangeOp : Tile_CheckedOp<"range", [Pure]> {
  let summary = "Each element is its own coordinate along `axis`";
  let arguments = (ins DefaultValuedAttr<I64Attr, "0">:$axis);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "(`along` $axis^)? attr-dict `:` type($result)";
}

def Tile_SplatOp : Tile_Op<"splat", [Pure, TypesMatchWith<"the scalar is an element", "result",
    "input", "::mlir::getElementTypeOrSelf($_self)">]> {
  let summary = "A tile of one scalar";
  let arguments = (ins Tile_Scalar:$input);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
  let hasFolder = 1;
}

def Tile_BroadcastOp : Tile_CastOp<"broadcast"> {
  let summary = "Repeats a tile along its dimensions of 1";
  let arguments = (ins Tile_Tile:$input);
  let results = (outs Tile_Tile:$result);
  let hasFolder = 1;
}

def Tile_ReshapeOp : Tile_CastOp<"reshape"> {
  let summary = "The same elements in row-major order; of a buffer, a view";
  let arguments = (ins Tile_TileOrSlot:$input);
  let results = (outs Tile_TileOrSlot:$result);
  let builders = [OpBuilder<(ins "::mlir::Value":$input, "::llvm::ArrayRef<int64_t>":$shape)>];
  let hasFolder = 1;
}

def Tile_TransposeOp : Tile_CheckedOp<"transpose", [Pure]> {
  let summary = "Dimension i of the result is dimension `permutation[i]`; of a buffer, a view";
  let arguments = (ins Tile_TileOrSlot:$input, DenseI64ArrayAttr:$permutation);
  let results = (outs Tile_TileOrSlot:$result);
  let assemblyFormat = "$input $permutation attr-dict `:` type($input) `to` type($result)";
  let builders = [OpBuilder<(ins "::mlir::Value":$input, "::llvm::ArrayRef<int64_t>":$permutation)>];
  let hasFolder = 1;
}

def Tile_SliceOp : Tile_CheckedOp<"slice", [Pure]> {
  let summary = "Part of a tile; of a buffer, a view. Each offset is a multiple of the result's dimension";
  let arguments = (ins Tile_TileOrSlot:$input, DenseI64ArrayAttr:$offsets);
  let results = (outs Tile_TileOrSlot:$result);
  let assemblyFormat = [{
    $input $offsets attr-dict `:` custom<SliceTypes>(type($input), type($result))
  }];
  let builders = [OpBuilder<(ins "::mlir::Value":$input, "::llvm::ArrayRef<int64_t>":$offsets,
                                 "::llvm::ArrayRef<int64_t>":$shape)>];
  let hasFolder = 1;
}

def Tile_ConvertLayoutOp : Tile_CastOp<"convert_layout"> {
  let summary = "Moves elements between threads. Either side may leave its layout to the compiler";
  let arguments = (ins Tile_Tile:$input);
  let results = (outs Tile_Tile:$result);
  let hasFolder = 1;
}

// Global memory. Offsets count elements, and must not overflow their type. Only `tile.barrier` orders
// a store with another access to the same address.

def Tile_AdvanceOp : Tile_Op<"advance", [Pure, AllTypesMatch<["base", "result"]>]> {
  let summary = "A pointer plus an offset";
  let arguments = (ins Tile_Pointer:$base, AnyTypeOf<[I32, I64]>:$offset);
  let results = (outs Tile_Pointer:$result);
  let assemblyFormat = "$base `,` $offset attr-dict `:` qualified(type($base)) `,` type($offset)";
}

def Tile_AddressOp : Tile_Op<"address", [Pure]> {
  let summary = "A pointer as a number of bytes";
  let arguments = (ins Tile_Pointer:$pointer);
  let results = (outs I64:$result);
  let assemblyFormat = "$pointer attr-dict `:` qualified(type($pointer))";
}

def Tile_PointerCastOp : Tile_Op<"pointer_cast", [Pure]> {
  let summary = "The same address, of other elements";
  let arguments = (ins Tile_Pointer:$input);
  let results = (outs Tile_Pointer:$result);
  let assemblyFormat = "$input attr-dict `:` qualified(type($input)) `to` qualified(type($result))";
}

def Tile_LoadOp : Tile_CheckedOp<"load", [AttrSizedOperandSegments]> {
  let summary = "Reads a tile or a scalar. Where `mask` is false it gives `other`, by default 0";
  let arguments = (ins Arg<Tile_Pointer, "", [MemRead<Tile_GlobalMemory>]>:$base,
                       Tile_TileOrScalar:$offsets, Optional<Tile_TileOrScalar>:$mask,
                       Optional<Tile_TileOrScalar>:$other);
  let results = (outs Tile_TileOrScalar:$result);
  let assemblyFormat = [{
    $base `[` $offsets `]` (`if` $mask^)? (`else` $other^)? attr-dict `:` custom<LoadTypes>(ref($mask),
    ref($other), type($base), type($offsets), type($mask), type($other), type($result))
  }];
  let builders = [OpBuilder<(ins "::mlir::Value":$base, "::mlir::Value":$offsets,
                                 CArg<"::mlir::Value", "{}">:$mask, CArg<"::mlir::Value", "{}">:$other)>];
}

def Tile_StoreOp : Tile_CheckedOp<"store"> {
  let summary = "Writes a tile or a scalar, where `mask` is true";
  let arguments = (ins Tile_TileOrScalar:$value,
                       Arg<Tile_Pointer, "", [MemWrite<Tile_GlobalMemory>]>:$base,
                       Tile_TileOrScalar:$offsets, Optional<Tile_TileOrScalar>:$mask);
  let assemblyFormat = [{
    $value `,` $base `[` $offsets `]` (`if` $mask^)? attr-dict `:`
    custom<StoreTypes>(ref($mask), type($base), type($offsets), type($mask), type($value))
  }];
}

def Tile_AtomicOp : Tile_CheckedOp<"atomic", [AttrSizedOperandSegments, AllTypesMatch<["value", "result"]>]> {
  let summary = "Combines each element into memory, and gives what was there, or 0 where `mask` is false";
  let description = [{
    `kind` is "add", of floats or of 32 or 64 bits; "min", "max", "umin", "umax", "and", "or" or "xor", of
    `i32` or `i64`; or "exchange", of 32 or 64 bits. With `expected`, an exchange takes place only where
    memory holds those bits, and may be of 16 too.

    `order` and `scope` are PTX's. They concern the thread that holds the element, so a `tile.barrier`
    belongs before a release and after an acquire.
  }];
  let arguments = (ins Tile_TileOrScalar:$value,
                       Arg<Tile_Pointer, "", [MemRead<Tile_GlobalMemory>, MemWrite<Tile_GlobalMemory>]>:$base,
                       Tile_TileOrScalar:$offsets, Optional<Tile_TileOrScalar>:$mask,
                       Optional<Tile_TileOrScalar>:$expected, StrAttr:$kind,
                       DefaultValuedStrAttr<StrAttr, "relaxed">:$order,
                       DefaultValuedStrAttr<StrAttr, "gpu">:$scope);
  let results = (outs Tile_TileOrScalar:$result);
  let assemblyFormat = [{
    $kind $value `,` $base `[` $offsets `]` (`if` $mask^)? (`expecting` $expected^)? attr-dict `:`
    custom<LoadTypes>(ref($mask), ref($expected), type($base), type($offsets), type($mask),
                      type($expected), type($result))
  }];
}

def Tile_BarrierOp : Tile_Op<"barrier"> {
  let summary = "Waits for all the warps that run this region, and orders their accesses to memory";
  let assemblyFormat = "attr-dict";
}

def Tile_DescriptorOp : Tile_CheckedOp<"descriptor", [Pure, SameVariadicOperandSize]> {
  let summary = "Describes an array of rank 1 to 5 by its sizes and strides, in elements";
  let description = [{
    Outside the array, loads give 0 and stores do nothing. A tile that is loaded or stored has the shape
    of the box, less any of its leading 1s.
  }];
  let arguments = (ins Tile_Pointer:$base, Variadic<I64>:$sizes, Variadic<I64>:$strides);
  let results = (outs Tile_Descriptor:$result);
  let assemblyFormat = [{
    $base `,` `[` $sizes `]` `,` `[` $strides `]` attr-dict `:`
    custom<DescriptorTypes>(type($base), type($result))
  }];
}

def Tile_DescriptorLoadOp : Tile_CheckedOp<"descriptor_load"> {
  let summary = "Reads the box that starts at `coordinates`";
  let arguments = (ins Arg<Tile_Descriptor, "", [MemRead<Tile_GlobalMemory>]>:$descriptor,
                       Variadic<I32>:$coordinates);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $descriptor `[` $coordinates `]` attr-dict `:` qualified(type($descriptor)) `->` type($result)
  }];
}

def Tile_DescriptorGatherOp : Tile_CheckedOp<"descriptor_gather"> {
  let summary = "Reads the given rows of a matrix, from `column` on. The box is one row";
  let arguments = (ins Arg<Tile_Descriptor, "", [MemRead<Tile_GlobalMemory>]>:$descriptor,
                       Tile_Tile:$rows, I32:$column);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $descriptor `[` $rows `,` $column `]` attr-dict `:` qualified(type($descriptor)) `,` type($rows)
    `->` type($result)
  }];
}

def Tile_DescriptorStoreOp : Tile_CheckedOp<"descriptor_store"> {
  let summary = "Writes the box that starts at `coordinates`";
  let arguments = (ins Tile_Tile:$value,
                       Arg<Tile_Descriptor, "", [MemWrite<Tile_GlobalMemory>]>:$descriptor,
                       Variadic<I32>:$coordinates);
  let assemblyFormat = [{
    $value `,` $descriptor `[` $coordinates `]` attr-dict `:` type($value) `,`
    qualified(type($descriptor))
  }];
}

// Computation.

class Tile_CombiningOp<string mnemonic> : Tile_Op<mnemonic, [RecursiveMemoryEffects]> {
  let description = [{
    The body takes one scalar of each input for the left side, then the same for the right side, and
    yields their combination. It holds `arith` and `math` operations, and may use scalars from outside.
  }];
  let results = (outs Variadic<Tile_TileOrScalar>:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $inputs `along` $axis attr-dict-with-keyword `:` type($inputs) `->` type($results) $body
  }];
  let hasRegionVerifier = 1;
}

def Tile_ReduceOp : Tile_CombiningOp<"reduce"> {
  let summary = "Removes `axis`, combining in any order. A tile of rank 1 gives a scalar";
  let arguments = (ins Variadic<Tile_Tile>:$inputs, I64Attr:$axis);
  // Makes the body's block and its arguments, and leaves it empty.
  let builders = [OpBuilder<(ins "::mlir::ValueRange":$inputs, "int64_t":$axis)>];
}

def Tile_ScanOp : Tile_CombiningOp<"scan"> {
  let summary = "The inclusive prefixes along `axis`, from its end if `reverse`. The body is associative";
  let arguments = (ins Variadic<Tile_Tile>:$inputs, I64Attr:$axis, UnitAttr:$reverse);
  let builders = [OpBuilder<(ins "::mlir::ValueRange":$inputs, "int64_t":$axis,
                                 CArg<"bool", "false">:$reverse)>];
}

def Tile_YieldOp : Tile_Op<"yield", [Pure, Terminator, ReturnLike]> {
  let summary = "Ends the body of a tile operation";
  let arguments = (ins Variadic<Tile_Scalar>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
  let builders = [OpBuilder<(ins), [{ build($_builder, $_state, ::mlir::ValueRange()); }]>];
}

// A float of 8 bits or fewer is an `i8` code with a format: "e4m3", "e5m2", "e2m1" in the low four bits,
// or "e8m0", which is a power of two.

def Tile_EncodeOp : Tile_CheckedOp<"encode", [Pure, Elementwise, TypesMatchWith<"codes are bytes", "input",
    "result", "::heddle::tile::codesLike($_self)">]> {
  let summary = "The nearest code, with ties to even. It saturates, and e2m1 has no NaN";
  let arguments = (ins Tile_TileOrScalar:$input, StrAttr:$format);
  let results = (outs Tile_TileOrScalar:$result);
  let assemblyFormat = "$input `as` $format attr-dict `:` type($input)";
}

def Tile_DecodeOp : Tile_CheckedOp<"decode", [Pure, Elementwise, TypesMatchWith<"codes are bytes", "result",
    "input", "::heddle::tile::codesLike($_self)">]> {
  let summary = "What a code stands for, as `f16`, `bf16` or `f32`";
  let arguments = (ins Tile_TileOrScalar:$input, StrAttr:$format);
  let results = (outs Tile_TileOrScalar:$result);
  let assemblyFormat = "$input `from` $format attr-dict `:` type($result)";
}

def Tile_DotOp : Tile_CheckedOp<"dot", [Pure, AllTypesMatch<["accumulator", "result"]>]> {
  let summary = "accumulator + a * b, for [M, K] and [K, N], on tensor cores";
  let description = [{
    Operands of `f16`, `bf16` or `f32` accumulate in `f32`, and those of `i8` in `i32`. M is at least 16,
    N at least 8, and K at least 32 bytes. `f32` keeps its accuracy unless `tf32` is set.

    With `formats`, one for each side, the `i8` are codes and accumulate in `f32`. A byte holds two of
    e2m1, neighbours along K, with the first in its low half. `scales` then multiply blocks along K: they
    are [M, K / 32] and [N, K / 32] codes of e8m0, or [M, K / 16] and [N, K / 16] of e4m3.

    `a_in_tensor_memory` has sm_100a copy a loaded left side there, and free its shared memory.
  }];
  let arguments = (ins Tile_Tile:$a, Tile_Tile:$b, Tile_Tile:$accumulator, Variadic<Tile_Tile>:$scales,
                       UnitAttr:$tf32, UnitAttr:$unsigned_a, UnitAttr:$unsigned_b,
                       OptionalAttr<StrArrayAttr>:$formats, UnitAttr:$a_in_tensor_memory);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $a `,` $b `,` $accumulator attr-dict `:` type($a) `,` type($b) `->` type($result)
    (`scaled` $scales^ `:` type($scales))?
  }];
  let builders = [OpBuilder<(ins "::mlir::Value":$a, "::mlir::Value":$b, "::mlir::Value":$accumulator,
                                 CArg<"bool", "false">:$tf32, CArg<"bool", "false">:$unsignedA,
                                 CArg<"bool", "false">:$unsignedB),
                  [{ build($_builder, $_state, accumulator.getType(), a, b, accumulator,
                           ::mlir::ValueRange(), tf32, unsignedA, unsignedB, nullptr, false); }]>];
}

// Shared and tensor memory. Buffers are not carried by loops or chosen by branches: carry a slot's index.

def Tile_AllocOp : Tile_CheckedOp<"alloc"> {
  let summary = "An uninitialized buffer, which lives until its last use";
  let description = [{
    The compiler puts barriers between conflicting accesses to shared memory, unless the buffer is
    `synchronized`, which says that the kernel orders them itself.
  }];
  let arguments = (ins UnitAttr:$synchronized);
  let results = (outs Res<Tile_Buffer, "", [MemAlloc<Tile_OnChipMemory>]>:$result);
  let assemblyFormat = "(`synchronized` $synchronized^)? attr-dict `:` qualified(type($result))";
}

def Tile_SlotOp : Tile_CheckedOp<"slot", [Pure, TypesMatchWith<"the result is one slot", "ring",
    "result", "::llvm::cast<::heddle::tile::BufferType>($_self).withSlots(0)">]> {
  let summary = "A view of one tile of a ring";
  let arguments = (ins Tile_Buffer:$ring, I32:$index);
  let results = (outs Tile_Buffer:$result);
  let assemblyFormat = "$ring `[` $index `]` attr-dict `:` qualified(type($ring))";
}

def Tile_ReadOp : Tile_CheckedOp<"read"> {
  let summary = "Brings a buffer into registers";
  let arguments = (ins Arg<Tile_Slot, "", [MemRead<Tile_OnChipMemory>]>:$buffer);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$buffer attr-dict `:` qualified(type($buffer)) `->` type($result)";
  let builders = [OpBuilder<(ins "::mlir::Value":$buffer)>];
}

def Tile_WriteOp : Tile_CheckedOp<"write"> {
  let summary = "Fills a buffer from registers";
  let description = [{
    A matrix may be wider than a shared buffer, which then gets the columns from `column` on.
  }];
  let arguments = (ins Tile_Tile:$value, Arg<Tile_Slot, "", [MemWrite<Tile_OnChipMemory>]>:$buffer,
                       DefaultValuedAttr<I64Attr, "0">:$column);
  let assemblyFormat = "$value `,` $buffer attr-dict `:` type($value) `,` qualified(type($buffer))";
}

def Tile_CopyOp : Tile_CheckedOp<"copy"> {
  let summary = "Starts a masked load straight into shared memory, with zeros where `mask` is false";
  let arguments = (ins Arg<Tile_Pointer, "", [MemRead<Tile_GlobalMemory>]>:$base, Tile_Tile:$offsets,
                       Arg<Tile_Slot, "", [MemWrite<Tile_OnChipMemory>]>:$buffer,
                       Optional<Tile_Tile>:$mask);
  let assemblyFormat = [{
    $base `[` $offsets `]` (`if` $mask^)? `to` $buffer attr-dict `:`
    custom<StoreTypes>(ref($mask), type($base), type($offsets), type($mask), type($buffer))
  }];
}

def Tile_CopyCommitOp : Tile_Op<"copy_commit"> {
  let summary = "Makes a group, which may be empty, of the copies started since the last one";
  let assemblyFormat = "attr-dict";
}

def Tile_CopyWaitOp : Tile_Op<"copy_wait"> {
  let summary = "Waits until no more than `pending` of this thread's groups of copies are in flight";
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative]>:$pending);
  let assemblyFormat = "$pending attr-dict";
}

// Asynchronous products. `f32` operands are read as tf32. If `accumulate` is false, the accumulator
// counts as 0.

def Tile_WgmmaOp : Tile_CheckedOp<"wgmma", [AllTypesMatch<["accumulator", "result"]>,
    MemoryEffects<[MemRead<Tile_OnChipMemory>, MemWrite<Tile_OnChipMemory>]>]> {
  let summary = "Starts a product on sm_90a, as one group";
  let description = [{
    Until `tile.wgmma_wait` has passed it on, the result may only be carried by a loop or be the
    accumulator of another `tile.wgmma`.
  }];
  let arguments = (ins Tile_TileOrSlot:$a, Tile_Slot:$b, Tile_Tile:$accumulator,
                       Optional<I1>:$accumulate, UnitAttr:$unsigned_a, UnitAttr:$unsigned_b,
                       OptionalAttr<StrArrayAttr>:$formats);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $a `,` $b `,` $accumulator (`,` $accumulate^)? attr-dict `:` type($a) `,` qualified(type($b)) `->`
    type($result)
  }];
}

def Tile_WgmmaWaitOp : Tile_CheckedOp<"wgmma_wait"> {
  let summary = "Waits until no more than `pending` products are in flight, and passes on their results";
  let arguments = (ins Variadic<Tile_Tile>:$inputs, ConfinedAttr<I64Attr, [IntNonNegative]>:$pending);
  let results = (outs Variadic<Tile_Tile>:$results);
  let assemblyFormat = [{
    $pending (`,` $inputs^)? attr-dict custom<SameTypes>(type($inputs), type($results))
  }];
  let builders = [OpBuilder<(ins "::mlir::ValueRange":$inputs, "int64_t":$pending),
                  [{ build($_builder, $_state, inputs.getTypes(), inputs, pending); }]>];
}

def Tile_Tcgen05MmaOp : Tile_CheckedOp<"tcgen05_mma", [AttrSizedOperandSegments]> {
  let summary = "Starts a product on sm_100a, into tensor memory. `a` is in either memory";
  let description = [{ `scales` are what `tile.tcgen05_copy scales` has put in tensor memory. }];
  let arguments = (ins Arg<Tile_Slot, "", [MemRead<Tile_OnChipMemory>]>:$a,
                       Arg<Tile_Slot, "", [MemRead<Tile_OnChipMemory>]>:$b,
                       Arg<Tile_Slot, "", [MemRead<Tile_OnChipMemory>,
                                           MemWrite<Tile_OnChipMemory>]>:$accumulator,
                       Optional<I1>:$accumulate,
                       Arg<Variadic<Tile_Slot>, "", [MemRead<Tile_OnChipMemory>]>:$scales,
                       UnitAttr:$unsigned_a, UnitAttr:$unsigned_b, OptionalAttr<StrArrayAttr>:$formats);
  let assemblyFormat = [{
    $a `,` $b `,` $accumulator (`,` $accumulate^)? attr-dict `:` qualified(type($a)) `,`
    qualified(type($b)) `,` qualified(type($accumulator)) (`scaled` $scales^ `:` type($scales))?
  }];
}

def Tile_Tcgen05CopyOp : Tile_CheckedOp<"tcgen05_copy"> {
  let summary = "Starts a copy from shared to tensor memory, in order with the products";
  let description = [{
    It copies a matrix that could be a product's left side, with rows along K. Or it copies `scales`,
    which lie in blocks of 512 bytes: 128 rows by 4 columns, with row r at 16 * (r % 32) + 4 * (r / 32).
    Each quarter of the lanes gets all of them, so `to` is four times as wide.
  }];
  let arguments = (ins Arg<Tile_Slot, "", [MemRead<Tile_OnChipMemory>]>:$from,
                       Arg<Tile_Slot, "", [MemWrite<Tile_OnChipMemory>]>:$to, UnitAttr:$scales);
  let assemblyFormat = [{
    (`scales` $scales^)? $from `to` $to attr-dict `:` qualified(type($from)) `,` qualified(type($to))
  }];
}

def Tile_Tcgen05WaitOp : Tile_Op<"tcgen05_wait"> {
  let summary = "Waits for every `tile.tcgen05_mma` and `tile.tcgen05_copy` that these warps have started";
  let assemblyFormat = "attr-dict";
}
