// The driver's calls for streams, events and graphs.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <set>
#include <utility>

#include "tests/emulator/driver.h"
#include "tests/emulator/extensions.h"

namespace heddle::emulator {

struct Event {
  using Time = std::chrono::steady_clock::time_point;

  Context* context = nullptr;
  bool timed = false;
  // The latest record.
  std::shared_ptr<Stream> stream;
  uint64_t position = 0;
  std::shared_ptr<Time> time;
  std::shared_ptr<Capture> capture;
};

namespace {

Handles<Event>& events() {
  static auto& all = *new Handles<Event>;
  return all;
}

Handles<Graph>& graphs() {
  static auto& all = *new Handles<Graph>;
  return all;
}

/// The captures that this thread has begun, other than in relaxed mode.
thread_local std::vector<std::shared_ptr<Capture>> strictCaptures;

void rethrowFailure(const Context& context) {
  if (context.failure != Code::kSuccess) throw Fault{context.failure};
}

Stream& uncaptured(Stream& stream) {
  if (!stream.capture) return stream;
  stream.capture->invalidated = true;
  fail(Code::kCaptureUnsupported, "the host waits for a stream that is being captured");
}

Event& uncaptured(Event& event) {
  if (event.capture) fail(Code::kCapturedEvent, "the host waits for an event of a capture");
  return event;
}

void query(Driver& d, Stream& stream, uint64_t count) {
  // A caller that polls must see the work finish, so other streams get their turn too.
  if (!stream.advance(count)) {
    for (auto& [handle, other] : d.streams.all()) other->advance(other->enqueued());
  }
  rethrowFailure(*stream.context);
  if (stream.finished < count) throw Fault{Code::kNotReady};
}

Node& nodeOf(Graph& graph, const Node* handle) {
  // Most often it is the last.
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (&*node == handle) return *node;
  }
  fail(Code::kInvalidValue, "a node is not of this graph");
}

/// Takes the latest nodes first, so that a missing edge gives a wrong answer.
std::vector<Work> workOf(const Graph& graph) {
  std::vector<Work> work = graph.work;
  std::set<const Node*> placed;
  const std::function<void(const Node*)> place = [&](const Node* node) {
    if (!placed.insert(node).second) return;
    std::ranges::for_each(node->follows, place);
    work.push_back(node->makeWork(*node));
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) place(&*node);
  return work;
}

}  // namespace

Node* addNode(Graph* handle, const Node* const* follows, size_t count, Node node) {
  Graph& graph = graphs()[handle];
  for (size_t i = 0; i < count; ++i) node.follows.push_back(&nodeOf(graph, follows[i]));
  return &graph.nodes.emplace_back(std::move(node));
}

void Stream::enqueue(Work next) {
  rethrowFailure(*context);
  if (!capture) {
    work.push_back(std::move(next));
    driver().workArrived.notify_all();
    return;
  }
  if (capture->invalidated) fail(Code::kCaptureInvalidated, "an earlier call spoiled the capture");
  capture->work.push_back(std::move(next));
  if (this != capture->origin) capture->unjoined[this] = capture->work.size();
}

bool Stream::advance(uint64_t count) {
  for (; finished < count; work.pop_front(), ++finished, ++driver().steps) {
    try {
      if (context->failure == Code::kSuccess && !work.front()()) return false;
    } catch (const Fault& fault) {
      std::fprintf(stderr, "emulator: %s\n", fault.message.c_str());
      context->failure = fault.code;
    }
  }
  return true;
}

Stream& Driver::stream(Stream* handle) {
  if (handle) return streams[handle];
  Stream*& found = defaultStreams[current().device];
  if (!found) {
    found = streams.add(std::make_shared<Stream>());
    found->context = &current();
  }
  return *found;
}

void Driver::synchronize(Stream& stream, uint64_t count) {
  // A collective needs the other devices, whose work another thread may not have issued yet.
  const auto patience = std::chrono::seconds(setting("CUDA_EMULATOR_PATIENCE", 60));
  std::shared_ptr<Stream> kept = stream.shared_from_this();
  while (!stream.advance(count)) {
    // Work can move on without finishing, so a stall takes two rounds in which nothing does.
    uint64_t before = steps;
    for (int round = 0; round < 2; ++round) {
      for (auto& [handle, other] : streams.all()) other->advance(other->enqueued());
    }
    if (steps != before) {
      workArrived.notify_all();
    } else if (workArrived.wait_for(mutex, patience) == std::cv_status::timeout) {
      std::fprintf(stderr, "emulator: deadlock: a stream of device %d waits for another device\n",
                   stream.context->device);
      stream.context->failure = Code::kLaunchTimeout;
    }
  }
  workArrived.notify_all();
}

