#include "runtime/async/async_runtime.h"

#include <atomic>
#include <cstdlib>
#include <map>
#include <string>
#include <utility>

#include "core/base/align.h"
#include "core/types/shape.h"

namespace heddle::runtime {
namespace {

enum Kind : uint8_t { kToken, kValue, kGroup };
constexpr const char* kKindNames[] = {"token", "value", "group"};

/// Enough for the widest vector that a program stores in a value.
constexpr size_t kStorageAlignment = 64;
constexpr size_t kMostSitesReported = 20;

/// Who waits for an object: a task to run or, with no function, a group that it is a member of.
struct Waiter {
  Task task;
  Waiter* next = nullptr;
};

/// Stands in for the list of waiters once an object is ready. It is never read or written.
Waiter readyMark;

}  // namespace

struct alignas(64) AsyncObject {
  bool isReady() const { return waiters.load(std::memory_order_acquire) == &readyMark; }

  /// False if the object is ready, and so will not run it.
  bool addWaiter(Task task) {
    Waiter* head = waiters.load(std::memory_order_acquire);
    if (head == &readyMark) return false;
    auto* waiter = new Waiter{task};
    do {
      waiter->next = head;
      if (waiters.compare_exchange_weak(head, waiter, std::memory_order_acq_rel)) return true;
    } while (head != &readyMark);
    delete waiter;
    return false;
  }

  void freeStorage() {
    if (storage != nullptr && finalizer != nullptr) finalizer(storage);
    std::free(std::exchange(storage, nullptr));
  }

  void release() {
    freeStorage();
    heap->release(*this);
  }

  void dropRuntimeReference() {
    if (references.fetch_sub(1, std::memory_order_acq_rel) == 1) release();
  }

