// Warps that run different code, and the copies and barriers that connect them. sm_90a and later.

include "compiler/dialects/tile/base.td"

def Tile_WarpSpecializeOp : Tile_Op<"warp_specialize", [NoRegionArguments,
    HasParent<"::mlir::func::FuncOp">, SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "Runs its regions at once, each on warps of its own";
  let description = [{
    It ends its kernel. `tile.warps` counts the warps of each partition, from warp 0 on, and the first
    has the kernel's own count. `registers`, if given, is what each thread of a partition may use;
    partitions that share a group of four warps ask for the same. No tile is used from outside.
  }];
  let arguments = (ins StrArrayAttr:$names, OptionalAttr<DenseI32ArrayAttr>:$registers);
  let regions = (region VariadicRegion<SizedRegion<1>>:$partitions);
  let assemblyFormat = "$names attr-dict-with-keyword $partitions";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    static constexpr int kGroupWarps = 4;
    static constexpr int kMaxPartitions = 6;
    ::llvm::ArrayRef<int32_t> getWarps();
    /// Of all partitions, rounded up to whole groups.
    int getTotalWarps();
    ::llvm::StringRef getPartitionName(unsigned partition);
  }];
}

// Barriers in shared memory. A phase completes when all its arrivals and expected bytes have come.

def Tile_MbarriersOp : Tile_Op<"mbarriers", [HasParent<"::mlir::func::FuncOp">]> {
  let summary = "Barriers in phase 0, whose every phase takes this many arrivals";
  let description = [{ With `cluster`, the other blocks of the cluster may signal them. }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<1024>]>:$arrivals,
                       UnitAttr:$cluster);
  let results = (outs Res<Tile_Barriers, "", [MemAlloc<Tile_OnChipMemory>]>:$result);
  let assemblyFormat = "$arrivals (`cluster` $cluster^)? attr-dict `:` qualified(type($result))";
  let hasVerifier = 1;
}

class Tile_MbarrierOp<string mnemonic, dag more, string format> : Tile_Op<mnemonic> {
  let arguments = !con((ins Tile_Barriers:$barriers, I32:$index), more);
  let assemblyFormat =
      "$barriers `[` $index `]` " # format # " attr-dict `:` qualified(type($barriers))";
  let hasVerifier = 1;
}

def Tile_WaitOp : Tile_MbarrierOp<"wait", (ins I32:$parity), "`,` $parity"> {
  let summary = "Waits for the phase of this parity to complete. On a new barrier, 1 passes at once";
}

def Tile_ArriveOp : Tile_MbarrierOp<"arrive", (ins Optional<I1>:$condition, UnitAttr:$cluster),
                                    "(`cluster` $cluster^)? (`if` $condition^)?"> {
  let summary = "Each warp arrives once; with `cluster`, in every block of the cluster";
}

def Tile_ExpectOp : Tile_MbarrierOp<"expect",
    (ins ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<1048575>]>:$bytes), "`,` $bytes"> {
  let summary = "Each warp arrives once, and the phase also waits for this many bytes to be copied";
}

def Tile_ExpectCopiesOp : Tile_MbarrierOp<"expect_copies", (ins), ""> {
  let summary = "The phase also waits for every `tile.copy` that these warps have started";
  let description = [{ It is not an arrival, so it comes before their own. }];
}

def Tile_CommitOp : Tile_MbarrierOp<"commit", (ins UnitAttr:$cluster), "(`cluster` $cluster^)?"> {
  let summary = "One arrival, once every tcgen05 product and copy that these warps have started is complete";
}

def Tile_ProxyFenceOp : Tile_Op<"proxy_fence"> {
  let summary = "Orders a thread's accesses to shared memory before later TMA copies and products";
  let assemblyFormat = "attr-dict";
}

def Tile_TakeTurnOp : Tile_Op<"take_turn"> {
  let summary = "Waits for this group of four warps' turn. The partition's first group starts";
  let assemblyFormat = "attr-dict";
}

def Tile_PassTurnOp : Tile_Op<"pass_turn"> {
  let summary = "Gives the turn to the partition's next group";
  let assemblyFormat = "attr-dict";
}

// TMA. The box of a tensor map is what one instruction moves: a slab of a buffer, or part of one.

