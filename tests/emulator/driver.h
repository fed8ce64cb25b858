// The objects behind the driver's handles. One lock covers them all.
//
// Streams are lazy: work runs only when something waits for it. So a missing synchronization, or a
// pinned buffer that is refilled too early, gives a wrong answer every time.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "tests/emulator/fault.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/ptx.h"

#define HEDDLE_DRIVER_CALL extern "C" __attribute__((visibility("default"))) Code

namespace heddle::emulator {

/// Returns false if it must wait for another stream, and is then called again.
using Work = std::function<bool()>;

struct Context {
  int device = 0;
  int references = 0;
  Code failure = Code::kSuccess;  ///< A kernel's fault stays until the context is released.
};

struct Stream;

struct Capture {
  Stream* origin = nullptr;
  std::vector<Work> work;  ///< In the order of issue, which respects every dependency.
  /// The positions of work on other streams that the origin has not yet waited for.
  std::map<Stream*, size_t> unjoined;
  bool invalidated = false;
};

struct Stream : std::enable_shared_from_this<Stream> {
  void enqueue(Work next);
  /// Runs work until `count` items have finished. Returns false if one has to wait first.
  bool advance(uint64_t count);
  uint64_t enqueued() const { return finished + work.size(); }

  Context* context = nullptr;
  std::deque<Work> work;
  uint64_t finished = 0;
  std::shared_ptr<Capture> capture;
};

/// Owns the objects of one type, so that a stale handle is an error and not a crash.
template <typename T>
class Handles {
 public:
  T* add(std::shared_ptr<T> object) { return objects_.emplace(object.get(), object).first->first; }
  const std::shared_ptr<T>& share(T* handle) const {
    auto found = objects_.find(handle);
    if (found == objects_.end()) fail(Code::kInvalidHandle, "a handle is not, or no longer, valid");
    return found->second;
  }
  T& operator[](T* handle) const { return *share(handle); }
  void remove(T* handle) { objects_.erase(share(handle).get()); }
  const std::map<T*, std::shared_ptr<T>>& all() const { return objects_; }

 private:
  std::map<T*, std::shared_ptr<T>> objects_;
};

/// A node of a graph that is built by hand.
struct Node {
  /// Called when the graph is instantiated, by which time the node's settings are final.
  std::function<Work(const Node&)> makeWork;
  bool isKernel = false;
  Dim3 cluster{};
  bool overlaps = false;  ///< It may start before those that it follows have ended.
  std::vector<const Node*> follows;
};

struct Graph {
  std::vector<Work> work;
  std::deque<Node> nodes;
};

Node* addNode(Graph* graph, const Node* const* follows, size_t count, Node node);

struct Driver {
  Context& context(int device);
  /// The calling thread's context.
  Context& current();
  /// A null handle stands for a stream of the current context that synchronizes with no other.
  Stream& stream(Stream* handle);
  void synchronize(Stream& stream, uint64_t count);
  void synchronize(Context& context);
  /// Refuses a call that cannot be part of a graph while this thread captures one.
  void forbidDuringCapture(const char* what);
  Target target() const;

  std::mutex mutex;
  std::condition_variable_any workArrived;
  int devices = 0;  ///< None before cuInit.
  Context contexts[kMaxDevices];
  Stream* defaultStreams[kMaxDevices] = {};
  Memory memory;
  Handles<Stream> streams;
  Target loadedTarget{90, true};
  uint64_t steps = 0;  ///< Grows whenever any work finishes.
  std::map<std::string, uint64_t> counts;
};

Driver& driver();

/// Runs the body of a driver call under the lock, and turns its fault into a message and a code.
Code call(const std::function<void(Driver&)>& body);

/// The number in an environment variable.
uint64_t setting(const char* name, uint64_t otherwise);
/// The architecture that HEDDLE_TARGET names, if it is a GPU's.
std::optional<Target> namedTarget();
uint32_t processorCount();
uint32_t sharedBytesPerBlock(Target target);

}  // namespace heddle::emulator
