// A timeline in the Trace Event format, which Perfetto and chrome://tracing open.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/clock.h"
#include "core/base/status.h"

namespace heddle::loader {

/// Safe to use from several threads. All traces of one program that name the same file add to it.
class Trace {
 public:
  struct Event {
    std::string_view category;  ///< A literal.
    std::string name;
    std::string detail;
    int64_t start = 0;
    int64_t end = 0;
    int thread = 0;  ///< 0 for the calling one.
  };

  /// The track on which the compiler's phases are drawn, since they come from another process.
  static constexpr int kCompilerThread = 0x7fffffff;

  /// Records the time from its making to its end. `trace` may be null.
  class Scope {
   public:
    Scope(Trace* trace, std::string_view category, std::string_view name)
        : trace_(trace), category_(category), name_(name), start_(trace ? nowNanos() : 0) {}
    Scope(const Scope&) = delete;
    ~Scope() {
      if (trace_) trace_->add({category_, std::string(name_), {}, start_, nowNanos()});
    }

   private:
    Trace* trace_;
    std::string_view category_;
    std::string_view name_;
    int64_t start_;
  };

  /// Empties a file that an earlier program wrote.
  static Result<std::unique_ptr<Trace>> create(const std::string& path);

  void add(Event event);

  /// Writes what was added. The file is complete after each flush, so the host need not end well.
  Status flush();

 private:
  explicit Trace(std::string path) : path_(std::move(path)) {}
  Status append(std::string_view events) const;

  std::string path_;
  std::mutex mutex_;
  std::vector<Event> pending_;
  int64_t recorded_ = 0;
};

}  // namespace heddle::loader
