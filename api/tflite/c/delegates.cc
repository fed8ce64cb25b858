// Delegates and their buffer handles. XNNPACK's only sets the threads.
#include <algorithm>

#include "api/tflite/c/handles.h"
#include "api/tflite/user_operators.h"
#include "tensorflow/lite/delegates/xnnpack/xnnpack_delegate.h"

namespace {

/// Its address marks a delegate as Heddle's own.
TfLiteStatus prepareXnnpack(TfLiteContext*, TfLiteDelegate*) { return kTfLiteOk; }

struct XnnpackDelegate {
  TfLiteDelegate delegate;
  TfLiteXNNPackDelegateOptions options;
};

void freeHandle(heddle::tflite::Interpreter& interpreter, TfLiteTensor& tensor) {
  TfLiteDelegate* delegate = tensor.delegate;
  if (!delegate || tensor.buffer_handle == kTfLiteNullBufferHandle) return;
  TfLiteContext* context = interpreter.context(0);
  const TfLiteOpaqueDelegateBuilder* builder = delegate->opaque_delegate_builder;
  if (builder && builder->FreeBufferHandle) {
    builder->FreeBufferHandle(reinterpret_cast<TfLiteOpaqueContext*>(context), delegate,
                              builder->data, &tensor.buffer_handle);
  } else if (!builder && delegate->FreeBufferHandle) {
    delegate->FreeBufferHandle(context, delegate, &tensor.buffer_handle);
  }
}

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
    status = interpreter->reporter.run([&] {
      return delegate ? interpreter->impl->applyDelegate(*delegate)
                      : heddle::invalidArgument("the delegate is null");
    });
    if (status != kTfLiteOk) {
      status = kTfLiteDelegateError;
    } else if (!(heddle::tflite::flagsOf(*delegate) & kTfLiteDelegateFlagsAllowDynamicTensors)) {
      status = interpreter->allocate(*interpreter->main);  // As LiteRT does.
    }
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

TfLiteInterpreter::~TfLiteInterpreter() {
  for (TfLiteTensor* tensor : tensorsWithHandles) freeHandle(*impl, *tensor);
}

TfLiteStatus TfLiteInterpreter::fallBack(Entry& entry) const {
  bool hadDelegates = false;
  const TfLiteStatus status = reporter.run([&]() -> heddle::Status {
    HEDDLE_ASSIGN(hadDelegates, impl->removeDelegates());
    return hadDelegates ? impl->invoke(entry) : heddle::Status();
  });
  return hadDelegates && status == kTfLiteOk ? kTfLiteDelegateError : kTfLiteError;
}

heddle::Status TfLiteInterpreter::invokeWithHandles(Entry& entry) const {
  const auto fetch = [&](const std::vector<int>& indices) -> heddle::Status {
    for (const int index : indices) {
      HEDDLE_TRY(heddle::tflite::fetchFromDelegate(impl->context(entry.subgraph),
                                                   (*entry.tensors)[index]));
    }
    return {};
  };
  HEDDLE_TRY(fetch(entry.inputs));
  HEDDLE_TRY(impl->invoke(entry));
  return allowsStaleOutputs ? heddle::Status() : fetch(entry.outputs);
}

TfLiteStatus TfLiteInterpreterSetBufferHandle(TfLiteInterpreter* interpreter, TfLiteTensor* tensor,
                                              TfLiteBufferHandle handle,
                                              TfLiteOpaqueDelegate* delegate) {
  return interpreter->reporter.run([&] {
    if (!tensor || (tensor->delegate && tensor->delegate != delegate)) {
      return heddle::invalidArgument("the tensor is null, or has another delegate's buffer");
    }
    interpreter->tensorsWithHandles.insert(tensor);
    freeHandle(*interpreter->impl, *tensor);
    tensor->delegate = delegate;
    tensor->buffer_handle = handle;
    // The delegate's kernels have tensors of their own.
    for (TfLiteInterpreter::Entry& entry : interpreter->impl->entries()) {
      const std::span<TfLiteTensor> all = entry.tensors->all();
      if (tensor < all.data() || tensor >= all.data() + all.size()) continue;
      TfLiteTensor& seen = interpreter->impl->context(entry.subgraph)->tensors[tensor - all.data()];
      seen.delegate = delegate;
      seen.buffer_handle = handle;
    }
    return heddle::Status();
  });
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

void TfLiteSetAllowBufferHandleOutput(const TfLiteInterpreter* interpreter, bool allow) {
  const_cast<TfLiteInterpreter*>(interpreter)->allowsStaleOutputs = allow;
}

TfLiteStatus TfLiteInterpreterEnsureTensorDataIsReadable(TfLiteInterpreter* interpreter,
                                                         int index) {
  return interpreter->reporter.run([&] {
    TfLiteTensor* tensor = TfLiteInterpreterGetTensor(interpreter, index);
    if (!tensor) return heddle::invalidArgument("there is no tensor {}", index);
    return heddle::tflite::fetchFromDelegate(interpreter->impl->context(0), *tensor);
  });
}
