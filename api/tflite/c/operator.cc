// The C API's TfLiteOperator.
#include <new>

#include "api/tflite/operator_registry.h"

namespace {

using Context = TfLiteOpaqueContext;
using Node = TfLiteOpaqueNode;

}  // namespace

TfLiteOperator* TfLiteOperatorCreate(TfLiteBuiltinOperator builtin_code, const char* custom_name,
                                     int version, void* user_data) {
  return new (std::nothrow) TfLiteOperator{builtin_code, custom_name, version, user_data};
}

TfLiteOperator* TfLiteOperatorCreateWithData(TfLiteBuiltinOperator builtin_code,
                                             const char* custom_name, int version,
                                             void* user_data) {
  return TfLiteOperatorCreate(builtin_code, custom_name, version, user_data);
}

void TfLiteOperatorDelete(TfLiteOperator* op) { delete op; }

TfLiteBuiltinOperator TfLiteOperatorGetBuiltInCode(const TfLiteOperator* op) { return op->code; }
const char* TfLiteOperatorGetCustomName(const TfLiteOperator* op) {
  return op ? op->name : nullptr;
}
int TfLiteOperatorGetVersion(const TfLiteOperator* op) { return op ? op->version : -1; }
void* TfLiteOperatorGetUserData(const TfLiteOperator* op) { return op ? op->userData : nullptr; }

void TfLiteOperatorSetInit(TfLiteOperator* op, void* (*init)(Context*, const char*, size_t)) {
  op->init.plain = init;
}

void TfLiteOperatorSetFree(TfLiteOperator* op, void (*free)(Context*, void*)) {
  op->free.plain = free;
}

void TfLiteOperatorSetPrepare(TfLiteOperator* op, TfLiteStatus (*prepare)(Context*, Node*)) {
  op->prepare.plain = prepare;
}

void TfLiteOperatorSetInvoke(TfLiteOperator* op, TfLiteStatus (*invoke)(Context*, Node*)) {
  op->invoke.plain = invoke;
}

TfLiteStatus TfLiteOperatorSetInitWithData(TfLiteOperator* op,
                                           void* (*init)(void*, Context*, const char*, size_t)) {
  op->init.withData = init;
  return kTfLiteOk;
}

TfLiteStatus TfLiteOperatorSetFreeWithData(TfLiteOperator* op,
                                           void (*free)(void*, Context*, void*)) {
  op->free.withData = free;
  return kTfLiteOk;
}

TfLiteStatus TfLiteOperatorSetPrepareWithData(TfLiteOperator* op,
                                              TfLiteStatus (*prepare)(void*, Context*, Node*)) {
  op->prepare.withData = prepare;
  return kTfLiteOk;
}

TfLiteStatus TfLiteOperatorSetInvokeWithData(TfLiteOperator* op,
                                             TfLiteStatus (*invoke)(void*, Context*, Node*)) {
  op->invoke.withData = invoke;
  return kTfLiteOk;
}

// LiteRT uses these only for asynchronous signature runners, and as a hint to its memory planner.
void TfLiteOperatorSetAsyncKernel(TfLiteOperator*, TfLiteAsyncKernel* (*)(Context*, Node*)) {}
TfLiteStatus TfLiteOperatorSetAsyncKernelWithData(TfLiteOperator*,
                                                  TfLiteAsyncKernel* (*)(void*, Context*, Node*)) {
  return kTfLiteOk;
}
void TfLiteOperatorSetInplaceOperator(TfLiteOperator*, uint64_t) {}
