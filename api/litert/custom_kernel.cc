// A LiteRtCustomOpKernel as an operator of the interpreter.
#include "api/litert/handles.h"
#include "api/tflite/operator_context.h"

namespace heddle::litert {
namespace {

/// A node's inputs or outputs.
struct Operands {
  Status gather(TfLiteContext& context, const TfLiteIntArray* indices) {
    for (const int index : tflite::valuesOf(indices)) {
      if (index == kTfLiteOptionalTensor) continue;
      TfLiteTensor& tensor = *tensors.emplace_back(&context.tensors[index]);
      HEDDLE_ASSIGN(layouts.emplace_back(), layoutOf(tflite::shapeOf(tensor.dims)));
      LiteRtTensorBufferT& buffer = storage.emplace_back();
      buffer.type = {static_cast<LiteRtElementType>(tensor.type), layouts.back()};
      buffer.memory = tflite::dataOf(tensor);
      buffers.push_back(&buffer);
    }
    return {};
  }

  std::vector<TfLiteTensor*> tensors;
  std::vector<LiteRtLayout> layouts;
  std::deque<LiteRtTensorBufferT> storage;
  std::vector<LiteRtTensorBuffer> buffers;
};

Status check(LiteRtStatus status) {
  return status == kLiteRtStatusOk ? Status()
                                   : invalidArgument("{}", LiteRtGetStatusString(status));
}

Status prepare(CustomKernel& self, TfLiteContext& context, Operands& in, Operands& out) {
  HEDDLE_TRY(check(self.kernel.GetOutputLayouts(self.userData, in.layouts.size(), in.layouts.data(),
                                                out.layouts.size(), out.layouts.data())));
  for (size_t i = 0; i < out.tensors.size(); ++i) {
    TfLiteIntArray* dims = tflite::intArray(shapeOf(out.layouts[i]));
    if (context.ResizeTensor(&context, out.tensors[i], dims) == kTfLiteOk) continue;
    return invalidArgument("output {} cannot have that layout", i);
  }
  return {};
}

Status invoke(CustomKernel& self, TfLiteContext&, Operands& in, Operands& out) {
  return check(self.kernel.Run(self.userData, in.buffers.size(), in.buffers.data(),
                               out.buffers.size(), out.buffers.data()));
}

template <auto kStep>
TfLiteStatus step(void* self, TfLiteOpaqueContext* opaqueContext, TfLiteOpaqueNode* opaqueNode) {
  auto& context = *reinterpret_cast<TfLiteContext*>(opaqueContext);
  const auto& node = *reinterpret_cast<TfLiteNode*>(opaqueNode);
  return tflite::OperatorContext::of(&context).report([&]() -> Status {
    Operands inputs;
    Operands outputs;
    HEDDLE_TRY(inputs.gather(context, node.inputs));
    HEDDLE_TRY(outputs.gather(context, node.outputs));
    return kStep(*static_cast<CustomKernel*>(self), context, inputs, outputs);
  }());
}

}  // namespace

TfLiteOperator CustomKernel::asOperator() {
  TfLiteOperator op{kTfLiteBuiltinCustom, name.c_str(), version, this};
  op.init.withData = [](void* data, TfLiteOpaqueContext*, const char* options, size_t size) {
    const auto& self = *static_cast<CustomKernel*>(data);
    const bool ok = !self.kernel.Init || check(self.kernel.Init(self.userData, options, size)).ok();
    return ok ? data : TfLiteKernelInitFailed();
  };
  op.free.withData = [](void* data, TfLiteOpaqueContext*, void*) {
    const auto& self = *static_cast<CustomKernel*>(data);
    if (self.kernel.Destroy) self.kernel.Destroy(self.userData);
  };
  op.prepare.withData = step<prepare>;
  op.invoke.withData = step<invoke>;
  return op;
}

}  // namespace heddle::litert
