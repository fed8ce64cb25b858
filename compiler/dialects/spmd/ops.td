include "compiler/dialects/graph/base.td"

def Spmd_Dialect : Dialect {
  let name = "spmd";
  let cppNamespace = "::heddle::spmd";
  let summary = "Layouts on a mesh, and communication between its devices";
  let description = [{
    Before sharding, tensors are whole. The attribute `spmd.layout` gives the layout of an argument,
    a result or a `graph.variable`, and `spmd.reshard` that of any other value.

    After sharding there is a function for each mesh. Its tensors are one device's blocks, and the
    symbol `device` is that device's position in the mesh. `spmd.whole` keeps the type that a port or
    variable had before.
  }];
  let dependentDialects = ["::heddle::graph::GraphDialect"];
  let useDefaultAttributePrinterParser = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let hasOperationAttrVerify = 1;
}

def Spmd_Layout : AttrDef<Spmd_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "a layout and its mesh, such as <\"[x,-] on x=2\">";
  let parameters = (ins AttrParameter<"::heddle::Layout", "", "const ::heddle::Layout&">:$value);
  let hasCustomAssemblyFormat = 1;
}

def Spmd_ReshardOp : Op<Spmd_Dialect, "reshard", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "The same tensor in a given layout, on any mesh";
  let description = [{ `inserted` marks one that the compiler added, rather than the user. }];
  let arguments = (ins Graph_Tensor:$input, Spmd_Layout:$layout, UnitAttr:$inserted);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "(`inserted` $inserted^)? $input `to` $layout attr-dict `:` type($input)";
  let hasVerifier = 1;
}

// It has effects, so that every device keeps its collectives, and in one order.
def Spmd_CollectiveOp : Op<Spmd_Dialect, "collective"> {
  let summary = "Gives each device a box of a tensor whose blocks lie on other devices";
  let description = [{
    Along a dimension of the whole tensor, of extent `sizes[d]`, the device with index i in `from`
    holds `blocks[d]` elements from `i * blocks[d]`. The device with index j in `to` gets
    `lengths[d]` elements from `j * steps[d] + offsets[d]`, with `fill` wherever that is outside the
    tensor. Blocks are joined by `combiner` along the axes that are pending in `from` and not in `to`.

    `kind` names the pattern that this amounts to. Between two meshes, the function of one has the
    operation with no result and that of the other has it with no input, and `step` pairs them.
  }];
  let arguments = (ins StrAttr:$kind, Optional<Graph_Tensor>:$input, Spmd_Layout:$from,
                       Spmd_Layout:$to, Graph_Dims:$sizes, Graph_Dims:$blocks, Graph_Dims:$steps,
                       Graph_Dims:$offsets, Graph_Dims:$lengths, TypedAttrInterface:$fill,
                       Graph_Combiner:$combiner, OptionalAttr<I64Attr>:$step);
  let results = (outs Optional<Graph_Tensor>:$result);
  let assemblyFormat = [{
    $kind `(` $input `)` `from` $from `to` $to `by` $combiner attr-dict `:`
    functional-type($input, results)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The axes of `from` along which blocks are joined.
    ::heddle::Layout::Axes getReducedAxes();
    /// The elements that reach one device from others.
    ::heddle::Expr getMovedElements();
  }];
}
