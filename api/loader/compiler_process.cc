#include "api/loader/compiler_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

namespace heddle::loader {
namespace {

constexpr int kServedDescriptor = 3;

/// posix_spawn runs none of the host's code in the child, so it is safe beside other threads.
Result<pid_t> spawn(const std::string& path, int socket) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, socket, kServedDescriptor);
  // It must not hold the host's pipes and sockets open, nor write among the host's output.
  posix_spawn_file_actions_addclosefrom_np(&files, kServedDescriptor + 1);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  std::string program = path;
  std::string flag = "--serve";
  std::string descriptor = std::to_string(kServedDescriptor);
  const std::array<char*, 4> arguments = {program.data(), flag.data(), descriptor.data(), nullptr};
  pid_t process = -1;
  const int error =
      posix_spawn(&process, path.c_str(), &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error == 0) return process;
  errno = error;
  return systemFailure("cannot start the compiler " + path);
}

std::string describeEnd(std::optional<int> status) {
  if (!status) return "ended";
  if (!WIFSIGNALED(*status)) return fmt::format("exited with status {}", WEXITSTATUS(*status));
  const int signal = WTERMSIG(*status);
  return fmt::format("died of signal {} ({}{})", signal, strsignal(signal),
                     signal == SIGKILL ? ", as happens when memory runs out" : "");
}

}  // namespace

Status CompilerProcess::start(const std::string& path) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return systemFailure("cannot make a socket for the compiler");
  }
  Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);
  HEDDLE_ASSIGN(process_, spawn(path, theirs.get()));
  socket_ = std::move(ours);
  parent_ = getpid();
  path_ = path;
  return {};
}

std::optional<int> CompilerProcess::stop() {
  const Descriptor socket = std::move(socket_);
  if (!socket.valid() || parent_ != getpid()) return std::nullopt;
  // Closing would not do: children that the host has forked hold this socket too.
  shutdown(socket.get(), SHUT_RDWR);
  int status = 0;
  while (waitpid(process_, &status, 0) < 0) {
    if (errno != EINTR) return std::nullopt;
  }
  return status;
}

CompileReply CompilerProcess::compile(const std::string& path, const CompileRequest& request,
                                      int source, int output) {
  if (parent_ != getpid() || path_ != path) stop();
  const bool reused = socket_.valid();
  if (!reused) {
    if (Status started = start(path); !started.ok()) return {started};
  }
  const Status sent = sendRequest(socket_.get(), request, source, output);
  Result<CompileReply> reply = sent.ok() ? receiveReply(socket_.get()) : sent;
  if (reply.ok()) return *std::move(reply);

  const std::optional<int> end = stop();
  // One that was left waiting may have gone before it saw the request.
  if (reused && lseek(output, 0, SEEK_CUR) <= 0) return compile(path, request, source, output);
  return {failure(StatusCode::kInternal, "the compiler {} {} while compiling {}", path,
                  describeEnd(end), request.sourceName)};
}

}  // namespace heddle::loader
