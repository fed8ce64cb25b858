// Lets eager operations share kernels.
//
// A large view or element-wise operation is not queued until something needs it. If that is another
// operation, the two can run as one function, and the tensor between them is never stored.
#pragma once

#include <mutex>
#include <unordered_map>

#include "api/tensor/internal/state.h"

namespace heddle::tensor::internal {

class Executable;

/// An operation that has been called, and not yet queued.
struct Deferred {
  std::string key;  ///< Of `executable` in the cache.
  std::shared_ptr<Executable> executable;
  Tensors operands;
  std::weak_ptr<Storage> result;  ///< Empty for one that runs at once.
  /// Whether a reader has computed it for itself. The next one has it stored.
  bool wasJoined = false;
  std::string line;  ///< Of the user's program, under the `trace` option.
};

class Deferrals {
 public:
  explicit Deferrals(Engine& engine);

  /// As `executable->call(operands)`, for an eager operation.
  Result<Tensors> call(std::string key, std::shared_ptr<Executable> executable,
                       const Tensors& operands);
  /// Queues the operation of `storage` if it is deferred.
  Status launch(const Storage& storage);
  Status launchAll();

 private:
  class Joint;

  std::unique_lock<std::recursive_mutex> lock();
  Tensor defer(Deferred operation);
  /// Queues it, with the deferred operations behind it if that has come to pay.
  Result<Tensors> run(const Deferred& operation);

  Engine& engine_;
  /// Held from the decision to queue an operation until it is queued: its readers must come after.
  std::recursive_mutex mutex_;
  std::vector<std::weak_ptr<Storage>> deferred_;  ///< The oldest first.
  /// For each key of operations that could have run as one, the elements that were stored instead.
  std::unordered_map<std::string, int64_t> losses_;
};

}  // namespace heddle::tensor::internal
