// The plug-in that carries messages between ranks, through MPI.
//
// It uses a communicator of its own and only calls that return at once, so it cannot disturb a
// program's own use of MPI, and Heddle can give up on a rank that has gone silent.
#define OMPI_SKIP_MPICXX
#include <mpi.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "core/abi/cluster.h"

namespace {

using Seconds = std::chrono::duration<double>;

constexpr int kTag = 0;
constexpr HeddleError kFinalized = "the program has finalized MPI";

// MPI is one for the whole process, so these are too.
std::mutex mpiMutex;
std::atomic<int> brokenLinks = 0;
pid_t initializer = 0;  ///< A forked child inherits the exit handler, but is no rank.

HeddleError describe(int code) {
  if (code == MPI_SUCCESS) return nullptr;
  thread_local std::string message;
  std::string text(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  message = "MPI failed: " + text.substr(0, length);
  return message.c_str();
}

#define HEDDLE_MPI_TRY(call)                                    \
  do {                                                          \
    if (const HeddleError error = describe(call)) return error; \
  } while (false)

bool holds(int (*query)(int*)) {
  int flag = 0;
  query(&flag);
  return flag != 0;
}

void finalizeAtExit() {
  // It waits for every rank. Without it, the launcher reports that the job failed, which is true.
  if (getpid() == initializer && brokenLinks == 0 && !holds(MPI_Finalized)) MPI_Finalize();
}

/// The calling thread becomes MPI's main thread, and the program may go on to use MPI from any.
HeddleError initialize(Seconds timeout) {
  if (holds(MPI_Finalized)) return kFinalized;
  if (holds(MPI_Initialized)) return nullptr;
  // MPI_Init waits for every rank, and nothing but the end of the process interrupts it.
  std::promise<void> returned;
  std::thread watchdog([timeout, done = returned.get_future()] {
    if (done.wait_for(timeout) == std::future_status::ready) return;
    std::fprintf(stderr, "heddle: error: not every rank started MPI within HEDDLE_TIMEOUT, %g s\n",
                 timeout.count());
    std::_Exit(EXIT_FAILURE);
  });
  int level = 0;
  const int code = MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
  returned.set_value();
  watchdog.join();
  HEDDLE_MPI_TRY(code);
  initializer = getpid();
  return std::atexit(finalizeAtExit) == 0 ? nullptr : "cannot arrange to finalize MPI";
}

class Link {
 public:
  HeddleNetwork table = {
      sizeof(HeddleNetwork),
      this,
      locked<&Link::join>,
      locked<&Link::send>,
      locked<&Link::poll>,
      [](void* self, int32_t broken) { static_cast<Link*>(self)->setBroken(broken != 0); }};

  ~Link() {
    if (getpid() != process_) return;
    const std::lock_guard lock(mpiMutex);
    if (comm_ == MPI_COMM_NULL || isBroken_ || holds(MPI_Finalized)) return;
    // Heddle gives up the memory of messages that are under way.
    for (std::vector<Message>* messages : {&sends_, &receives_}) {
      for (Message& message : *messages) {
        if (message.request != MPI_REQUEST_NULL) MPI_Request_free(&message.request);
      }
    }
    // The communicator stays: a late message must not reach a new one that reuses its context.
    MPI_Type_free(&unit_);
  }

 private:
  struct Message {
    MPI_Request request;
    int rank;
    void* token;
  };

  template <auto kMethod, typename... Args>
  static HeddleError locked(void* self, Args... args) {
    const std::lock_guard lock(mpiMutex);
    return (static_cast<Link*>(self)->*kMethod)(args...);
  }

  void setBroken(bool isBroken) {
    brokenLinks += static_cast<int>(isBroken) - static_cast<int>(isBroken_);
    isBroken_ = isBroken;
  }

  HeddleError checkUsable() const {
    if (holds(MPI_Finalized)) return kFinalized;
    if (level_ >= MPI_THREAD_SERIALIZED || holds(MPI_Is_thread_main)) return nullptr;
    return "the program initialized MPI for its main thread only, and this is another thread";
  }

  HeddleError join(double timeout, int32_t* rank, int32_t* rankCount, int32_t* anyThread) {
    if (const HeddleError error = initialize(Seconds(timeout))) return error;
    MPI_Query_thread(&level_);
    // At any lower level, a worker's call could overlap one of the program's own.
    *anyThread = level_ == MPI_THREAD_MULTIPLE;
    if (const HeddleError error = checkUsable()) return error;

    // On the heap, since MPI may still write to it after a time-out.
    auto* comm = new MPI_Comm;
    MPI_Request request = MPI_REQUEST_NULL;
    HEDDLE_MPI_TRY(MPI_Comm_idup(MPI_COMM_WORLD, comm, &request));
    const auto start = std::chrono::steady_clock::now();
    for (int done = 0; done == 0; std::this_thread::sleep_for(std::chrono::microseconds(50))) {
      HEDDLE_MPI_TRY(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
      if (done == 0 && std::chrono::steady_clock::now() - start > Seconds(timeout)) {
        setBroken(true);
        return "not every rank opened a mesh within the time-out";
      }
    }
    comm_ = *comm;
    delete comm;
    MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(comm_, rank);
    MPI_Comm_size(comm_, rankCount);
    isHeldBack_.resize(*rankCount);
    // MPI counts in ints, and a message may have more bytes than one holds.
    HEDDLE_MPI_TRY(MPI_Type_contiguous(HEDDLE_MESSAGE_UNIT, MPI_BYTE, &unit_));
    return describe(MPI_Type_commit(&unit_));
  }

  HeddleError send(int32_t rank, const void* data, size_t bytes, void* token) {
    if (const HeddleError error = checkUsable()) return error;
    if (bytes / HEDDLE_MESSAGE_UNIT > INT_MAX) return "a message is too long for MPI";
    Message message = {MPI_REQUEST_NULL, rank, token};
    HEDDLE_MPI_TRY(MPI_Isend(data, static_cast<int>(bytes / HEDDLE_MESSAGE_UNIT), unit_, rank, kTag,
                             comm_, &message.request));
    sends_.push_back(message);
    return nullptr;
  }

  HeddleError poll(HeddleMailroom* room) {
    if (const HeddleError error = checkUsable()) return error;
    for (;;) {
      int found = 0;
      MPI_Message matched = MPI_MESSAGE_NULL;
      MPI_Status status;
      HEDDLE_MPI_TRY(MPI_Improbe(MPI_ANY_SOURCE, kTag, comm_, &found, &matched, &status));
      if (found == 0) break;
      int units = 0;
      MPI_Get_count(&status, unit_, &units);
      Message message = {MPI_REQUEST_NULL, status.MPI_SOURCE, nullptr};
      void* memory =
          room->allocate(room, static_cast<size_t>(units) * HEDDLE_MESSAGE_UNIT, &message.token);
      if (memory == nullptr) return "out of memory for a message";
      HEDDLE_MPI_TRY(MPI_Imrecv(memory, units, unit_, &matched, &message.request));
      receives_.push_back(message);
    }
    const HeddleError error = reportComplete(receives_, room, room->received);
    return error != nullptr ? error : reportComplete(sends_, room, room->sent);
  }

  /// A message waits for the earlier ones of its rank.
  HeddleError reportComplete(std::vector<Message>& messages, HeddleMailroom* room,
                             void (*report)(HeddleMailroom*, int32_t, void*)) {
    int failure = MPI_SUCCESS;
    size_t kept = 0;
    for (Message& message : messages) {
      int done = 0;
      if (!isHeldBack_[message.rank]) {
        if (const int code = MPI_Test(&message.request, &done, MPI_STATUS_IGNORE)) {
          failure = code;
          continue;
        }
      }
      if (done != 0) {
        report(room, message.rank, message.token);
      } else {
        isHeldBack_[message.rank] = true;
        messages[kept++] = message;
      }
    }
    messages.resize(kept);
    for (const Message& message : messages) isHeldBack_[message.rank] = false;
    return describe(failure);
  }

  MPI_Comm comm_ = MPI_COMM_NULL;
  MPI_Datatype unit_ = MPI_DATATYPE_NULL;
  const pid_t process_ = getpid();
  int level_ = MPI_THREAD_SINGLE;
  bool isBroken_ = false;
  std::vector<Message> sends_;
  std::vector<Message> receives_;
  std::vector<bool> isHeldBack_;  ///< By rank.
};

}  // namespace

const uint32_t heddle_plugin_abi_version = HEDDLE_PLUGIN_ABI_VERSION;

HeddleError heddle_plugin_init(HeddleHost* host, void** state) {
  auto link = std::make_unique<Link>();
  const HeddleError error = host->register_symbol(host, HEDDLE_NETWORK_SYMBOL, &link->table);
  if (error == nullptr) *state = link.release();
  return error;
}

void heddle_plugin_destroy(void* state) { delete static_cast<Link*>(state); }