void Driver::synchronize(Context& context) {
  // Waiting gives up the lock, so other threads may add and remove streams meanwhile.
  const auto all = streams.all();
  for (const auto& [handle, one] : all) {
    if (one->context == &context) synchronize(*one, one->enqueued());
  }
}

void Driver::forbidDuringCapture(const char* what) {
  if (strictCaptures.empty()) return;
  for (const auto& capture : strictCaptures) capture->invalidated = true;
  fail(Code::kCaptureUnsupported, "{} is not allowed while this thread captures a graph", what);
}

HEDDLE_DRIVER_CALL cuStreamCreate(Stream** stream, unsigned) {
  return call([&](Driver& d) {
    Context& context = d.current();
    *stream = d.streams.add(std::make_shared<Stream>());
    (*stream)->context = &context;
  });
}

HEDDLE_DRIVER_CALL cuStreamDestroy_v2(Stream* stream) {
  return call([&](Driver& d) {
    d.synchronize(d.streams[stream], d.streams[stream].enqueued());
    std::erase(strictCaptures, stream->capture);
    d.streams.remove(stream);
  });
}

HEDDLE_DRIVER_CALL cuStreamSynchronize(Stream* handle) {
  return call([&](Driver& d) {
    Stream& stream = uncaptured(d.stream(handle));
    ++d.counts["waits"];
    d.synchronize(stream, stream.enqueued());
    rethrowFailure(*stream.context);
  });
}

HEDDLE_DRIVER_CALL cuStreamQuery(Stream* handle) {
  return call([&](Driver& d) {
    Stream& stream = uncaptured(d.stream(handle));
    query(d, stream, stream.enqueued());
  });
}

HEDDLE_DRIVER_CALL cuStreamWaitEvent(Stream* handle, Event* eventHandle, unsigned) {
  return call([&](Driver& d) {
    Stream& stream = d.stream(handle);
    const Event& event = events()[eventHandle];
    if (!event.stream) return;
    if (event.capture && !event.capture->origin) {
      fail(Code::kInvalidValue, "the event belongs to a capture that has ended");
    }
    if (stream.capture && stream.capture != event.capture) {
      stream.capture->invalidated = true;
      fail(Code::kCaptureIsolation, "a captured stream waits for work outside its capture");
    }
    if (!event.capture) {
      return stream.enqueue(
          [other = event.stream, count = event.position] { return other->advance(count); });
    }
    stream.capture = event.capture;
    auto& unjoined = stream.capture->unjoined;
    auto branch = unjoined.find(event.stream.get());
    if (branch == unjoined.end() || branch->second > event.position) return;
    unjoined.erase(branch);
    stream.enqueue([] { return true; });
  });
}

HEDDLE_DRIVER_CALL cuStreamBeginCapture_v2(Stream* handle, int mode) {
  return call([&](Driver& d) {
    constexpr int kRelaxed = 2;
    Stream& stream = d.streams[handle];
    if (stream.capture) fail(Code::kIllegalState, "the stream is already being captured");
    stream.capture = std::make_shared<Capture>(Capture{&stream});
    if (mode != kRelaxed) strictCaptures.push_back(stream.capture);
  });
}

HEDDLE_DRIVER_CALL cuStreamEndCapture(Stream* handle, Graph** graph) {
  return call([&](Driver& d) {
    *graph = nullptr;
    std::shared_ptr<Capture> capture = d.streams[handle].capture;
    if (!capture || capture->origin != handle) fail(Code::kIllegalState, "no capture began here");
    capture->origin = nullptr;
    std::erase(strictCaptures, capture);
    for (auto& [key, stream] : d.streams.all()) {
      if (stream->capture == capture) stream->capture = nullptr;
    }
    if (capture->invalidated) throw Fault{Code::kCaptureInvalidated};
    if (!capture->unjoined.empty())
      fail(Code::kCaptureUnjoined, "a captured stream was not joined");
    *graph = graphs().add(std::make_shared<Graph>(Graph{std::move(capture->work)}));
  });
}

HEDDLE_DRIVER_CALL cuEventCreate(Event** event, unsigned flags) {
  return call([&](Driver& d) {
    constexpr unsigned kDisableTiming = 2;
    *event = events().add(std::make_shared<Event>(Event{&d.current(), !(flags & kDisableTiming)}));
  });
}

