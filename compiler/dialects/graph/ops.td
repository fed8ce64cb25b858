// The operations that structure a program: state, checks, calls and kernels.

include "compiler/dialects/graph/primitives.td"

class Graph_RegionOp<string mnemonic> : Graph_Op<mnemonic, [Pure, IsolatedFromAbove]> {
  let results = (outs Variadic<Graph_Tensor>:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "`(` $inputs `)` attr-dict `:` functional-type($inputs, $results) $body";
  let hasVerifier = 1;
}

def Graph_CompositeOp : Graph_RegionOp<"composite"> {
  let summary = "A well-known function, such as softmax, that carries its decomposition";
  let arguments = (ins Variadic<Graph_Tensor>:$inputs, StrAttr:$name);
}

def Graph_FusionOp : Graph_RegionOp<"fusion"> {
  let summary = "Primitives that run as one loop nest, or fusions that run as one kernel";
  let arguments = (ins Variadic<Graph_Tensor>:$inputs);
}

def Graph_DispatchOp : Graph_Op<"dispatch", [Pure]> {
  let summary = "Runs a compiled kernel, which writes every element of each result";
  let description = [{
    `kernel` is the position in the executable's table. `sizes` and `units` are as in the kernel ABI;
    `units` may be 0. `cost` estimates nanoseconds on one core. The location names the source
    operators. No result may share memory with an input, but for this: the first results start as
    copies of the inputs from `tied` on, which the kernel never reads, and it changes parts of them.
  }];
  let arguments = (ins Variadic<Graph_Tensor>:$inputs, I64Attr:$kernel, StrAttr:$name,
                       Graph_Dims:$sizes, Graph_Dim:$units, Graph_Dim:$cost, Graph_Dim:$flops,
                       OptionalAttr<I64Attr>:$tied);
  let results = (outs Variadic<Graph_Tensor>:$results);
  let assemblyFormat = "$name `(` $inputs `)` attr-dict `:` functional-type($inputs, $results)";
}

def Graph_PinOp : Graph_Op<"pin", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "A constant that the module holds as it is: nothing that reads it is folded";
  let arguments = (ins Graph_Tensor:$input);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

// State.

def Graph_VariableOp : Graph_Op<"variable", [Symbol, HasParent<"::mlir::ModuleOp">]> {
  let summary = "A tensor of static shape that outlives a call and that all functions share";
  let description = [{ It starts as `initial`, or as zeros. }];
  let arguments = (ins SymbolNameAttr:$sym_name, TypeAttrOf<Graph_Tensor>:$type,
                       OptionalAttr<ElementsAttr>:$initial);
  let assemblyFormat = "$sym_name `:` $type (`=` $initial^)? attr-dict";
  let hasVerifier = 1;
}

def Graph_ReadOp : Graph_Op<"read", [MemoryEffects<[MemRead]>,
                                     DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "A variable's present value, which later writes leave as it is";
  let arguments = (ins FlatSymbolRefAttr:$variable);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$variable attr-dict `:` type($result)";
}

def Graph_WriteOp : Graph_Op<"write", [MemoryEffects<[MemWrite]>,
                                       DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Replaces a variable's value";
  let arguments = (ins FlatSymbolRefAttr:$variable, Graph_Tensor:$value);
  let assemblyFormat = "$variable `,` $value attr-dict `:` type($value)";
}

// Between tensors and the host program.

def Graph_CallOp : Graph_Op<"call"> {
  let summary = "Calls a function that the runtime or the user provides";
  let description = [{
    `config` holds opaque bytes for the callee. A result dimension that is a bare symbol, not bound
    so far, is bound to the size that the callee chooses.
  }];
  let arguments = (ins StrAttr:$callee, Variadic<Graph_Tensor>:$inputs, StrAttr:$config);
  let results = (outs Variadic<Graph_Tensor>:$results);
  let assemblyFormat = "$callee `(` $inputs `)` attr-dict `:` functional-type($inputs, $results)";
}

def Graph_DefineDimOp : Graph_Op<"define_dim"> {
  let summary = "Binds a symbol to the only element of a tensor; fails outside [0, 2^31)";
  let arguments = (ins I64Attr:$symbol, RankedTensorOf<[I32, I64]>:$value);
  let assemblyFormat = "$symbol `=` $value attr-dict `:` type($value)";
  let hasVerifier = 1;
}

def Graph_RebindOp : Graph_Op<"rebind", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Gives a tensor the type in which `scf` carries it";
  let description = [{
    Only `scf` operations and their terminators use the result. Its type has bare symbols where the
    shape differs between branches or iterations; they take the input's sizes when control passes.
  }];
  let arguments = (ins Graph_Tensor:$input);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Graph_ConditionOp : Graph_Op<"condition", [Pure]> {
  let summary = "The only element of a tensor, for `scf` to branch on";
  let arguments = (ins RankedTensorOf<[I1]>:$value);
  let results = (outs I1:$result);
  let assemblyFormat = "$value attr-dict `:` type($value)";
  let hasVerifier = 1;
}

def Graph_RequireOp : Graph_Op<"require"> {
  let summary = "Fails with `message` unless every expression is at least 0";
  let arguments = (ins Graph_Dims:$nonnegative, StrAttr:$message);
  let assemblyFormat = "$nonnegative `,` $message attr-dict";
}

def Graph_CheckOp : Graph_Op<"check"> {
  let summary = "Fails with `message` unless the only element of a tensor is true";
  let arguments = (ins RankedTensorOf<[I1]>:$value, StrAttr:$message);
  let assemblyFormat = "$value `,` $message attr-dict `:` type($value)";
  let hasVerifier = 1;
}
