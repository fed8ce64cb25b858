// A stand-in for NCCL among the emulated devices of one process. An operation is work on its
// stream: it posts a request when its turn comes, and ends once every rank's matching one is there.
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "tests/emulator/extensions.h"
#include "tests/emulator/half.h"

#define HEDDLE_NCCL_CALL extern "C" __attribute__((visibility("default")))

extern "C" int cuCtxGetDevice(int* device);

namespace heddle::emulator::nccl {

/// The values of ncclResult_t, ncclDataType_t and ncclRedOp_t.
enum class Outcome : int { kSuccess = 0, kCudaError = 1, kInvalidArgument = 4, kInvalidUsage = 5 };
enum class Element : int { kI8, kU8, kI32, kU32, kI64, kU64, kF16, kF32, kF64, kBF16 };
enum class Operator : int { kSum, kProduct, kMax, kMin };

struct Clique;

struct Communicator {
  std::shared_ptr<Clique> clique;
  int rank;
  int device;
};

struct Request {
  enum Kind : uint8_t { kAllReduce, kReduceScatter, kSend, kReceive };

  size_t bytes() const {
    static constexpr size_t kSizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
    return count * kSizes[static_cast<int>(element)];
  }

  Kind kind;
  const void* from;
  void* to;
  size_t count;
  Element element;
  Operator combiner;
  int peer;
  void* stream;
  Communicator owner;
  bool done = false;
};

/// All the ranks of one communicator.
struct Clique {
  std::vector<int> devices;  ///< For each rank, or -1 until it joins.
  std::atomic<bool> broken = false;
  // The posted requests, which the driver's lock covers.
  std::map<int, std::deque<Request*>> collectives;
  std::map<std::pair<int, int>, std::deque<Request*>> sends, receives;
};

struct UniqueId {
  std::array<char, 128> bytes;
};

namespace {

std::mutex registry;
std::condition_variable rankJoined;
std::map<std::array<char, 128>, std::weak_ptr<Clique>> cliques;

std::atomic<int> communicators = 0;

thread_local int groupDepth = 0;
thread_local std::vector<Request> groupRequests;
thread_local std::vector<std::shared_ptr<Clique>> groupCliques;

Outcome refuse(Outcome outcome, const char* why) {
  std::fprintf(stderr, "emulator: NCCL: %s\n", why);
  return outcome;
}

template <typename T>
T apply(Operator combiner, T a, T b) {
  if (combiner == Operator::kMax) return std::max(a, b);
  if (combiner == Operator::kMin) return std::min(a, b);
  if constexpr (std::is_integral_v<T>) {
    return T(combiner == Operator::kSum ? uint64_t(a) + uint64_t(b) : uint64_t(a) * uint64_t(b));
  } else {
    return combiner == Operator::kSum ? a + b : a * b;
  }
}

void combineInto(std::vector<std::byte>& sums, const std::byte* more, const Request& how) {
  auto each = [&]<typename T>(T, auto decode, auto encode) {
    auto* into = reinterpret_cast<T*>(sums.data());
    for (size_t i = 0; i < sums.size() / sizeof(T); ++i) {
      T other;
      std::memcpy(&other, more + i * sizeof(T), sizeof(T));
      into[i] = encode(apply(how.combiner, decode(into[i]), decode(other)));
    }
  };
  auto plain = [&](auto zero) { each(zero, std::identity(), std::identity()); };
  switch (how.element) {
    case Element::kI8:
      return plain(int8_t{});
    case Element::kU8:
      return plain(uint8_t{});
    case Element::kI32:
      return plain(int32_t{});
    case Element::kU32:
      return plain(uint32_t{});
    case Element::kI64:
      return plain(int64_t{});
    case Element::kU64:
      return plain(uint64_t{});
    case Element::kF16:
      return each(uint16_t{}, fromF16, toF16);
    case Element::kF32:
      return plain(0.0f);
    case Element::kF64:
      return plain(0.0);
    case Element::kBF16:
      return each(uint16_t{}, fromBF16, toBF16);
  }
}

std::byte* bytesOf(const Request& request, const void* address, size_t size) {
  return emulatorBytes(address, size, request.owner.device);
}

void runCollective(const std::vector<Request*>& all) {
  const Request& first = *all.front();
  for (const Request* one : all) {
    if (one->kind != first.kind || one->count != first.count || one->element != first.element ||
        one->combiner != first.combiner) {
      emulatorFail("NCCL: the ranks of a communicator differ in their next collective");
    }
  }
  if (first.count == 0) return;
  bool scatters = first.kind == Request::kReduceScatter;
  std::vector<std::byte> sums(first.bytes() * (scatters ? all.size() : 1));
  std::memcpy(sums.data(), bytesOf(first, first.from, sums.size()), sums.size());
  for (size_t rank = 1; rank < all.size(); ++rank) {
    combineInto(sums, bytesOf(*all[rank], all[rank]->from, sums.size()), first);
  }
  for (size_t rank = 0; rank < all.size(); ++rank) {
    std::memcpy(bytesOf(*all[rank], all[rank]->to, first.bytes()),
                &sums[scatters ? rank * first.bytes() : 0], first.bytes());
  }
}

void runTransfer(const Request& send, const Request& receive) {
  if (send.bytes() != receive.bytes()) emulatorFail("NCCL: a send and its receive differ in size");
  if (send.count == 0) return;
  std::memmove(bytesOf(receive, receive.to, send.bytes()), bytesOf(send, send.from, send.bytes()),
               send.bytes());
}

void post(Request& request) {
  Clique& clique = *request.owner.clique;
  int rank = request.owner.rank;
  std::vector<std::deque<Request*>*> queues;
  if (request.kind == Request::kSend || request.kind == Request::kReceive) {
    bool sends = request.kind == Request::kSend;
    auto route = sends ? std::pair(rank, request.peer) : std::pair(request.peer, rank);
    queues = {&clique.sends[route], &clique.receives[route]};
    queues[sends ? 0 : 1]->push_back(&request);
  } else {
    for (int i = 0; i < std::ssize(clique.devices); ++i) queues.push_back(&clique.collectives[i]);
    queues[rank]->push_back(&request);
  }
  if (std::ranges::any_of(queues, [](auto* queue) { return queue->empty(); })) return;
  std::vector<Request*> matched;
  for (auto* queue : queues) {
    matched.push_back(queue->front());
    queue->pop_front();
  }
  matched[0]->kind == Request::kSend ? runTransfer(*matched[0], *matched[1])
                                     : runCollective(matched);
  for (Request* one : matched) one->done = true;
}

/// The requests of one group on one stream, which make progress together.
class Batch {
 public:
  explicit Batch(std::vector<Request> requests) : requests_(std::move(requests)) {}
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  ~Batch() {
    if (posted_) breakCliques();
  }

