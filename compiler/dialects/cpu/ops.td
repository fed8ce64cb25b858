include "compiler/dialects/graph/base.td"

def Cpu_Dialect : Dialect {
  let name = "cpu";
  let cppNamespace = "::heddle::cpu";
  let summary = "Primitives on operands that are laid out for CPU kernels";
  let dependentDialects = ["::heddle::graph::GraphDialect"];
}

def Cpu_GemmOp : Op<Cpu_Dialect, "gemm",
    [Pure, DeclareOpInterfaceMethods<Graph_Primitive, ["needsStored"]>, Graph_Reduction]> {
  let summary = "A contraction or dense convolution whose right side is packed into panels";
  let description = [{
    `input` is [batch..., rows..., C] and the result [batch..., rows..., N]. A window slides along the
    last row dimensions, one for each stride. `panels` is [batch..., ceil(N / width), taps...,
    C / group, width, group]: the kernel walks one panel front to back, and the instruction `dot`
    multiplies `group` neighbouring channels. With `channels_first`, `input` is stored with its last
    two dimensions swapped.

    With `bits`, a byte of the panels holds unsigned codes for `8 / bits` successive steps along C, the
    first in its low bits, and a weight is its code plus `offset`. With `scales`, which are [batch...,
    panels, blocks, width], C is cut into equal blocks, and each block's sum is scaled into a float.
    A second tensor of scales, [batch..., rows..., blocks], is the input's.
  }];
  let arguments = (ins Graph_Tensor:$input, Graph_Tensor:$panels, Variadic<Graph_Tensor>:$all_scales,
                       DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations, StrAttr:$dot,
                       UnitAttr:$channels_first, DefaultValuedAttr<I64Attr, "0">:$bits,
                       DefaultValuedAttr<SI32Attr, "0">:$offset);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    mlir::Value getScales() { return getAllScales().empty() ? nullptr : getAllScales()[0]; }
    mlir::Value getInputScales() { return getAllScales().size() < 2 ? nullptr : getAllScales()[1]; }
    int64_t getBatchRank();
    int64_t getWidth();
    int64_t getGroup();
    int64_t getCodesInElement();
  }];
}

def Cpu_TileTransformOp : Op<Cpu_Dialect, "tile_transform",
    [Pure, AllElementTypesMatch<["input", "result"]>, DeclareOpInterfaceMethods<Graph_Primitive>]> {
  let summary = "M * tile * transpose(M), for each channel of the square tiles of an image";
  let description = [{
    `input` is [N, H, W, C] and the result [N, down, across, p, p, C]. `matrix` is M, row-major with p
    rows and a column for each pixel along a tile's side. Tiles start `stride` apart. A result of
    [N, down, W, p, 1, C] is M * tile instead, for tiles of one column.

    As the last step of Winograd's convolution, it may have three `direct` operands: flags
    [N, down, across, 1], an image and a filter. A flagged tile is their plain convolution instead.
  }];
  let arguments = (ins Graph_Tensor:$input, Variadic<Graph_Tensor>:$direct,
                       DenseF64ArrayAttr:$matrix, I64Attr:$stride);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{ int64_t getTileSize(); bool isSquare(); }];
}
