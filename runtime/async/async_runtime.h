// The tokens, values and groups of MLIR's async dialect.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

#include "core/base/bound_function.h"
#include "core/base/function_ref.h"
#include "core/base/status.h"
#include "runtime/async/scheduler.h"
#include "runtime/async/slab_allocator.h"
#include "runtime/tasks/thread_pool.h"

namespace heddle::runtime {

/// A token, a value or a group. It is pending, and then ready, with or without an error.
struct AsyncObject;

/// All methods but `run` may be called from any thread. A `site` says where in the program the call
/// is, for messages, and must last until `run` returns. Misuse ends the calling task and fails the
/// run.
class AsyncRuntime {
 public:
  /// The pool must outlive this.
  explicit AsyncRuntime(ThreadPool& pool);
  /// Frees all objects, whatever their reference counts.
  ~AsyncRuntime();

  /// Calls `main` on this thread, and then finishes all tasks, awaited or not. Fails if one of them
  /// did, or if any is left waiting for what can no longer become ready.
  Status run(FunctionRef<void()> main);

  /// The mlirAsyncRuntime* functions and heddleAsyncSetFinalizer, bound to this runtime.
  BoundFunctions mlirInterface();

  Scheduler& scheduler() { return scheduler_; }

  /// The caller gets one reference. The runtime holds another until the object is ready.
  AsyncObject* createToken(const char* site);
  AsyncObject* createValue(const char* site, int64_t bytes);
  /// Ready once `size` members have been added and are all ready; in error if any of them is.
  AsyncObject* createGroup(const char* site, int64_t size);

  void changeReferences(const char* site, AsyncObject* object, int64_t change);
  /// Returns how many members came before this one.
  int64_t addToGroup(const char* site, AsyncObject* member, AsyncObject* group);
  /// Makes a token or a value ready.
  void complete(const char* site, AsyncObject* object, bool error);

  static bool isError(const AsyncObject* object);
  static std::byte* storage(AsyncObject* value);
  /// It is called with the value's storage before that is freed, on any thread.
  using Finalizer = void (*)(void* storage);
  static void setFinalizer(AsyncObject* value, Finalizer finalizer);

  void await(const char* site, AsyncObject* object);
  void whenReady(const char* site, AsyncObject* object, Task continuation);

  /// Ends the calling task, or `main`, without unwinding it, and fails the run.
  [[noreturn]] void fail(const char* site, const char* reason);

 private:
  AsyncObject* create(const char* site, uint8_t kind);
  void checkAlive(const char* site, const AsyncObject* object);
  void becomeReady(AsyncObject& object);
  void memberIsReady(AsyncObject& group, bool error);
  Status dropWaiters();

  /// One for each worker, and a last one that other threads share under the mutex.
  std::vector<SlabAllocator<AsyncObject>> heaps_;
  std::mutex sharedHeapMutex_;
  Scheduler scheduler_;
};

}  // namespace heddle::runtime
