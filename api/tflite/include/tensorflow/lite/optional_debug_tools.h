// Prints an interpreter's tensors and nodes.
#pragma once

#include <cstdio>

#include "tensorflow/lite/interpreter_builder.h"

namespace tflite {

inline void PrintInterpreterState(const Interpreter* interpreter) {
  const auto print = [](const char* label, const int* values, size_t count) {
    std::printf(" %s [", label);
    for (size_t i = 0; i < count; ++i) std::printf(i == 0 ? "%d" : ", %d", values[i]);
    std::printf("]");
  };
  std::printf("Interpreter with %zu tensors and %zu nodes:", interpreter->tensors_size(),
              interpreter->nodes_size());
  print("inputs", interpreter->inputs().data(), interpreter->inputs().size());
  print("outputs", interpreter->outputs().data(), interpreter->outputs().size());
  for (int i = 0; const TfLiteTensor* tensor = interpreter->tensor(i); ++i) {
    std::printf("\nTensor %3d %s:", i, tensor->name ? tensor->name : "");
    if (tensor->dims)
      print(TfLiteTypeGetName(tensor->type), tensor->dims->data, tensor->dims->size);
    std::printf(", %zu bytes%s", tensor->bytes, IsConstantTensor(tensor) ? ", constant" : "");
  }
  for (const int i : interpreter->execution_plan()) {
    const auto& [node, op] = *interpreter->node_and_registration(i);
    const auto code = static_cast<BuiltinOperator>(op.builtin_code);
    std::printf("\nNode %3d %s:", i,
                op.custom_name ? op.custom_name : EnumNameBuiltinOperator(code));
    print("inputs", node.inputs->data, node.inputs->size);
    print("outputs", node.outputs->data, node.outputs->size);
  }
  std::printf("\n");
}

}  // namespace tflite
