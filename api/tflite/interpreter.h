// TFLite's interpreter, as a translation onto a session. The C API and Python use it.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "api/session/session.h"
#include "api/tflite/operator_registry.h"
#include "api/tflite/tensors.h"
#include "api/tflite/ticket_lock.h"

namespace heddle::tflite {

class DelegateHost;
class UserOperators;

struct InterpreterConfig {
  loader::Options options;
  /// Counts unless `options` sets the threads.
  int threads = 1;
  bool preserveAllTensors = false;
  OperatorRegistry operators;
};

/// Calls for different entries wait for each other. One that overlaps another for the same entry
/// gives an error, except for cancel(). Those that name no entry count as the main one's.
class Interpreter {
 public:
  /// A subgraph that can be invoked: one of Reflection::entries.
  struct Entry {
    size_t index = 0;
    int subgraph = 0;
    std::unique_ptr<TensorTable> tensors;
    /// Indices into `tensors`.
    std::vector<int> inputs;
    std::vector<int> outputs;
    std::vector<int> variables;
    /// The outputs, then the other tensors that a signature may give.
    std::vector<int> results;

   private:
    friend class Interpreter;
    std::vector<Shape> shapes;  ///< Of the inputs, when they were last allocated.
    /// Those that delegates were last told, unless they know only the declared ones.
    std::optional<std::vector<Shape>> delegatedShapes;
    bool allocated = false;
    std::unique_ptr<std::atomic<bool>> busy = std::make_unique<std::atomic<bool>>();
    /// Whether invoking needs nothing but the session.
    bool direct = false;
    /// Outputs whose size is known only after an invoke, as pairs of position and tensor.
    std::vector<std::pair<size_t, int>> dynamicOutputs;
    std::map<int, TfLiteCustomAllocation> customAllocations;
    /// For invokeOn: the tensors that are one port and no more, and so can use the caller's memory.
    std::optional<std::set<int>> lendable;
  };

  /// Compiles nothing yet, because the inputs may still be resized.
  static Result<std::unique_ptr<Interpreter>> create(std::shared_ptr<loader::Model> model,
                                                     InterpreterConfig config);
  ~Interpreter();

  const loader::Model& model() const { return *model_; }
  bool preservesAllTensors() const { return preservesAllTensors_; }
  std::span<Entry> entries() { return entries_; }
  Entry& main() { return entries_.front(); }

  /// Of an input or a variable tensor. Any other takes its shape from those when it is allocated.
  /// If `strict`, only dimensions that the model marks -1 may change.
  Status resize(Entry& entry, int tensor, ShapeView shape, bool strict = false);
  /// Follows a buffer's shape: by a strict resize, or else if it has as many elements, by nothing.
  Status follow(Entry& entry, int tensor, ShapeView shape);
  Status setCustomAllocation(Entry& entry, int tensor, TfLiteCustomAllocation allocation);
  /// Takes the module for the declared shapes from the cache or the compiler. Optional.
  Status load();
  /// Does nothing if nothing has changed. After a failure the entry can be resized and tried again.
  Status allocate(Entry& entry);

  Status invoke(Entry& entry) {
    const Guard guard(lock_, entry);
    if (!guard) [[unlikely]] {
      return Guard::refusal();
    }
    return entry.direct ? session_->invoke(entry.index) : invokeSlowPath(entry);
  }
  /// Invokes on the caller's memory, one buffer for each of the entry's inputs and results. A
  /// port whose buffer is null has its tensor's data. The tensors may point into the buffers until
  /// the next resize, so such an entry is for this function alone.
  using Buffers = std::span<const std::span<std::byte>>;
  Status invokeOn(Entry& entry, Buffers inputs, Buffers outputs);
  void cancel() { session_->cancel(); }

  /// Hands the delegate the nodes that it asks for. After a failure it has none.
  Status applyDelegate(TfLiteDelegate& delegate);
  /// Says whether any had a node.
  Result<bool> removeDelegates();
  Result<DelegateHost*> nodes();
  /// What registered operators and delegates see of a subgraph.
  TfLiteContext* context(int subgraph);

  Status resetVariableTensors();
  Status resetState();
  /// See Session for these two.
  Status suggestThreads(int threads);
  Status setStepListener(StepListener listener);

 private:
  /// One thread's use of the interpreter.
  class Guard {
   public:
    Guard(TicketLock& lock, Entry& entry) : lock_(lock), busy_(*entry.busy) {
      if (busy_.exchange(true, std::memory_order_acquire)) return;
      granted_ = lock.lock();
      if (!granted_) busy_.store(false, std::memory_order_release);
    }
    Guard(const Guard&) = delete;
    ~Guard() {
      if (!granted_) return;
      lock_.unlock();
      busy_.store(false, std::memory_order_release);
    }
    explicit operator bool() const { return granted_; }
    static Status refusal();

   private:
    TicketLock& lock_;
    std::atomic<bool>& busy_;
    bool granted_ = false;
  };

  Interpreter();

  /// Runs `work` under the lock, and as a span of the trace.
  Status locked(Entry& entry, std::string_view name, FunctionRef<Status()> work);
  Status invokeSlowPath(Entry& entry);
  Status runOnce(Entry& entry);
  bool lend(Entry& entry, int tensor, std::span<std::byte> memory);
  std::span<std::byte> stateOf(const Entry& entry, int tensor) const;

  std::vector<Shape> inputShapes(const Entry& entry) const;
  Status followDelegates();
  Status tellDelegates(Entry& entry, const std::vector<Shape>& shapes);
  Status fit(Entry& entry);
  Status bind(Entry& entry);
  void bindVariables();
  Status provideMemory(Entry& entry, int tensor);

  // Each member may use those above it.
  std::shared_ptr<loader::Model> model_;
  bool preservesAllTensors_ = false;
  std::unique_ptr<DelegateHost> host_;  ///< Null until it is needed. It outlives the kernels.
  std::unique_ptr<UserOperators> userOperators_;
  std::vector<Entry> entries_;
  std::unique_ptr<Session> session_;
  bool invoked_ = false;                   ///< Tracked only where an entry is not direct.
  std::vector<std::string_view> strings_;  ///< Scratch, kept so that invoking does not allocate.
  TicketLock lock_;
};

}  // namespace heddle::tflite
