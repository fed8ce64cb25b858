#ifndef HEDDLE_GRAPH_BASE_TD
#define HEDDLE_GRAPH_BASE_TD

include "compiler/dialects/graph/interfaces.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Graph_Dialect : Dialect {
  let name = "graph";
  let cppNamespace = "::heddle::graph";
  let summary = "Whole-tensor primitives with static or symbolic shapes";
  let description = [{
    Tensors are builtin ranked tensors of `i1` (stored as a byte), signless integers or floats.
    Signedness and quantization are scalar arithmetic in a `graph.map`, and a complex number is a
    last dimension of 2. A shape with symbols is spelled out in the encoding:
    `tensor<?x8xf32, #graph.dims<[2 * s0, 8]>>`.

    Symbols belong to a function. Each is bound once, before its uses: as a bare dimension of an
    argument, of a `graph.call` result or of a value that `scf` carries, or by `graph.define_dim`.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::math::MathDialect",
                           "::mlir::func::FuncDialect", "::mlir::scf::SCFDialect"];
  let useDefaultAttributePrinterParser = 1;
}

def Graph_Dims : AttrDef<Graph_Dialect, "Dims"> {
  let mnemonic = "dims";
  let summary = "a list of integer expressions over symbols";
  let parameters = (ins "::llvm::ArrayRef<::heddle::Expr>":$values);
  let genStorageClass = 0;
  let hasCustomAssemblyFormat = 1;
}

def Graph_Dim : AttrDef<Graph_Dialect, "Dim"> {
  let mnemonic = "dim";
  let summary = "an integer expression over symbols";
  let parameters = (ins "::heddle::Expr":$value);
  let hasCustomAssemblyFormat = 1;
}

// On i1, add and max mean "or", and mul and min mean "and". Integers are signed.
def Graph_Combiner : I32EnumAttr<"Combiner", "how two elements become one", [
    I32EnumAttrCase<"Add", 0, "add">, I32EnumAttrCase<"Mul", 1, "mul">,
    I32EnumAttrCase<"Max", 2, "max">, I32EnumAttrCase<"Min", 3, "min">]> {
  let cppNamespace = "::heddle::graph";
}

def Graph_Tensor : RankedTensorOf<[I1, I8, I16, I32, I64, F16, BF16, F32, F64]>;
def Graph_Indices : RankedTensorOf<[I32]>;

class Graph_Op<string mnemonic, list<Trait> traits = []> : Op<Graph_Dialect, mnemonic, traits>;

class Graph_PrimitiveOp<string mnemonic, list<Trait> traits = []>
    : Graph_Op<mnemonic, [Pure, DeclareOpInterfaceMethods<Graph_Primitive>] # traits> {
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

#endif
