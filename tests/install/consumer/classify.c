/* Prints the first output of a model for an input of ones. */
#include <stdio.h>

#include "tensorflow/lite/c/c_api.h"

int main(int argc, char** argv) {
  TfLiteModel* model = argc == 2 ? TfLiteModelCreateFromFile(argv[1]) : NULL;
  TfLiteInterpreter* interpreter = model ? TfLiteInterpreterCreate(model, NULL) : NULL;
  if (!interpreter || TfLiteInterpreterAllocateTensors(interpreter) != kTfLiteOk) return 1;
  const TfLiteTensor* input = TfLiteInterpreterGetInputTensor(interpreter, 0);
  float* values = TfLiteTensorData(input);
  for (size_t i = 0; i < TfLiteTensorByteSize(input) / sizeof(float); ++i) values[i] = 1;
  if (TfLiteInterpreterInvoke(interpreter) != kTfLiteOk) return 1;
  printf("%f\n", *(const float*)TfLiteTensorData(TfLiteInterpreterGetOutputTensor(interpreter, 0)));
  TfLiteInterpreterDelete(interpreter);
  TfLiteModelDelete(model);
  return 0;
}
