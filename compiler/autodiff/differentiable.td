include "mlir/IR/OpBase.td"

def Differentiable : OpInterface<"Differentiable"> {
  let cppNamespace = "::heddle::autodiff";
  let description = [{
    An operation that reverse-mode differentiation can pass through. The models are external, in the
    `*_rules.cc` files, so the dialects know nothing of gradients.
  }];
  let methods = [
    InterfaceMethod<[{
      Builds what the cotangents of the results add to those of the values that the operation reads.
      Called only if some result has a cotangent.
    }], "void", "pullBack", (ins "::heddle::autodiff::Pullback&":$pullback)>];
}
