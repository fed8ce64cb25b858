// The compiler, in a process of its own, where neither its crashes nor its libraries reach the
// host.
#pragma once

#include <sys/types.h>

#include <string>

#include "core/compile_request.h"
#include "core/file.h"
#include "core/status.h"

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

 private:
  Status start(const std::string& path);
  /// Waits for the process to end, and gives its wait status if the host has not taken that.
  std::optional<int> stop();

  std::string path_;
  Descriptor socket_;
  pid_t process_ = -1;
  pid_t parent_ = -1;
};

}  // namespace heddle::loader