  bool advance() {
    auto isBroken = [](const Request& one) { return one.owner.clique->broken.load(); };
    if (std::ranges::any_of(requests_, isBroken)) return true;
    try {
      if (!std::exchange(posted_, true)) std::ranges::for_each(requests_, post);
    } catch (...) {
      breakCliques();
      throw;
    }
    if (!std::ranges::all_of(requests_, &Request::done)) return false;
    // A graph may run it again.
    for (Request& one : requests_) one.done = false;
    posted_ = false;
    return true;
  }

 private:
  /// Lets the other ranks give up, and keeps them from the requests here.
  void breakCliques() {
    for (Request& one : requests_) one.owner.clique->broken = true;
  }

  std::vector<Request> requests_;
  bool posted_ = false;
};

Outcome awaitRanks(const std::vector<std::shared_ptr<Clique>>& joined) {
  std::unique_lock lock(registry);
  for (const auto& clique : joined) {
    auto isWhole = [&] { return std::ranges::count(clique->devices, -1) == 0; };
    if (!rankJoined.wait_for(lock, std::chrono::seconds(20), isWhole)) {
      return refuse(Outcome::kInvalidUsage, "not every rank has joined, in this process");
    }
  }
  return Outcome::kSuccess;
}

Outcome flush() {
  if (groupDepth > 0) return Outcome::kSuccess;
  std::map<std::pair<int, void*>, std::vector<Request>> batches;
  for (Request& one : std::exchange(groupRequests, {})) {
    batches[{one.owner.device, one.stream}].push_back(std::move(one));
  }
  Outcome outcome = awaitRanks(std::exchange(groupCliques, {}));
  for (auto& [place, requests] : batches) {
    auto batch = std::make_shared<Batch>(std::move(requests));
    if (emulatorEnqueue(place.second, place.first, [batch] { return batch->advance(); }) != 0) {
      outcome = Outcome::kCudaError;
    }
  }
  return outcome;
}

Outcome submit(Request request, const Communicator* owner) {
  if (!owner || request.element > Element::kBF16 || request.combiner > Operator::kMin ||
      request.peer < 0 || request.peer >= std::ssize(owner->clique->devices)) {
    return refuse(Outcome::kInvalidArgument,
                  "there is no such communicator, type, operator or peer");
  }
  if (std::getenv("CUDA_EMULATOR_NCCL_FAILS")) return Outcome::kCudaError;
  request.owner = *owner;
  groupRequests.push_back(std::move(request));
  return flush();
}

}  // namespace

HEDDLE_NCCL_CALL const char* ncclGetErrorString(Outcome outcome) {
  if (outcome == Outcome::kSuccess) return "no error";
  if (outcome == Outcome::kCudaError) return "a CUDA call failed";
  return outcome == Outcome::kInvalidArgument ? "invalid argument" : "invalid usage";
}

HEDDLE_NCCL_CALL Outcome ncclGetUniqueId(UniqueId* id) {
  static std::atomic<int> made = 0;
  *id = {};
  std::snprintf(id->bytes.data(), id->bytes.size(), "clique %d", ++made);
  return Outcome::kSuccess;
}

HEDDLE_NCCL_CALL Outcome ncclCommInitRank(Communicator** result, int ranks, UniqueId id, int rank) {
  int device = 0;
  if (cuCtxGetDevice(&device) != 0) return Outcome::kCudaError;
  if (rank < 0 || rank >= ranks)
    return refuse(Outcome::kInvalidArgument, "the rank is out of range");
  {
    std::lock_guard lock(registry);
    std::shared_ptr<Clique> clique = cliques[id.bytes].lock();
    if (!clique) {
      cliques[id.bytes] = clique = std::make_shared<Clique>();
      clique->devices.assign(ranks, -1);
    }
    if (std::ssize(clique->devices) != ranks || clique->devices[rank] != -1 ||
        std::ranges::count(clique->devices, device) > 0) {
      return refuse(Outcome::kInvalidUsage, "ranks must agree on their count, and share no GPU");
    }
    clique->devices[rank] = device;
    *result = new Communicator{clique, rank, device};
    ++communicators;
    groupCliques.push_back(clique);
  }
  rankJoined.notify_all();
  return flush();
}

HEDDLE_NCCL_CALL Outcome ncclCommDestroy(Communicator* communicator) {
  communicators -= communicator != nullptr;
  delete communicator;
  return Outcome::kSuccess;
}

HEDDLE_NCCL_CALL Outcome ncclCommAbort(Communicator* communicator) {
  if (groupDepth == 0 && communicators > 1)
    return refuse(Outcome::kInvalidUsage, "an abort outside a group can wait for another for ever");
  if (communicator) communicator->clique->broken = true;
  return ncclCommDestroy(communicator);
}

HEDDLE_NCCL_CALL Outcome ncclCommGetAsyncError(Communicator* communicator, Outcome* outcome) {
  *outcome = communicator->clique->broken ? Outcome::kInvalidUsage : Outcome::kSuccess;
  return Outcome::kSuccess;
}

HEDDLE_NCCL_CALL Outcome ncclGroupStart() {
  ++groupDepth;
  return Outcome::kSuccess;
}

HEDDLE_NCCL_CALL Outcome ncclGroupEnd() {
  if (groupDepth == 0) return refuse(Outcome::kInvalidUsage, "no group has started");
  --groupDepth;
  return flush();
}

HEDDLE_NCCL_CALL Outcome ncclAllReduce(const void* from, void* to, size_t count, Element element,
                                       Operator combiner, Communicator* owner, void* stream) {
  return submit({Request::kAllReduce, from, to, count, element, combiner, 0, stream}, owner);
}

HEDDLE_NCCL_CALL Outcome ncclReduceScatter(const void* from, void* to, size_t count,
                                           Element element, Operator combiner, Communicator* owner,
                                           void* stream) {
  return submit({Request::kReduceScatter, from, to, count, element, combiner, 0, stream}, owner);
}

HEDDLE_NCCL_CALL Outcome ncclSend(const void* from, size_t count, Element element, int peer,
                                  Communicator* owner, void* stream) {
  return submit({Request::kSend, from, nullptr, count, element, {}, peer, stream}, owner);
}

HEDDLE_NCCL_CALL Outcome ncclRecv(void* to, size_t count, Element element, int peer,
                                  Communicator* owner, void* stream) {
  return submit({Request::kReceive, nullptr, to, count, element, {}, peer, stream}, owner);
}

}  // namespace heddle::emulator::nccl
