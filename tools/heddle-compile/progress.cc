#include "tools/heddle-compile/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

namespace heddle {
namespace {

constexpr std::chrono::milliseconds kQuietTime(1000);
constexpr std::chrono::milliseconds kRedrawTime(250);
constexpr const char* kClearLine = "\r\x1b[K";

/// A line that wrapped could not be redrawn.
size_t lineWidth() {
  winsize size = {};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col - 1 : 79;
}

}  // namespace

Progress::Progress(std::string model) : model_(std::move(model)) {
  model_.erase(0, model_.rfind('/') + 1);
  std::ranges::replace_if(model_, [](unsigned char byte) { return byte < ' '; }, '?');
  thread_ = std::thread([this] { show(); });
}

Progress::~Progress() {
  {
    const std::lock_guard lock(mutex_);
    ended_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Progress::phaseEnded(const std::string& name) {
  const std::lock_guard lock(mutex_);
  lastPhase_ = name;
  ++phases_;
}

void Progress::show() {
  const auto start = std::chrono::steady_clock::now();
  const auto hasEnded = [this] { return ended_; };
  std::unique_lock lock(mutex_);
  if (wake_.wait_for(lock, kQuietTime, hasEnded)) return;
  do {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    const std::string line =
        fmt::format("compiling for {:.0f} s, step {}{}: {}", elapsed.count(), phases_ + 1,
                    phases_ > 0 ? " (after " + lastPhase_ + ")" : "", model_);
    std::fputs((kClearLine + line.substr(0, lineWidth())).c_str(), stderr);
  } while (!wake_.wait_for(lock, kRedrawTime, hasEnded));
  std::fputs(kClearLine, stderr);
}

}  // namespace heddle
