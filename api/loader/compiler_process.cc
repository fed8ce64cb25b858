#include "api/loader/compiler_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "runtime/tasks/threads.h"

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
  // Signals for the host's process group, such as Ctrl-C, are for the host to handle: the compiler
  // ends when its socket closes. From a group of its own it must still show its progress.
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTTOU);
  posix_spawnattr_setsigmask(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);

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
  path_ = path;
  parent_ = getpid();
  end_.reset();
  reaper_ = runtime::startThread(
      [](void* self) -> void* {
        pthread_setname_np(pthread_self(), "heddle-reaper");
        static_cast<CompilerProcess*>(self)->reap();
        return nullptr;
      },
      this);
  return {};
}

void CompilerProcess::reap() {
  int status = 0;
  pid_t ended = -1;
  do {
    ended = waitpid(process_, &status, 0);
  } while (ended < 0 && errno == EINTR);
  if (ended >= 0) end_ = status;
  // A child that the host forked during the start holds the compiler's end open.
  shutdown(socket_.get(), SHUT_RDWR);
}

std::optional<int> CompilerProcess::stop() {
  if (socket_.valid() && parent_ == getpid()) {
    // Closing would not do: children that the host has forked hold this socket too.
    shutdown(socket_.get(), SHUT_RDWR);
    if (reaper_) {
      pthread_join(*reaper_, nullptr);
    } else {
      reap();
    }
  }
  socket_ = {};
  return end_;
}

CompileReply CompilerProcess::compile(const std::string& path, const CompileRequest& request,
                                      int source, int output) {
  if (parent_ != getpid() || path_ != path) stop();
  const bool reused = socket_.valid();
  if (!reused) {
    if (Status started = start(path); !started.ok()) return {started};
  }
  const Status sent = sendRequest(socket_.get(), request, source, output);
  pollfd answer = {.fd = socket_.get(), .events = POLLIN};
  while (sent.ok() && poll(&answer, 1, -1) < 0 && errno == EINTR) {
    if (isInterrupted == nullptr || !isInterrupted()) continue;
    stop();
    return {Status(StatusCode::kCancelled, "the compilation was interrupted")};
  }
  Result<CompileReply> reply = sent.ok() ? receiveReply(socket_.get()) : sent;
  if (reply.ok()) return *std::move(reply);

  const std::optional<int> end = stop();
  // One that was left waiting may have gone before it saw the request.
  if (reused && lseek(output, 0, SEEK_CUR) <= 0) return compile(path, request, source, output);
  return {failure(StatusCode::kInternal, "the compiler {} {} while compiling {}", path,
                  describeEnd(end), request.sourceName)};
}

}  // namespace heddle::loader
