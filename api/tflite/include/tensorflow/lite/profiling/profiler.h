// Profilers hear of each kernel, under the first of the nodes that it was made from.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tflite {

class Profiler {
 public:
  enum class EventType : uint32_t { DEFAULT = 1, OPERATOR_INVOKE_EVENT = 2 };

  virtual ~Profiler() = default;
  /// Heddle calls only this, with microseconds, the node and its subgraph.
  virtual void AddEvent(const char* tag, EventType type, uint64_t elapsed_time, int64_t node,
                        int64_t subgraph) = 0;
};

namespace profiling {

struct ProfileEvent {
  using EventType = tflite::Profiler::EventType;

  std::string tag;
  uint64_t elapsed_time;
  EventType event_type;
  int64_t event_metadata;
  int64_t extra_event_metadata;
};

/// Keeps the first `capacity` events, or all if it may grow.
class BufferedProfiler : public tflite::Profiler {
 public:
  explicit BufferedProfiler(uint32_t capacity = 1024, bool may_grow = false)
      : capacity_(may_grow ? SIZE_MAX : capacity) {}

  void AddEvent(const char* tag, EventType type, uint64_t elapsed_time, int64_t node,
                int64_t subgraph) override {
    if (!enabled_ || events_.size() >= capacity_) return;
    events_.push_back({tag, elapsed_time, type, node, subgraph});
  }

  void StartProfiling() { enabled_ = true; }
  void StopProfiling() { enabled_ = false; }
  void Reset() {
    StopProfiling();
    events_.clear();
  }

  std::vector<const ProfileEvent*> GetProfileEvents() const {
    std::vector<const ProfileEvent*> events;
    events.reserve(events_.size());
    for (const ProfileEvent& event : events_) events.push_back(&event);
    return events;
  }

 private:
  size_t capacity_;
  bool enabled_ = false;
  std::vector<ProfileEvent> events_;
};

using Profiler = BufferedProfiler;

}  // namespace profiling
}  // namespace tflite
