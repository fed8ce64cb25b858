// Joins the job that this process belongs to, if any.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>

#include "api/base/options.h"
#include "runtime/cluster/world.h"

namespace heddle::loader {

/// A world, and the job that it joins once something needs the other ranks. Work on a process's own
/// device never does, so it may go on in one rank alone.
class Job {
 public:
  /// Loads the plug-ins in `options`, hwloc's if it is installed, and MPI's if a launcher started
  /// this process or the program has initialized MPI. `threads` counts unless the options set them.
  /// It joins at once only if nothing else can tell the job's size.
  static Result<Job> open(const Options& options, int threads);

  /// Null after close().
  const std::shared_ptr<runtime::World>& world() const { return world_; }
  /// These are for any thread, and known without joining.
  int32_t rank() const { return isStray() ? 0 : rank_; }
  int32_t size() const { return isStray() ? 1 : size_; }

  /// Every later call gives what the first did.
  Status join();
  void close() { world_.reset(); }

 private:
  /// A child that was forked before the ranks met is a job of its own.
  bool isStray() const;

  std::shared_ptr<runtime::World> world_;
  int32_t rank_ = 0;
  int32_t size_ = 1;
  pid_t process_ = 0;
  std::optional<Status> outcome_;  ///< Of joining.
};

/// Opens a job, and joins it.
Result<std::shared_ptr<runtime::World>> openWorld(const Options& options, int threads);

}  // namespace heddle::loader
