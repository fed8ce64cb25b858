// The operations that compute tensors.

#ifndef HEDDLE_GRAPH_PRIMITIVES_TD
#define HEDDLE_GRAPH_PRIMITIVES_TD

include "compiler/dialects/graph/base.td"

def Graph_ConstantOp : Graph_Op<"constant", [Pure, AllTypesMatch<["value", "result"]>]> {
  let summary = "Dense elements, or a resource that points at weights outside the IR";
  let arguments = (ins ElementsAttr:$value);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "attr-dict $value";
  let builders = [OpBuilder<(ins "::mlir::ElementsAttr":$value),
                            [{ build($_builder, $_state, value.getType(), value); }]>];
}

def Graph_SizesOp : Graph_Op<"sizes", [Pure]> {
  let summary = "An integer tensor that holds the values of expressions";
  let arguments = (ins Graph_Dims:$values);
  let results = (outs RankedTensorOf<[I32, I64]>:$result);
  let assemblyFormat = "$values attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Graph_IotaOp : Graph_PrimitiveOp<"iota"> {
  let summary = "Each element's own coordinate along an axis";
  let arguments = (ins I64Attr:$axis);
  let results = (outs Graph_Indices:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Graph_MapOp : Graph_PrimitiveOp<"map", [IsolatedFromAbove]> {
  let summary = "A scalar function, applied to operands of the result's shape";
  let description = [{
    The body holds `arith` and `math` operations and `graph.quantize`. No value traps: integer
    division by zero gives an unspecified number, and conversion to an integer saturates.
  }];
  let arguments = (ins Variadic<Graph_Tensor>:$inputs);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "`(` $inputs `)` attr-dict `:` functional-type($inputs, results) $body";
}

def Graph_QuantizeOp : Graph_Op<"quantize", [Pure]> {
  let summary = "Scalar: clamp(roundeven(input) + zero_point, low, high), as an integer";
  let description = [{
    The result holds the low bits of that number, so `high = 255` suits `i8`. NaN gives `low`.
    Bounds, less the zero point, lie within 2^22. One operation rather than five, because it cancels
    against the widening that the next layer starts with.
  }];
  let arguments = (ins F32:$input, SI32Attr:$zero_point, SI32Attr:$low, SI32Attr:$high);
  let results = (outs AnyTypeOf<[I8, I16, I32]>:$result);
  let assemblyFormat = "$input `+` $zero_point `in` `[` $low `,` $high `]` attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Graph_YieldOp : Graph_Op<"yield", [Pure, Terminator, ReturnLike]> {
  let summary = "Ends the body of a map, a composite or a fusion";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

// Views.

class Graph_ViewOp<string mnemonic, list<string> methods = []> : Graph_PrimitiveOp<mnemonic,
    [SameOperandsAndResultElementType, DeclareOpInterfaceMethods<Graph_View, methods>]>;

def Graph_ReshapeOp : Graph_ViewOp<"reshape", ["getDestination"]> {
  let summary = "The same elements in row-major order, in another shape";
  let description = [{ Symbolic element counts must be equal at run time: see `graph.require`. }];
  let arguments = (ins Graph_Tensor:$input);
}

def Graph_TransposeOp : Graph_ViewOp<"transpose", ["getDestination"]> {
  let summary = "Result dimension i is input dimension permutation[i]";
  let arguments = (ins Graph_Tensor:$input, DenseI64ArrayAttr:$permutation);
}

def Graph_BroadcastOp : Graph_ViewOp<"broadcast"> {
  let summary = "Repeats dimensions of size 1; the rank stays";
  let arguments = (ins Graph_Tensor:$input);
}

def Graph_SliceOp : Graph_ViewOp<"slice"> {
  let summary = "result[i] = input[starts + i * strides], which must lie inside the input";
  let arguments = (ins Graph_Tensor:$input, Graph_Dims:$starts, DenseI64ArrayAttr:$strides);
}

// Other data movement.

def Graph_PadOp : Graph_PrimitiveOp<"pad", [SameOperandsAndResultElementType]> {
  let summary = "The input at offset `low`, surrounded by `fill`";
  let arguments = (ins Graph_Tensor:$input, Graph_Dims:$low, TypedAttrInterface:$fill);
}

def Graph_ConcatOp : Graph_PrimitiveOp<"concat", [SameOperandsAndResultElementType]> {
  let summary = "The inputs, one after another along an axis";
  let arguments = (ins Variadic<Graph_Tensor>:$inputs, I64Attr:$axis);
}

def Graph_GatherOp : Graph_PrimitiveOp<"gather"> {
  let summary = "Reads the source with some coordinates replaced by data";
  let description = [{
    All tensors have one rank, and each of `indices` has the result's shape. The element at a
    position is the source's at the same position, with coordinate `axes[k]` replaced by the element
    of `indices[k]`. Every other kind of gather is this one between reshapes and broadcasts, which
    cost nothing. Indices are clamped into the source; `graph.check` makes that an error instead.
  }];
  let arguments = (ins Graph_Tensor:$source, Variadic<Graph_Indices>:$indices,
                       DenseI64ArrayAttr:$axes);
}

def Graph_ScatterOp
    : Graph_PrimitiveOp<"scatter", [DeclareOpInterfaceMethods<Graph_Primitive, ["needsStored"]>]> {
  let summary = "The mirror of gather: writes updates, in row-major order, over a copy of `base`";
  let description = [{
    Each of `indices` has the shape of `updates`. An update replaces the old element, or joins it by
    `combiner`. One that falls outside the base is dropped.
  }];
  let arguments = (ins Graph_Tensor:$base, Graph_Tensor:$updates, Variadic<Graph_Indices>:$indices,
                       DenseI64ArrayAttr:$axes, OptionalAttr<Graph_Combiner>:$combiner);
  let assemblyFormat = "($combiner^)? operands attr-dict `:` functional-type(operands, results)";
}

// Reductions. Over nothing, each gives its combiner's identity.

class Graph_CombiningOp<string mnemonic, list<Trait> traits = []>
    : Graph_PrimitiveOp<mnemonic, traits> {
  let assemblyFormat = "$combiner operands attr-dict `:` functional-type(operands, results)";
}

def Graph_ReduceOp : Graph_CombiningOp<"reduce", [Graph_Reduction, SameOperandsAndResultElementType]> {
  let summary = "Combines along ascending `axes`, which stay as dimensions of size 1";
  let arguments = (ins Graph_Tensor:$input, Graph_Combiner:$combiner, DenseI64ArrayAttr:$axes);
}

def Graph_PoolOp : Graph_CombiningOp<"pool", [Graph_Reduction, SameOperandsAndResultElementType]> {
  let summary = "Combines over a window that slides inside the input, in every dimension";
  let arguments = (ins Graph_Tensor:$input, Graph_Combiner:$combiner, DenseI64ArrayAttr:$window,
                       DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations);
}

def Graph_ContractOp : Graph_PrimitiveOp<"contract", [Graph_Reduction]> {
  let summary = "[batch..., rows..., K] times [batch..., K, N] gives [batch..., rows..., N]";
  let description = [{
    The rank of `rhs` sets the number of batch dimensions. Floats have one type throughout. Integer
    operands may be narrower than the result, each in its own way.
  }];
  let arguments = (ins Graph_Tensor:$lhs, Graph_Tensor:$rhs);
}

def Graph_ConvOp : Graph_PrimitiveOp<"conv", [Graph_Reduction]> {
  let summary = "[N, spatial..., C] with [taps..., C / groups, F] gives [N, spatial..., F]";
  let description = [{
    The window stays inside the input: padding is a `graph.pad` in front. A depthwise convolution has
    as many groups as channels. Element types are as in `graph.contract`.
  }];
  let arguments = (ins Graph_Tensor:$input, Graph_Tensor:$filter, DenseI64ArrayAttr:$strides,
                       DenseI64ArrayAttr:$dilations, I64Attr:$groups);
}

def Graph_AttentionOp
    : Graph_PrimitiveOp<"attention", [IsolatedFromAbove, AttrSizedOperandSegments]> {
  let summary = "softmax(beta * logits) times the values, with no tensor of scores in between";
  let description = [{
    `queries` is [batch..., M, D], `keys` [batch..., L, D], `values` [batch..., L, E] and the result
    [batch..., M, E], all floats no wider than `f32`. The body turns a query's product with a key, and
    the elements of `extras` ([batch..., M, L], such as a mask), into a logit. `beta` is positive.
    `visible` has an element for each `block` of queries by keys, which is false only if the logits
    there get no weight.
  }];
  let arguments = (ins Graph_Tensor:$queries, Graph_Tensor:$keys, Graph_Tensor:$values,
                       Variadic<Graph_Tensor>:$extras, Optional<RankedTensorOf<[I1]>>:$visible,
                       F64Attr:$beta, OptionalAttr<DenseI64ArrayAttr>:$block);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    `(` $queries `,` $keys `,` $values (`,` $extras^)? `)` (`where` $visible^)? attr-dict `:`
    functional-type(operands, results) $body
  }];
}

// Operations along a whole axis.

def Graph_ScanOp : Graph_CombiningOp<"scan", [AllTypesMatch<["input", "result"]>]> {
  let summary = "The inclusive running combination along an axis";
  let arguments = (ins Graph_Tensor:$input, Graph_Combiner:$combiner, I64Attr:$axis);
}

def Graph_SortOp : Graph_PrimitiveOp<"sort"> {
  let summary = "The positions of the first elements of each last-axis row, in sorted order";
  let description = [{ Stable. A result shorter than the input keeps the top entries only. }];
  let arguments = (ins Graph_Tensor:$input, UnitAttr:$descending);
  let results = (outs Graph_Indices:$result);
}

def Graph_FftOp : Graph_PrimitiveOp<"fft"> {
  let summary = "The forward Fourier transform of [..., n, 1] (real) or [..., n, 2] (complex)";
  let description = [{ The result, [..., bins, 2], holds the first bins. `n` is static. }];
  let arguments = (ins Graph_Tensor:$input);
}

#endif
