// Public. What tensors run on: devices, threads, the compiler's process, and the cache.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "api/tensor/placement.h"
#include "core/base/function_ref.h"
#include "core/base/status.h"

namespace heddle::tensor {

namespace internal {
class Engine;
}

struct ContextOptions {
  /// The options of docs/guide/options.md by name, over their HEDDLE_* variables.
  std::vector<std::pair<std::string, std::string>> settings;
  /// How many compiled operations and functions are kept. The least recently used one goes first.
  size_t cacheEntries = 512;
  /// Off, an operation has run when its call returns. Its failure still comes from wait().
  bool asynchronous = true;
  /// Asked now and then during a wait. True ends the wait with kCancelled; the work goes on.
  std::function<bool()> interrupted;
  /// Is handed each stretch in which the calling thread blocks, and must run it: the place to give
  /// up an interpreter's lock.
  std::function<void(FunctionRef<void()>)> aroundBlocking;
  /// Gives the "FILE:LINE" of the user's code that is calling, for plans, traces and refusals.
  std::function<std::string()> sourceLine;
};

struct MeshOptions {
  std::string name;
  /// Global ids, in the row-major order of the axes. Empty stands for 0, 1, 2...
  std::vector<int32_t> devices;
  /// "cpu" or "cuda". Empty stands for the `device` option.
  std::string driver;
};

/// Counts since the context was made, in this process.
struct Stats {
  int64_t hits = 0;    ///< Calls of operations and functions that found their code loaded.
  int64_t misses = 0;  ///< Those that compiled it, or read it from the cache on disk.
  int64_t evictions = 0;
  int64_t entries = 0;  ///< In the cache now.
  /// Collectives that have run, each counted once, and the bytes that devices here received.
  int64_t collectives = 0;
  int64_t collectiveBytes = 0;
  /// Copies of a tensor from one mesh to another, and the bytes that devices here received.
  int64_t transfers = 0;
  int64_t transferBytes = 0;
};

/// Threads may share one. Under `mpirun`, it joins the job at its first mesh or barrier, and every
/// process makes the same calls on meshes in the same order.
class Context {
 public:
  static Result<Context> create(ContextOptions options = {});

  Context(Context&&) noexcept = default;
  Context& operator=(Context&&) = delete;
  /// Finishes the queued work. Tensors that outlive it can be read where their pieces are local,
  /// and operations on them fail.
  ~Context();

  /// Under `mpirun`, the devices are dealt out to the processes.
  Result<Mesh> mesh(const std::vector<Axis>& axes, const MeshOptions& options = {});
  /// Takes the short form, such as "x=2,y=2", or TensorFlow DTensor's.
  Result<Mesh> parseMesh(std::string_view text);
  /// The mesh that the `mesh` option names, or else one device in each process for itself.
  Result<Mesh> configuredMesh();

  int processIndex() const;
  int processCount() const;
  /// Waits for the queued work, and then for every other process to get here.
  Status barrier();

  /// Waits for all queued work. Gives the first failure that no wait has given yet.
  Status wait();
  /// Makes the work that is running or queued now fail with kCancelled.
  void cancel();

  /// Waits for the queued work first, so that its collectives count.
  Result<Stats> stats();
  void clearCache();

 private:
  friend struct internal::Access;
  explicit Context(std::shared_ptr<internal::Engine> engine) : engine_(std::move(engine)) {}

  std::shared_ptr<internal::Engine> engine_;
};

}  // namespace heddle::tensor
