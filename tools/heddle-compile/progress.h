// Shows that a long compilation is alive, on one line of a terminal.
#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace heddle {

/// Writes to standard error, once a second has passed, and clears its line at the end.
class Progress {
 public:
  explicit Progress(std::string model);
  ~Progress();

  void phaseEnded(const std::string& name);

 private:
  void show();

  std::string model_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::string lastPhase_;
  int phases_ = 0;
  bool ended_ = false;
  std::thread thread_;
};

}  // namespace heddle
