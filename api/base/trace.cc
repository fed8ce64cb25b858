#include "api/base/trace.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "core/base/file.h"

namespace heddle::loader {
namespace {

/// About 150 MB, which is as much as a viewer opens with ease.
constexpr int64_t kMaxEvents = 1'000'000;
constexpr std::string_view kFooter = "\n]}\n";

std::string jsonString(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// Starts the file, and tells this program's file from an earlier one's.
const std::string& header() {
  // Never destroyed, since other threads may go on while the program exits.
  static const auto& text = *new std::string(fmt::format(
      R"({{"otherData":{{"started":{}}},"displayTimeUnit":"ns","traceEvents":[)"
      "\n"
      R"({{"ph":"M","name":"thread_name","pid":{},"tid":{},"args":{{"name":"heddle-compile"}}}})",
      nowNanos(), getpid(), Trace::kCompilerThread));
  return text;
}

}  // namespace

Result<std::unique_ptr<Trace>> Trace::create(const std::string& path) {
  std::unique_ptr<Trace> trace(new Trace(path));
  HEDDLE_TRY(trace->append(""));
  return trace;
}

void Trace::add(Event event) {
  thread_local const int self = gettid();
  if (event.thread == 0) event.thread = self;
  const std::lock_guard lock(mutex_);
  if (++recorded_ > kMaxEvents) return;
  if (recorded_ == kMaxEvents) {
    event = {"api", "trace full: later events are left out", {}, event.end, event.end, self};
  }
  pending_.push_back(std::move(event));
}

Status Trace::flush() {
  std::vector<Event> events;
  {
    const std::lock_guard lock(mutex_);
    events.swap(pending_);
  }
  if (events.empty()) return {};
  const int process = getpid();
  std::string text;
  for (const Event& event : events) {
    text += fmt::format(
        ",\n"
        R"({{"ph":"X","cat":"{}","name":{},"pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f}{}}})",
        event.category, jsonString(event.name), process, event.thread, event.start / 1e3,
        (event.end - event.start) / 1e3,
        event.detail.empty() ? "" : R"(,"args":{"detail":)" + jsonString(event.detail) + "}");
  }
  return append(text);
}

Status Trace::append(std::string_view events) const {
  // Opened each time, so that the lock also keeps out other traces and forked children.
  const Descriptor file(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!file.valid()) return systemFailure("cannot write the trace " + path_);
  flock(file.get(), LOCK_EX);
  std::string start(header().size(), '\0');
  const bool ours = read(file.get(), start.data(), start.size()) > 0 && start == header();
  const std::string text = fmt::format("{}{}{}", ours ? "" : header(), events, kFooter);
  const off_t end = ours ? lseek(file.get(), -std::ssize(kFooter), SEEK_END)
                    : ftruncate(file.get(), 0) == 0 ? lseek(file.get(), 0, SEEK_SET)
                                                    : -1;
  const Status written =
      end < 0 ? systemFailure("cannot seek") : writeAll(file.get(), bytesOf(text));
  // On a full disk the file stays whole, since the footer goes where it had room before.
  if (!written.ok() && end > 0 && ftruncate(file.get(), end + std::ssize(kFooter)) == 0)
    std::ignore = pwrite(file.get(), kFooter.data(), kFooter.size(), end);
  flock(file.get(), LOCK_UN);
  return written.within("the trace " + path_);
}

}  // namespace heddle::loader
