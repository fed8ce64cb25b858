include "compiler/dialects/graph/base.td"

def Cuda_Dialect : Dialect {
  let name = "cuda";
  let cppNamespace = "::heddle::gpu";
  let summary = "Primitives in the forms that GPU kernels compute";
  let dependentDialects = ["::heddle::graph::GraphDialect"];
}

class Cuda_Op<string mnemonic, list<Trait> traits = []>
    : Op<Cuda_Dialect, mnemonic, [Pure, DeclareOpInterfaceMethods<Graph_Primitive>] # traits> {
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def Cuda_GemmOp : Cuda_Op<"gemm", [Graph_Reduction]> {
  let summary = "A contraction or dense convolution whose right side has its depth last";
  let description = [{
    `input` is [batch..., rows..., C] and the result [batch..., rows..., N]. `window` slides along the
    last row dimensions. `weights` is [batch..., N, depth], where depth counts the taps and then C, and
    may end in zeros that align its rows. The operands have one type: `i8` for a result of `i32`, codes
    of e4m3 in `i8` for one of `f32`, or a float no wider than `f32`.

    Or the input is `f32` and the weights are `bf16`, for a product at f32's accuracy. The weights are then
    either their three planes, one after another along N, or whole numbers. Those may have `scales`,
    [batch..., blocks, N], for equal blocks of the depth.
  }];
  let arguments = (ins Graph_Tensor:$input, Graph_Tensor:$weights, Optional<Graph_Tensor>:$scales,
                       DenseI64ArrayAttr:$window, DenseI64ArrayAttr:$strides,
                       DenseI64ArrayAttr:$dilations);
  let hasVerifier = 1;
  let extraClassDeclaration = [{ int64_t getBatchRank(); }];
}

def Cuda_GemvOp : Cuda_Op<"gemv", [Graph_Reduction]> {
  let summary = "A contraction of a few rows with weights that are widened as they are read";
  let description = [{
    `input` is [batch..., rows..., K] and the result [batch..., rows..., N]. `weights` is
    [batch..., N, K], with rows padded to 16 bytes. Weights of `i32` are [batch..., N / 8, K] instead, and
    hold eight neighbours along N as unsigned codes of four bits, from the low end. `offset` is added to
    integers. `scales` is [batch..., N / 8, blocks, 8], for equal blocks of K.
  }];
  let arguments = (ins Graph_Tensor:$input, Graph_Tensor:$weights, Optional<Graph_Tensor>:$scales,
                       SI64Attr:$offset);
  let extraClassDeclaration = [{
    static constexpr int64_t kCodesInWord = 8;
    int64_t getBatchRank();
  }];
}

def Cuda_AttentionPartsOp : Cuda_Op<"attention_parts", [IsolatedFromAbove, AttrSizedOperandSegments]> {
  let summary = "`graph.attention` over each of several shares of the keys, before it is normalized";
  let description = [{
    The result is [batch..., M, parts, E + 2], of `f32`: the weighted sums of the values, the largest
    logit, and the total weight. A logit that large has a weight of 1.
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

def Cuda_MergePartsOp : Cuda_Op<"merge_parts"> {
  let summary = "Attention's result, [batch..., M, E], from its parts";
  let arguments = (ins Graph_Tensor:$parts, F64Attr:$beta);
}

// One pass of a radix sort. An item is an `i64`, whose high half is a key. The key's low four bits are
// its digit. `items` is [rows, chunks * 512].

def Cuda_CountDigitsOp : Cuda_Op<"count_digits"> {
  let summary = "How many items of each chunk have each digit: [rows, 16 * chunks], with the digit first";
  let arguments = (ins Graph_Tensor:$items);
  let extraClassDeclaration = [{
    static constexpr int64_t kDigitBits = 4;
    static constexpr int64_t kDigits = 1 << kDigitBits;
    static constexpr int64_t kChunk = 512;
  }];
}

def Cuda_SortDigitsOp : Cuda_Op<"sort_digits"> {
  let summary = "Each row in a stable order of digits, with its keys rotated to their next digit";
  let description = [{ `ends` holds the running sums of `cuda.count_digits`. }];
  let arguments = (ins Graph_Tensor:$items, Graph_Tensor:$ends);
}