class Tile_MapOp<string mnemonic, list<Trait> traits, dag more, string format>
    : Tile_Op<mnemonic, !listconcat(traits, [SameVariadicOperandSize,
        TypesMatchWith<"the base points to elements", "result", "base",
                       "PointerType::get(elementOf($_self))">])> {
  let arguments = !con((ins Tile_Pointer:$base, Variadic<I64>:$sizes, Variadic<I64>:$strides,
                            I64Attr:$swizzle), more);
  let results = (outs Tile_Descriptor:$result);
  let assemblyFormat = "$base `,` `[` $sizes `]` `,` `[` $strides `]` `swizzle` $swizzle " # format #
                       " attr-dict `:` qualified(type($result))";
  let hasVerifier = 1;
}

def Tile_TensorMapOp : Tile_MapOp<"tensor_map", [Pure], (ins), ""> {
  let summary = "A tensor map that the host encodes, so its operands follow from the kernel's arguments";
}

def Tile_BuildTensorMapOp : Tile_MapOp<"build_tensor_map", [],
    (ins I32:$slot, ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<64>]>:$slots, I1:$isNew),
    "`in` $slot `of` $slots `if` $isNew"> {
  let summary = "Writes a tensor map into a ring in global memory, for these warps alone to use";
  let description = [{
    Sizes are positive, and no copy in flight still uses the slot. It needs 128 `tile.scratch_bytes`.
    If `isNew` is false, the slot already holds this map.
  }];
}

def Tile_TmaLoadOp : Tile_Op<"tma_load"> {
  let summary = "Starts filling a buffer, and counts its bytes on a barrier";
  let description = [{
    With `multicast`, each block of the cluster fetches an equal share of the rows for all of them.
  }];
  let arguments = (ins Arg<Tile_Descriptor, "", [MemRead<Tile_GlobalMemory>]>:$map,
                       Variadic<I32>:$coordinates,
                       Arg<Tile_Slot, "", [MemWrite<Tile_OnChipMemory>]>:$buffer,
                       Tile_Barriers:$barriers, I32:$index, UnitAttr:$multicast);
  let assemblyFormat = [{
    $map `[` $coordinates `]` `to` $buffer `,` $barriers `[` $index `]` (`multicast` $multicast^)?
    attr-dict `:` qualified(type($map)) `,` qualified(type($buffer)) `,` qualified(type($barriers))
  }];
  let hasVerifier = 1;
}

def Tile_TmaGatherOp : Tile_Op<"tma_gather"> {
  let summary = "The same, from the rows that another buffer lists";
  let arguments = (ins Arg<Tile_Descriptor, "", [MemRead<Tile_GlobalMemory>]>:$map,
                       Arg<Tile_Slot, "", [MemRead<Tile_OnChipMemory>]>:$rows, I32:$column,
                       Arg<Tile_Slot, "", [MemWrite<Tile_OnChipMemory>]>:$buffer,
                       Tile_Barriers:$barriers, I32:$index);
  let assemblyFormat = [{
    $map `[` $rows `,` $column `]` `to` $buffer `,` $barriers `[` $index `]` attr-dict `:`
    qualified(type($map)) `,` qualified(type($rows)) `,` qualified(type($buffer)) `,`
    qualified(type($barriers))
  }];
  let hasVerifier = 1;
}

def Tile_TmaStoreOp : Tile_Op<"tma_store"> {
  let summary = "Starts storing a buffer, as one group. Coordinates are not negative";
  let arguments = (ins Arg<Tile_Slot, "", [MemRead<Tile_OnChipMemory>]>:$buffer,
                       Arg<Tile_Descriptor, "", [MemWrite<Tile_GlobalMemory>]>:$map,
                       Variadic<I32>:$coordinates);
  let assemblyFormat = [{
    $buffer `,` $map `[` $coordinates `]` attr-dict `:` qualified(type($buffer)) `,`
    qualified(type($map))
  }];
  let hasVerifier = 1;
}

def Tile_TmaStoreWaitOp : Tile_Op<"tma_store_wait"> {
  let summary = "Waits until all but `pending` stores have read their buffers, or are `complete`";
  let description = [{ Only the thread that started them waits. }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative]>:$pending, UnitAttr:$complete);
  let assemblyFormat = "$pending (`complete` $complete^)? attr-dict";
}