  std::atomic<int64_t> references = 0;
  std::atomic<Waiter*> waiters = nullptr;  ///< Newest first.
  /// How many completions it still needs: one, or a group's members.
  std::atomic<int32_t> missing = 0;
  std::atomic<int32_t> added = 0;
  int32_t size = 0;
  std::atomic<bool> error = false;
  uint8_t kind = kToken;
  std::byte* storage = nullptr;
  const char* site = nullptr;
  SlabAllocator<AsyncObject>* heap = nullptr;
  union {
    AsyncObject* nextFree = nullptr;
    AsyncRuntime::Finalizer finalizer;  ///< While it has storage.
  };
};
static_assert(sizeof(AsyncObject) == 64, "one cache line");

AsyncRuntime::AsyncRuntime(ThreadPool& pool) : heaps_(pool.threadCount() + 1), scheduler_(pool) {}

AsyncRuntime::~AsyncRuntime() {
  (void)run([] {});
  for (SlabAllocator<AsyncObject>& heap : heaps_) {
    heap.forEach([](AsyncObject& object) { object.freeStorage(); });
  }
}

Status AsyncRuntime::run(FunctionRef<void()> main) {
  const Status failure = scheduler_.run(main);
  const Status deadlock = dropWaiters();
  // A failed task leaves its token pending, so its failure is the cause.
  return failure.ok() ? deadlock : failure;
}

/// Once nothing runs, no waiter will ever be woken. Fails if a task was among them.
Status AsyncRuntime::dropWaiters() {
  std::vector<const AsyncObject*> pending;
  bool stuck = false;
  for (SlabAllocator<AsyncObject>& heap : heaps_) {
    heap.forEach([&](AsyncObject& object) {
      if (object.isReady() || object.waiters.load() == nullptr) return;
      pending.push_back(&object);
      for (Waiter* waiter = object.waiters.exchange(nullptr); waiter != nullptr;) {
        stuck |= waiter->task.function != nullptr;
        delete std::exchange(waiter, waiter->next);
      }
    });
  }
  if (!stuck) return {};

  std::map<std::string, int64_t> counts;
  for (const AsyncObject* object : pending) {
    std::string line = fmt::format("{}: note: pending {}", object->site, kKindNames[object->kind]);
    if (object->kind == kGroup) {
      line += fmt::format(" of size {}, with {} added and {} ready", object->size,
                          object->added.load(), object->size - object->missing.load());
    }
    ++counts[line];
  }
  std::string message = "error: deadlock: no task can run, and these are still awaited:";
  size_t lines = 0;
  for (const auto& [line, count] : counts) {
    if (lines++ == kMostSitesReported) {
      message += fmt::format("\nand those from {} more places", counts.size() - kMostSitesReported);
      break;
    }
    message += count == 1 ? "\n" + line : fmt::format("\n{} ({} times)", line, count);
  }
  return {StatusCode::kInvalidArgument, std::move(message)};
}

AsyncObject* AsyncRuntime::create(const char* site, uint8_t kind) {
  const int worker = scheduler_.currentWorker();
  std::unique_lock lock(sharedHeapMutex_, std::defer_lock);
  if (worker < 0) lock.lock();
  SlabAllocator<AsyncObject>& heap = worker < 0 ? heaps_.back() : heaps_[worker];
  AsyncObject& object = heap.allocate();
  object.references.store(2, std::memory_order_relaxed);
  object.waiters.store(nullptr, std::memory_order_relaxed);
  object.missing.store(1, std::memory_order_relaxed);
  object.error.store(false, std::memory_order_relaxed);
  object.kind = kind;
  object.site = site;
  object.heap = &heap;
  return &object;
}

AsyncObject* AsyncRuntime::createToken(const char* site) { return create(site, kToken); }

AsyncObject* AsyncRuntime::createValue(const char* site, int64_t bytes) {
  if (bytes < 0) fail(site, "an async value has a negative size");
  AsyncObject* value = create(site, kValue);
  // malloc is several times faster, and no type this small needs more alignment than it gives.
  void* storage = static_cast<size_t>(bytes) <= alignof(std::max_align_t)
                      ? std::malloc(alignof(std::max_align_t))
                      : std::aligned_alloc(kStorageAlignment, alignUp(bytes, kStorageAlignment));
  if (storage == nullptr) fail(site, "there is no memory for an async value");
  value->finalizer = nullptr;
  value->storage = static_cast<std::byte*>(storage);
  return value;
}

AsyncObject* AsyncRuntime::createGroup(const char* site, int64_t size) {
  if (size < 0 || size > INT32_MAX) fail(site, "an async group's size must be from 0 to 2^31 - 1");
  AsyncObject* group = create(site, kGroup);
  group->size = static_cast<int32_t>(size);
  group->missing.store(group->size, std::memory_order_relaxed);
  group->added.store(0, std::memory_order_relaxed);
  if (size == 0) becomeReady(*group);
  return group;
}

void AsyncRuntime::checkAlive(const char* site, const AsyncObject* object) {
  if (object == nullptr || object->references.load(std::memory_order_relaxed) <= 0) {
    fail(site, "an async object is used after its last reference was dropped");
  }
}

void AsyncRuntime::changeReferences(const char* site, AsyncObject* object, int64_t change) {
  if (change == 0) return;
  const int64_t before = object->references.fetch_add(change, std::memory_order_acq_rel);
  if (before > 0 && before + change > 0) return;
  if (before > 0 && before + change == 0 && object->isReady()) return object->release();
  fail(site, "an async object has had more references dropped than it had");
}

int64_t AsyncRuntime::addToGroup(const char* site, AsyncObject* member, AsyncObject* group) {
  checkAlive(site, member);
  checkAlive(site, group);
  const int32_t rank = group->added.fetch_add(1, std::memory_order_relaxed);
  if (rank >= group->size) fail(site, "an async group is given more members than its size");
  if (!member->addWaiter({nullptr, group})) memberIsReady(*group, isError(member));
  return rank;
}

void AsyncRuntime::memberIsReady(AsyncObject& group, bool error) {
  if (error) group.error.store(true, std::memory_order_relaxed);
  if (group.missing.fetch_sub(1, std::memory_order_acq_rel) == 1) becomeReady(group);
}

void AsyncRuntime::complete(const char* site, AsyncObject* object, bool error) {
  if (object->missing.exchange(0, std::memory_order_relaxed) == 0) {
    fail(site, "an async token or value is made ready twice");
  }
  object->error.store(error, std::memory_order_relaxed);
  becomeReady(*object);
}

void AsyncRuntime::becomeReady(AsyncObject& object) {
  Waiter* oldest = nullptr;
  for (Waiter* waiter = object.waiters.exchange(&readyMark, std::memory_order_acq_rel); waiter;) {
    Waiter* older = std::exchange(waiter->next, oldest);
    oldest = std::exchange(waiter, older);
  }
  const bool error = isError(&object);
  object.dropRuntimeReference();

  while (oldest != nullptr) {
    const Task task = oldest->task;
    delete std::exchange(oldest, oldest->next);
    if (task.function == nullptr) {
      memberIsReady(*static_cast<AsyncObject*>(task.argument), error);
    } else if (scheduler_.inMain()) {
      // MLIR's own runtime runs waiters here, so a program with one thread of control has an order.
      scheduler_.runSoon(task);
    } else {
      scheduler_.spawn(task);
    }
  }
}

bool AsyncRuntime::isError(const AsyncObject* object) {
  return object->error.load(std::memory_order_relaxed);
}

std::byte* AsyncRuntime::storage(AsyncObject* value) { return value->storage; }

void AsyncRuntime::setFinalizer(AsyncObject* value, Finalizer finalizer) {
  value->finalizer = finalizer;
}

void AsyncRuntime::await(const char* site, AsyncObject* object) {
  checkAlive(site, object);
  if (object->isReady()) return;
  scheduler_.block([this, object](Task wake) {
    if (!object->addWaiter(wake)) scheduler_.spawn(wake);
  });
}

void AsyncRuntime::whenReady(const char* site, AsyncObject* object, Task continuation) {
  checkAlive(site, object);
  if (!object->addWaiter(continuation)) scheduler_.runSoon(continuation);
}

void AsyncRuntime::fail(const char* site, const char* reason) {
  scheduler_.reportFailure(invalidArgument("{}: error: {}", site, reason));
  scheduler_.abandon();
}

}  // namespace heddle::runtime
