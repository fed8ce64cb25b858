#ifndef HEDDLE_GRAPH_INTERFACES_TD
#define HEDDLE_GRAPH_INTERFACES_TD

include "mlir/IR/OpBase.td"

def Graph_Primitive : OpInterface<"Primitive"> {
  let cppNamespace = "::heddle::graph";
  let description = [{
    A pure operation with one tensor result that says how it indexes its operands. Folding, fusion,
    tiling and lowering read this description instead of switching over operations.
  }];
  let methods = [
    InterfaceMethod<"", "::heddle::graph::Indexing", "getIndexing">,
    InterfaceMethod<"Whether the operand must lie in memory as its type says, behind no view.",
                    "bool", "needsStored", (ins "size_t":$operand), "", "return false;">];
}

def Graph_View : OpInterface<"View", [Graph_Primitive]> {
  let cppNamespace = "::heddle::graph";
  let description = [{ A primitive whose every element is a copy of one element of its operand. }];
  let methods = [
    InterfaceMethod<[{
      Where the operand's element at `position` lands, if the view keeps each element exactly once.
    }], "std::optional<::heddle::Coordinates>", "getDestination",
    (ins "::llvm::ArrayRef<::heddle::Expr>":$position), "", "return std::nullopt;">];
}

def Graph_Reduction : OpInterface<"Reduction", [Graph_Primitive]> {
  let cppNamespace = "::heddle::graph";
  let description = [{
    A primitive that multiplies its operands' elements, sign-extended to the result's type, and
    combines the products over its reduced factors, in any order.
  }];
  let methods = [
    InterfaceMethod<"", "::heddle::graph::Combiner", "getCombiner", (ins), "",
                    "return ::heddle::graph::Combiner::Add;">];
}

#endif
