// The compiler, in a process of its own, where neither its crashes nor its libraries reach the
// host.
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include <optional>
#include <string>

#include "core/base/file.h"
#include "core/base/status.h"
#include "core/request/compile_request.h"

namespace heddle::loader {

/// Starts the compiler at the first request, and again whenever it has gone: it leaves by itself
/// when requests stop coming. A forked child starts its own. For one thread at a time.
class CompilerProcess {
 public:
  CompilerProcess() = default;
  CompilerProcess(const CompilerProcess&) = delete;
  ~CompilerProcess() { stop(); }

  /// Has the program at `path` write to `output`. A crash becomes a reply with kInternal.
  CompileReply compile(const std::string& path, const CompileRequest& request, int source,
                       int output);

  /// If set, a thread that a signal wakes while it waits for a reply asks this whether to give up,
  /// with kCancelled. For a host that only notes a signal in its handler, as Python does.
  static inline bool (*isInterrupted)() = nullptr;

 private:
  Status start(const std::string& path);
  void reap();
  /// Waits for the process to end, and gives its wait status if the host has not taken that.
  std::optional<int> stop();

  std::string path_;
  Descriptor socket_;
  pid_t process_ = -1;
  pid_t parent_ = -1;
  /// Waits for the process from the start, so that one that leaves by itself is no zombie.
  std::optional<pthread_t> reaper_;
  std::optional<int> end_;
};

}  // namespace heddle::loader
