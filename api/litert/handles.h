// What the handles of LiteRT's C API point to, and how failures leave it.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <optional>

#include "api/tflite/c/handles.h"
#include "core/tflite/model.h"
#include "heddle/litert.h"

namespace heddle::litert {

/// Reports a failure of `work`, which returns a Status. Unless it is one of those that LiteRT tells
/// apart, its code is `otherwise`.
template <typename Work>
LiteRtStatus attempt(LiteRtStatus otherwise, const Work& work,
                     const tflite::Reporter& reporter = {}) {
  Status status;
  if (reporter.run([&] { return status = work(); }) == kTfLiteOk) return kLiteRtStatusOk;
  return status.code() == StatusCode::kCancelled     ? kLiteRtStatusCancelled
         : status.code() == StatusCode::kUnsupported ? kLiteRtStatusErrorUnsupported
                                                     : otherwise;
}

/// Stores what `get` gives for `handle`.
template <typename Handle, typename Value, typename Get>
LiteRtStatus answer(Handle* handle, Value* to, const Get& get) {
  if (!handle || !to) return kLiteRtStatusErrorInvalidArgument;
  *to = std::invoke(get, *handle);
  return kLiteRtStatusOk;
}

/// The same for one element of a list, or for that element's address.
template <typename Handle, typename Value, typename List>
LiteRtStatus element(Handle* handle, List Handle::* list, size_t index, Value* to) {
  if (!handle || !to) return kLiteRtStatusErrorInvalidArgument;
  if (index >= (handle->*list).size()) return kLiteRtStatusErrorIndexOOB;
  if constexpr (std::is_convertible_v<typename List::value_type, Value>) {
    *to = (handle->*list)[index];
  } else {
    *to = &(handle->*list)[index];
  }
  return kLiteRtStatusOk;
}

template <typename Handle, typename Count, typename List>
LiteRtStatus count(Handle* handle, List Handle::* list, Count* to) {
  return answer(handle, to, [&](Handle& owner) { return (owner.*list).size(); });
}

/// Stores a new handle, which `fill` has completed.
template <typename Handle, typename Fill>
LiteRtStatus create(Handle** to, LiteRtStatus otherwise, const Fill& fill) {
  if (!to) return kLiteRtStatusErrorInvalidArgument;
  return attempt(otherwise, [&]() -> Status {
    auto handle = std::make_unique<Handle>();
    HEDDLE_TRY(fill(*handle));
    *to = handle.release();
    return {};
  });
}

Result<LiteRtLayout> layoutOf(ShapeView shape);
Shape shapeOf(const LiteRtLayout& layout);

/// A program's kernel as an operator of the interpreter. It must stay where it is.
struct CustomKernel {
  std::string name;
  int version = 1;
  LiteRtCustomOpKernel kernel;
  void* userData = nullptr;

  TfLiteOperator asOperator();
};

}  // namespace heddle::litert

struct LiteRtEnvironmentOptionsT {
  std::map<LiteRtEnvOptionTag, LiteRtAny> values;
  std::deque<std::string> strings;  ///< That the values point to.
};

struct LiteRtAcceleratorT {};

struct LiteRtEnvironmentT {
  LiteRtEnvironmentOptionsT options;
  std::array<LiteRtAcceleratorT, 1> accelerators;
};

struct LiteRtOpaqueOptionsT {
  std::string identifier;
  std::unique_ptr<void, void (*)(void*)> payload{nullptr, nullptr};
  LiteRtOpaqueOptionsHashFunc hash = nullptr;
  LiteRtOpaqueOptionsT* next = nullptr;
};

struct LiteRtOptionsT {
  struct Binding {
    std::string signature;
    std::string input;
    std::span<std::byte> memory;
  };

  ~LiteRtOptionsT() { LiteRtDestroyOpaqueOptions(opaque); }

  LiteRtHwAcceleratorSet accelerators = kLiteRtHwAcceleratorNone;
  LiteRtOpaqueOptions opaque = nullptr;
  std::vector<heddle::litert::CustomKernel> kernels;
  std::vector<Binding> bindings;
  heddle::loader::Options::Settings settings;
};

struct LiteRtWeightsT {
  heddle::Bytes data;
};

struct LiteRtTensorT {
  const heddle::TensorInfo* info = nullptr;
  LiteRtWeightsT weights;
  std::optional<LiteRtQuantizationBlockWise> blocks;
  std::optional<LiteRtTensorDefiningOp> definition;
  std::vector<std::pair<LiteRtOp, size_t>> uses;
};

struct LiteRtOpT {
  const heddle::OperatorInfo* info = nullptr;
  heddle::Bytes customOptions;
  std::vector<LiteRtTensor> inputs;  ///< Without those that are omitted.
  std::vector<LiteRtTensor> outputs;
};

struct LiteRtSubgraphT {
  const char* name = nullptr;
  std::vector<LiteRtTensorT> tensors;
  std::vector<LiteRtOpT> ops;
  std::vector<LiteRtTensor> inputs;
  std::vector<LiteRtTensor> outputs;
};

struct LiteRtSignatureT {
  /// In the subgraph's order.
  struct Ports {
    std::vector<const char*> names;
    std::vector<LiteRtTensor> tensors;
    std::vector<uint32_t> positions;
  };

  const char* key = nullptr;
  size_t entry = 0;
  LiteRtSubgraph subgraph = nullptr;
  Ports inputs;
  Ports outputs;
};

struct LiteRtModelT {
  std::shared_ptr<heddle::loader::Model> model;
  std::vector<LiteRtSubgraphT> subgraphs;
  std::vector<LiteRtSignatureT> signatures;  ///< At least one.
};

struct LiteRtTensorBufferRequirementsT {
  size_t size = 0;
  std::vector<LiteRtTensorBufferType> types = {kLiteRtTensorBufferTypeHostMemory};
  std::vector<uint32_t> strides;
  size_t alignment = LITERT_HOST_MEMORY_BUFFER_ALIGNMENT;
};

struct LiteRtTensorBufferT {
  ~LiteRtTensorBufferT() {
    if (deallocate) deallocate(memory.data());
  }

  LiteRtRankedTensorType type{};
  std::span<std::byte> memory;
  LiteRtHostMemoryDeallocator deallocate = nullptr;
  std::atomic<int> references = 1;
  bool isLocked = false;
};