HEDDLE_DRIVER_CALL cuEventDestroy_v2(Event* event) {
  return call([&](Driver&) { events().remove(event); });
}

HEDDLE_DRIVER_CALL cuEventRecord(Event* eventHandle, Stream* handle) {
  return call([&](Driver& d) {
    Stream& stream = d.stream(handle);
    Event& event = events()[eventHandle];
    if (event.context != stream.context)
      fail(Code::kInvalidHandle, "the event is of another context");
    event.time = std::make_shared<Event::Time>();
    if (!stream.capture) {
      stream.enqueue([time = event.time] {
        *time = std::chrono::steady_clock::now();
        return true;
      });
    }
    event.stream = stream.shared_from_this();
    event.capture = stream.capture;
    event.position = stream.capture ? stream.capture->work.size() : stream.enqueued();
  });
}

HEDDLE_DRIVER_CALL cuEventSynchronize(Event* handle) {
  return call([&](Driver& d) {
    const Event event = uncaptured(events()[handle]);
    ++d.counts["waits"];
    if (event.stream) d.synchronize(*event.stream, event.position);
    rethrowFailure(*event.context);
  });
}

HEDDLE_DRIVER_CALL cuEventQuery(Event* handle) {
  return call([&](Driver& d) {
    const Event& event = uncaptured(events()[handle]);
    if (event.stream) query(d, *event.stream, event.position);
  });
}

HEDDLE_DRIVER_CALL cuEventElapsedTime(float* milliseconds, Event* start, Event* end) {
  return call([&](Driver&) {
    for (Event* handle : {start, end}) {
      const Event& event = uncaptured(events()[handle]);
      if (!event.timed || !event.stream) fail(Code::kInvalidHandle, "the event holds no time");
      if (event.stream->finished < event.position) throw Fault{Code::kNotReady};
    }
    *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  });
}

HEDDLE_DRIVER_CALL cuGraphCreate(Graph** graph, unsigned) {
  return call([&](Driver&) { *graph = graphs().add(std::make_shared<Graph>()); });
}

/// `edges` are 8 bytes each: the ports at both ends, and the type.
HEDDLE_DRIVER_CALL cuGraphAddDependencies_v2(Graph* handle, Node** from, Node** to,
                                             const uint64_t* edges, size_t count) {
  return call([&](Driver&) {
    constexpr uint64_t kProgrammatic = 0x010001;
    for (size_t i = 0; i < count; ++i) {
      const Node& first = nodeOf(graphs()[handle], from[i]);
      Node& second = nodeOf(*handle, to[i]);
      uint64_t edge = 0;
      if (edges) std::memcpy(&edge, &edges[i], sizeof edge);
      if (std::ranges::count(second.follows, &first) > 0 ||
          (edge != 0 && (edge != kProgrammatic || !first.isKernel || !second.isKernel))) {
        fail(Code::kInvalidValue, "an edge is repeated, or its kind does not suit its nodes");
      }
      second.follows.push_back(&first);
      second.overlaps |= edge == kProgrammatic;
    }
  });
}

HEDDLE_DRIVER_CALL cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, uint64_t) {
  return call([&](Driver&) {
    *executable = graphs().add(std::make_shared<Graph>(Graph{workOf(graphs()[graph])}));
  });
}

HEDDLE_DRIVER_CALL cuGraphLaunch(Graph* executable, Stream* stream) {
  return call([&](Driver& d) {
    d.stream(stream).enqueue([graph = graphs().share(executable), next = size_t{0}]() mutable {
      for (; next < graph->work.size(); ++next, ++driver().steps) {
        if (!graph->work[next]()) return false;
      }
      next = 0;
      return true;
    });
    ++d.counts["graph launches"];
  });
}

HEDDLE_DRIVER_CALL cuGraphDestroy(Graph* graph) {
  return call([&](Driver&) { graphs().remove(graph); });
}

HEDDLE_DRIVER_CALL cuGraphExecDestroy(Graph* executable) { return cuGraphDestroy(executable); }

}  // namespace heddle::emulator

int emulatorEnqueue(void* handle, int device, const std::function<bool()>& work) {
  using namespace heddle::emulator;
  return static_cast<int>(call([&](Driver& d) {
    Stream& stream = d.stream(static_cast<Stream*>(handle));
    if (stream.context->device != device) {
      fail(Code::kInvalidHandle, "the stream is not of device {}", device);
    }
    stream.enqueue(work);
  }));
}
