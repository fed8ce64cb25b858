include "compiler/dialects/graph/base.td"

def Cuda_Dialect : Dialect {
  let name = "cuda";
  let cppNamespace = "::heddle::gpu";
  let summary = "Primitives that run on tensor cores";
  let dependentDialects = ["::heddle::graph::GraphDialect"];
}

class Cuda_Op<string mnemonic, list<Trait> traits = []>
    : Op<Cuda_Dialect, mnemonic, [Pure, DeclareOpInterfaceMethods<Graph_Primitive>] # traits> {
  let results = (outs Graph_Tensor:$result);
  let hasVerifier = 1;
}

def Cuda_GemmOp : Cuda_Op<"gemm", [Graph_Reduction]> {
  let summary = "A contraction or dense convolution whose right side has its depth last";
  let description = [{
    `input` is [batch..., rows..., C] and the result [batch..., rows..., N]. `window` slides along the
    last row dimensions. `weights` is [batch..., N, depth], where depth counts the taps and then C, and
    may end in zeros that align its rows. The operands have one type: `i8` for a result of `i32`, or a
    float no wider than `f32`.
  }];
  let arguments = (ins Graph_Tensor:$input, Graph_Tensor:$weights, DenseI64ArrayAttr:$window,
                       DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let extraClassDeclaration = [{ int64_t getBatchRank(); }];
}
