#include "tools/heddle/with.h"

#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "api/with/with.h"

namespace heddle::cli {
namespace {

// As a shell has them.
constexpr int kExitUsage = 2;
constexpr int kExitCannotRun = 126;
constexpr int kExitNotFound = 127;
constexpr int kExitBySignal = 128;

int fail(std::string_view message, int code) {
  fmt::print(stderr, "heddle: error: {}\n", message);
  return code;
}

void printHelp() {
  fmt::print(
      "Run an unchanged LiteRT, TensorFlow Lite or ONNX Runtime program on Heddle\n"
      "Usage: heddle with [OPTIONS] COMMAND...\n\nOptions that are also HEDDLE_* variables:\n");
  for (const loader::OptionSpec& spec : loader::optionSpecs())
    fmt::print("  --{:<26}{}\n", fmt::format("{} {}", spec.name, spec.placeholder), spec.help);
  fmt::print(
      "\nExamples:\n  heddle with python app.py\n  heddle with --threads 4 ./server --port 80\n");
}

/// Leaves `arguments` at the command.
Result<loader::Options::Settings> readFlags(char**& arguments) {
  loader::Options::Settings settings;
  while (*arguments != nullptr && **arguments == '-') {
    const std::string_view flag = *arguments++;
    if (flag == "--") break;
    const std::string_view name = flag.substr(0, flag.find('='));
    const auto spec = std::ranges::find_if(loader::optionSpecs(), [&](const auto& known) {
      return name == fmt::format("--{}", known.name);
    });
    if (spec == loader::optionSpecs().end()) return invalidArgument("there is no flag {}", name);
    std::string value = "1";
    if (name != flag) {
      value = flag.substr(name.size() + 1);
    } else if (!spec->placeholder.empty()) {
      if (*arguments == nullptr) return invalidArgument("{} needs {}", name, spec->placeholder);
      value = *arguments++;
    }
    const auto earlier = std::ranges::find_if(
        settings, [&](const auto& setting) { return setting.first == spec->name; });
    if (spec->separator != 0 && earlier != settings.end()) {
      earlier->second += spec->separator + value;
    } else {
      settings.emplace_back(spec->name, value);
    }
  }
  if (*arguments == nullptr) return invalidArgument("expected a command: heddle with COMMAND...");
  return settings;
}

/// Gives 0 and the command's wait status, or an error number. It passes on the signals that other
/// processes send; those of the terminal reach the command by themselves.
int spawnAndWait(char** command, int& status) {
  sigset_t watched;
  sigset_t before;
  sigemptyset(&watched);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH})
    sigaddset(&watched, number);
  signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &watched, &before);

  // The wheel's command starts in Python, which ignores these.
  sigset_t restored;
  sigemptyset(&restored);
  sigaddset(&restored, SIGPIPE);
  sigaddset(&restored, SIGXFSZ);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  posix_spawnattr_setsigdefault(&attributes, &restored);
  posix_spawnattr_setsigmask(&attributes, &before);
  pid_t child = 0;
  const int error = posix_spawnp(&child, command[0], nullptr, &attributes, command, environ);
  posix_spawnattr_destroy(&attributes);
  while (error == 0 && waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t signal{};
    if (sigwaitinfo(&watched, &signal) > 0 && signal.si_code <= SI_USER && signal.si_pid != child)
      kill(child, signal.si_signo);
  }
  return error;
}

/// So that a shell sees what ended the command, and stops a loop at Ctrl-C.
void dieBy(int number) {
  const rlimit noCore{};
  setrlimit(RLIMIT_CORE, &noCore);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  signal(number, SIG_DFL);
  raise(number);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
}

}  // namespace

int runWith(char** arguments) {
  if (const std::string_view first = *arguments ? *arguments : "";
      first == "--help" || first == "-h") {
    printHelp();
    return 0;
  }
  const Result<loader::Options::Settings> settings = readFlags(arguments);
  if (!settings.ok()) return fail(settings.status().message(), kExitUsage);
  const Result<with::Variables> variables = with::variablesFor(*settings);
  if (!variables.ok()) return fail(variables.status().message(), EXIT_FAILURE);
  for (const auto& [name, value] : *variables) setenv(name.c_str(), value.c_str(), /*replace=*/1);

  int status = 0;
  const int error = spawnAndWait(arguments, status);
  if (const auto report = variables->find(with::kReportVariable); report != variables->end()) {
    if (error == 0) with::printReport(report->second);
    if (error != 0) unlink(report->second.c_str());
  }
  if (error != 0) {
    return fail(fmt::format("cannot run {}: {}", arguments[0], std::strerror(error)),
                error == ENOENT ? kExitNotFound : kExitCannotRun);
  }
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  dieBy(WTERMSIG(status));
  return kExitBySignal + WTERMSIG(status);
}

}  // namespace heddle::cli
