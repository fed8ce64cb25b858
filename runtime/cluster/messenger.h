// Carries packets between ranks, and makes sure that a failure reaches all who would wait.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "core/abi/cluster.h"
#include "core/base/file.h"
#include "core/base/function_ref.h"
#include "runtime/cluster/packet.h"
#include "runtime/cluster/shared_heap.h"

namespace heddle::runtime {

/// All communication happens in *rounds*, such as an invocation. Two ranks number the rounds that
/// they share, so whatever a failed one leaves behind is dropped when it arrives.
///
/// One thread begins and ends a round. In between, any thread may send, receive and make progress.
/// Rounds do not nest.
class Messenger {
 public:
  /// With no network, this is the only rank.
  static Result<std::unique_ptr<Messenger>> open(const HeddleNetwork* network,
                                                 double timeoutSeconds);
  /// Tells the other ranks not to wait for this one.
  ~Messenger();

  /// Meets the other ranks, if it was opened with no network. Between rounds.
  Status join(const HeddleNetwork& network);
  /// If not, only the thread that begins a round may use the network.
  bool allowsAnyThread() const { return anyThread_; }

  int32_t rank() const { return rank_; }
  int32_t rankCount() const { return static_cast<int32_t>(peers_.size()); }
  /// All but this one.
  std::span<const int32_t> otherRanks() const { return otherRanks_; }
  int64_t timeoutNanos() const { return timeoutNanos_; }
  /// For messages.
  void setHost(int32_t rank, std::string host) { peers_[rank].host = std::move(host); }
  /// Once it has joined. Empty if it has no SharedHeap.
  std::string heapName() const { return heap_ ? heap_->name() : ""; }
  /// From now on, that rank may leave its packets in its heap, if this one can map that.
  Status mapHeap(int32_t rank, const std::string& name);

  enum class Ending : uint8_t {
    kAgreed,  ///< Every rank waits for the others' outcomes, so all fail if one does.
    kAlone,   ///< A rank tells the others only if it fails.
  };
  /// Runs `work` as a round with these other ranks, which must give the same `fingerprint`. A
  /// failure of theirs wins over a cancellation here.
  Status round(std::span<const int32_t> ranks, uint64_t fingerprint, Ending ending,
               FunctionRef<Status()> work);

  /// A packet to fill for a rank, which may be this one.
  Result<PacketPointer> packetFor(int32_t rank, const Address& address, size_t bytes);
  /// Never waits for the receiver.
  Status send(int32_t rank, PacketPointer packet);
  Status sendCopy(int32_t rank, const Address& address, Bytes bytes);
  /// Null if it has not arrived yet. Fails if it never will.
  Result<PacketPointer> receive(int32_t rank, const Address& address);
  /// The same, but it waits, and calls `pause` between its looks.
  Result<PacketPointer> await(
      int32_t rank, const Address& address, FunctionRef<void()> pause = [] {});

  /// Waits until the network is done with all that was sent to `ranks`.
  Status flush(std::span<const int32_t> ranks);
  /// Moves packets along. Gives kCancelled once cancelled() is set.
  Status progress();
  /// Counts the packets that have arrived or left: while it rises, the other ranks are alive.
  uint64_t completions() const { return completions_.load(std::memory_order_relaxed); }
  /// The error for a wait that has lasted too long.
  Status timeOut();

  /// Ends the round that is going on now, if any. For any thread.
  void cancel() { isCancelled_.store(true, std::memory_order_relaxed); }
  /// Set from then on, and once another rank has failed in the round.
  std::atomic<bool>& cancelled() { return isCancelled_; }

 private:
  struct Peer {
    std::string host;
    uint64_t round = 0;
    bool isInRound = false;
    bool hasOutcome = false;  ///< In this round.
    bool hasMovedOn = false;  ///< To a later round.
    bool hasLeft = false;
    bool readsHeap = false;  ///< It has mapped this rank's.
    int32_t unsent = 0;
    uint32_t nextSent = 0;  ///< Sequence numbers.
    uint32_t nextReceived = 0;
    std::unique_ptr<SharedHeap> heap;
    std::vector<PacketPointer> inbox;
  };
  struct Mailroom : HeddleMailroom {
    Messenger* messenger;
  };

  explicit Messenger(double timeoutSeconds);

  void begin(std::span<const int32_t> ranks, uint64_t fingerprint);
  Status announce(std::span<const int32_t> ranks, Status outcome);
  Status waitUntil(FunctionRef<Result<bool>()> isReady);
  void flushBriefly();
  std::string describe(int32_t rank) const;

  // These need the lock.
  void deliver(int32_t rank, PacketPointer packet);
  /// Delivers those in a rank's heap whose turn has come, and says if there were any.
  bool deliverFromHeap(int32_t rank);
  void readOutcome(int32_t rank, Packet& packet);
  void noteFailure(Status failure);
  void setBroken(bool isBroken);
  Status expectMoreFrom(int32_t rank);
  bool hasSentAllTo(int32_t rank);
  Status flushOutbox();
  bool mayUseNetwork() const;

  const HeddleNetwork* network_ = nullptr;
  pid_t process_ = 0;  ///< That joined.
  int64_t timeoutNanos_;
  int32_t rank_ = 0;
  bool anyThread_ = true;
  bool isAlone_ = true;  ///< In this round, which then leaves the network untouched.
  std::vector<int32_t> otherRanks_;
  std::vector<int32_t> neighbours_;  ///< Whose heaps it has mapped.
  PacketPool pool_;
  std::unique_ptr<SharedHeap> heap_;
  Mailroom mailroom_;
  std::atomic<bool> isCancelled_ = false;
  alignas(128) std::atomic<uint64_t> completions_ = 0;

  std::mutex mutex_;
  std::vector<Peer> peers_;
  std::vector<std::pair<int32_t, PacketPointer>> outbox_;
  std::thread::id caller_;
  uint64_t fingerprint_ = 0;
  Status failure_;       ///< Another rank's, in this round.
  int32_t missed_ = -1;  ///< The rank whose packet was last looked for in vain.
  bool isBroken_ = false;
};

}  // namespace heddle::runtime
