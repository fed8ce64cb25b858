// Delegates and their buffer handles. Heddle compiles whole models, so it hands no part to another.
#include <algorithm>

#include "api/tflite/c/handles.h"
#include "tensorflow/lite/delegates/xnnpack/xnnpack_delegate.h"

namespace {

/// Its address marks a delegate as Heddle's own.
TfLiteStatus prepareXnnpack(TfLiteContext*, TfLiteDelegate*) { return kTfLiteOk; }

struct XnnpackDelegate {
  TfLiteDelegate delegate;
  TfLiteXNNPackDelegateOptions options;
};

using WeightsCache = TfLiteXNNPackDelegateWeightsCache;

}  // namespace

struct TfLiteXNNPackDelegateWeightsCache {};

/// The start of TfLiteXNNPackDelegateOptions: the smallest that is returned through memory, as the
/// whole is. Writing more would overrun the structure of a program built with older headers.
struct XnnpackOptionsPrefix {
  int32_t threads;
  uint32_t flags[3];
  void* weightsCache;
};
TFL_CAPI_EXPORT XnnpackOptionsPrefix
xnnpackDefaults() __asm__("TfLiteXNNPackDelegateOptionsDefault");
XnnpackOptionsPrefix xnnpackDefaults() { return {}; }

TfLiteDelegate* TfLiteXNNPackDelegateCreate(const TfLiteXNNPackDelegateOptions* options) {
  const int threads = options ? *reinterpret_cast<const int32_t*>(options) : 0;
  auto* xnnpack = new (std::nothrow) XnnpackDelegate{{.Prepare = prepareXnnpack}, {threads}};
  if (!xnnpack) return nullptr;
  xnnpack->delegate.data_ = xnnpack;
  return &xnnpack->delegate;
}

void TfLiteXNNPackDelegateDelete(TfLiteDelegate* delegate) {
  if (delegate) delete static_cast<XnnpackDelegate*>(delegate->data_);
}

TfLiteDelegate* TfLiteXNNPackDelegateCreateWithThreadpool(
    const TfLiteXNNPackDelegateOptions* options, TfLiteContext*) {
  return TfLiteXNNPackDelegateCreate(options);
}

const TfLiteXNNPackDelegateOptions* TfLiteXNNPackDelegateGetOptions(TfLiteDelegate* delegate) {
  return delegate ? &static_cast<XnnpackDelegate*>(delegate->data_)->options : nullptr;
}

int TfLiteXNNPackDelegateGetFlags(TfLiteDelegate*) { return 0; }
void* TfLiteXNNPackDelegateGetThreadPool(TfLiteDelegate*) { return nullptr; }

WeightsCache* TfLiteXNNPackDelegateWeightsCacheCreate() { return new (std::nothrow) WeightsCache; }
WeightsCache* TfLiteXNNPackDelegateWeightsCacheCreateWithSize(size_t) {
  return TfLiteXNNPackDelegateWeightsCacheCreate();
}
bool TfLiteXNNPackDelegateWeightsCacheFinalizeSoft(WeightsCache*) { return true; }
bool TfLiteXNNPackDelegateWeightsCacheFinalizeHard(WeightsCache*) { return true; }
void TfLiteXNNPackDelegateWeightsCacheDelete(WeightsCache* cache) { delete cache; }

TfLiteStatus TfLiteInterpreterModifyGraphWithDelegate(const TfLiteInterpreter* interpreter,
                                                      TfLiteDelegate* delegate) {
  TfLiteStatus status = kTfLiteOk;
  if (!delegate || delegate->Prepare != prepareXnnpack) {
    interpreter->reporter.error("Heddle runs no delegate but XNNPACK's, which sets the threads");
    status = kTfLiteDelegateError;
  } else if (const int threads = TfLiteXNNPackDelegateGetOptions(delegate)->num_threads;
             threads > 0) {
    status = interpreter->reporter.run([&] { return interpreter->impl->suggestThreads(threads); });
  }
  return interpreter->announce("ModifyGraphWithDelegate", status);
}

TfLiteDelegate TfLiteDelegateCreate() { return {}; }

TfLiteOpaqueDelegate* TfLiteOpaqueDelegateCreate(const TfLiteOpaqueDelegateBuilder* builder) {
  auto* delegate = builder ? new (std::nothrow) TfLiteDelegate{} : nullptr;
  if (delegate) delegate->opaque_delegate_builder = new (std::nothrow) auto(*builder);
  return delegate;
}

void TfLiteOpaqueDelegateDelete(TfLiteOpaqueDelegate* delegate) {
  if (delegate) delete delegate->opaque_delegate_builder;
  delete delegate;
}

void* TfLiteOpaqueDelegateGetData(const TfLiteOpaqueDelegate* delegate) {
  if (!delegate) return nullptr;
  const TfLiteOpaqueDelegateBuilder* builder = delegate->opaque_delegate_builder;
  return builder ? builder->data : delegate->data_;
}

// As in LiteRT, a handle on a tensor that no delegate runs is kept, and never read.
TfLiteStatus TfLiteInterpreterSetBufferHandle(TfLiteInterpreter*, TfLiteTensor* tensor,
                                              TfLiteBufferHandle handle,
                                              TfLiteOpaqueDelegate* delegate) {
  if (!tensor || (tensor->delegate && tensor->delegate != delegate)) return kTfLiteError;
  tensor->delegate = delegate;
  tensor->buffer_handle = handle;
  return kTfLiteOk;
}

TfLiteStatus TfLiteInterpreterGetBufferHandle(TfLiteInterpreter* interpreter, int index,
                                              TfLiteBufferHandle* handle,
                                              TfLiteOpaqueDelegate** delegate) {
  const TfLiteTensor* tensor = TfLiteInterpreterGetTensor(interpreter, index);
  if (!tensor) return kTfLiteError;
  *handle = tensor->buffer_handle;
  *delegate = tensor->delegate;
  return kTfLiteOk;
}

// Outputs are always in the host's memory.
void TfLiteSetAllowBufferHandleOutput(const TfLiteInterpreter*, bool) {}

TfLiteStatus TfLiteInterpreterEnsureTensorDataIsReadable(TfLiteInterpreter* interpreter,
                                                         int index) {
  const TfLiteTensor* tensor = TfLiteInterpreterGetTensor(interpreter, index);
  return tensor && !tensor->data_is_stale ? kTfLiteOk : kTfLiteError;
}
