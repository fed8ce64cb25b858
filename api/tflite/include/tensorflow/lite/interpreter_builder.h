// Makes an interpreter of a model.
#pragma once

#include <memory>
#include <vector>

#include "tensorflow/lite/interpreter.h"
#include "tensorflow/lite/model_builder.h"
#include "tensorflow/lite/op_resolver.h"

namespace tflite {

class InterpreterOptions {
 public:
  void SetPreserveAllTensors(bool preserve = true) { preserve_ = preserve; }
  bool GetPreserveAllTensors() const { return preserve_; }

  /// These tune LiteRT's memory planner and delegates, and have no effect.
  void SetEnsureDynamicTensorsAreReleased(bool = true) {}
  void OptimizeMemoryForLargeTensors(int = 0) {}
  void SetDisableDelegateClustering(bool = true) {}

 private:
  bool preserve_ = false;
};

class InterpreterBuilder {
 public:
  InterpreterBuilder(const FlatBufferModel& model, const OpResolver& resolver,
                     const InterpreterOptions* options = nullptr)
      : model_(model), resolver_(resolver), options_(options ? *options : InterpreterOptions()) {}

  TfLiteStatus SetNumThreads(int threads) {
    if (threads < -1) return kTfLiteError;
    threads_ = threads;
    return kTfLiteOk;
  }
  void AddDelegate(TfLiteDelegate* delegate) { delegates_.push_back(delegate); }

  TfLiteStatus operator()(std::unique_ptr<Interpreter>* result, int threads) {
    if (result) result->reset();
    TF_LITE_ENSURE_STATUS(SetNumThreads(threads));
    return (*this)(result);
  }

  TfLiteStatus operator()(std::unique_ptr<Interpreter>* result) {
    if (!result) return kTfLiteError;
    result->reset();
    auto interpreter = std::make_unique<Interpreter>(model_.error_reporter());
    TfLiteInterpreterOptions* options = interpreter->options_.get();
    TfLiteInterpreterOptionsSetOpResolver(options, Find<BuiltinOperator, TfLiteBuiltinOperator>,
                                          Find<const char*, const char*>, this);
    TfLiteInterpreterOptionsSetNumThreads(options, threads_);
    HeddleInterpreterOptionsPreserveAllTensors(options, options_.GetPreserveAllTensors());
    if (resolver_.WantsReferenceResults()) HeddleInterpreterOptionsSet(options, "exact", "1");
    TF_LITE_ENSURE_STATUS(interpreter->Load(model_.handle()));
    for (TfLiteDelegate* delegate : delegates_) {
      TF_LITE_ENSURE_STATUS(interpreter->ModifyGraphWithDelegate(delegate));
    }
    *result = std::move(interpreter);
    return kTfLiteOk;
  }

 private:
  template <typename Key, typename Given>
  static const TfLiteRegistration* Find(void* self, Given op, int version) {
    const TfLiteRegistration* found =
        static_cast<InterpreterBuilder*>(self)->resolver_.FindOp(static_cast<Key>(op), version);
    return found && heddle::GraphDraft::hasCode(*found) ? found : nullptr;
  }

  const FlatBufferModel& model_;
  const OpResolver& resolver_;
  InterpreterOptions options_;
  int threads_ = -1;
  std::vector<TfLiteDelegate*> delegates_;
};

}  // namespace tflite
