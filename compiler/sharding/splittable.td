include "mlir/IR/OpBase.td"

def Splittable : OpInterface<"Splittable"> {
  let cppNamespace = "::heddle::sharding";
  let description = [{
    A primitive of which each device can compute a block. Its indexing says which factors can be
    split and what a block reads. These methods add what an indexing cannot say. A primitive without
    the interface always runs whole.
  }];
  let methods = [
    InterfaceMethod<"Changes the kind of the unsplittable factors that `buildBlock` can split.",
                    "void", "openFactors", (ins "::heddle::graph::Indexing&":$indexing), "",
                    "return;">,
    InterfaceMethod<"Whether all operands have the result's shape, and are read at its position.",
                    "bool", "isPointwise", (ins), "", "return false;">,
    InterfaceMethod<"Whether it can run on the addends of pending sums, one by one.",
                    "bool", "isLinear", (ins), "", "return false;">,
    InterfaceMethod<"Whether the operand is added to the sum over the reduced factors, just once.",
                    "bool", "isAddend", (ins "size_t":$operand), "", "return false;">,
    InterfaceMethod<[{
      What a block must find outside the operand when that factor is split; null if anything will do.
    }], "::mlir::TypedAttr", "fillFor", (ins "size_t":$operand, "size_t":$factor), "",
    "return {};">,
    InterfaceMethod<"Builds the operations that compute one block.", "::mlir::Value", "buildBlock",
                    (ins "::heddle::graph::Builder&":$builder,
                         "const ::heddle::sharding::BlockTask&":$task), "",
                    "return ::heddle::sharding::cloneOnBlocks(builder, $_op, task);">];
}
