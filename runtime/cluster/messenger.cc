#include "runtime/cluster/messenger.h"

#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "runtime/cluster/backoff.h"
#include "runtime/plugins/adapters.h"

namespace heddle::runtime {
namespace {

/// How long a rank that is failing or leaving tries to get its last packets out.
constexpr int64_t kFlushNanos = 500'000'000;

Status cancellation() { return {StatusCode::kCancelled, "the invocation was cancelled"}; }

Status fromNetwork(HeddleError error) { return fromPluginError(error, StatusCode::kUnavailable); }

}  // namespace

Messenger::Messenger(double timeoutSeconds)
    : timeoutNanos_(static_cast<int64_t>(timeoutSeconds * 1e9)), peers_(1) {
  static constexpr auto kMessengerOf = [](HeddleMailroom* room) {
    return static_cast<Mailroom*>(room)->messenger;
  };
  mailroom_.size = sizeof(HeddleMailroom);
  mailroom_.messenger = this;
  mailroom_.allocate = [](HeddleMailroom* room, size_t bytes, void** token) -> void* {
    Result<PacketPointer> packet = kMessengerOf(room)->pool_.take({}, bytes - sizeof(Packet));
    return *token = packet.ok() ? packet->release() : nullptr;
  };
  mailroom_.received = [](HeddleMailroom* room, int32_t rank, void* token) {
    Messenger& self = *kMessengerOf(room);
    ++self.completions_;
    PacketPointer packet = self.pool_.adopt(token);
    // All that was sent before it is in the heap by now, or lost.
    uint32_t& next = self.peers_[rank].nextReceived;
    next = packet->sequence;
    self.deliverFromHeap(rank);
    next = packet->sequence + 1;
    self.deliver(rank, std::move(packet));
  };
  mailroom_.sent = [](HeddleMailroom* room, int32_t rank, void* token) {
    Messenger& self = *kMessengerOf(room);
    ++self.completions_;
    --self.peers_[rank].unsent;
    self.pool_.adopt(token);
  };
}

Result<std::unique_ptr<Messenger>> Messenger::open(const HeddleNetwork* network,
                                                   double timeoutSeconds) {
  std::unique_ptr<Messenger> messenger(new Messenger(timeoutSeconds));
  if (network != nullptr) HEDDLE_TRY(messenger->join(*network));
  return messenger;
}

Status Messenger::join(const HeddleNetwork& network) {
  if (network.size < sizeof(network) || !network.join || !network.send || !network.poll ||
      !network.set_broken) {
    return invalidArgument("the plug-in's network lacks its size or a function");
  }
  int32_t own = 0;
  int32_t count = 0;
  int32_t anyThread = 0;
  HEDDLE_TRY(fromNetwork(network.join(network.data, static_cast<double>(timeoutNanos_) / 1e9, &own,
                                      &count, &anyThread)));
  if (own < 0 || own >= count)
    return invalidArgument("the network made this rank {} of {}", own, count);
  network_ = &network;
  process_ = getpid();
  rank_ = own;
  anyThread_ = anyThread != 0;
  peers_.resize(count);
  if (count > 1) heap_ = SharedHeap::create(count);
  for (int32_t rank = 0; rank < count; ++rank) {
    if (rank != own) otherRanks_.push_back(rank);
  }
  return {};
}

Messenger::~Messenger() {
  if (getpid() != process_) {
    // A forked child must not free what its parent has yet to read.
    for (Peer& peer : peers_) {
      for (PacketPointer& packet : peer.inbox) {
        if (packet->home != Packet::Home::kPool) std::ignore = packet.release();
      }
    }
    return;
  }
  caller_ = std::this_thread::get_id();
  for (const int32_t rank : otherRanks_) {
    if (!sendCopy(rank, {Address::kDisconnect}, {}).ok()) return;
  }
  flushBriefly();
}

Status Messenger::mapHeap(int32_t rank, const std::string& name) {
  peers_[rank].heap = SharedHeap::open(name, rank_);
  if (!peers_[rank].heap) return {};
  neighbours_.push_back(rank);
  return sendCopy(rank, {Address::kHeapMapped}, {});
}

Status Messenger::round(std::span<const int32_t> ranks, uint64_t fingerprint, Ending ending,
                        FunctionRef<Status()> work) {
  isCancelled_.store(false, std::memory_order_relaxed);
  isAlone_ = ranks.empty();
  if (isAlone_) return work();
  if (getpid() != process_) {
    return failure(StatusCode::kUnavailable,
                   "this process is a forked child of rank {}, and cannot reach the other ranks",
                   rank_);
  }
  begin(ranks, fingerprint);
  Status status = work();
  const bool isAgreed = ending == Ending::kAgreed;
  if (isAgreed || !status.ok()) {
    const Status announced = announce(ranks, status);
    if (status.ok()) status = announced;
  }
  if (status.ok()) {
    status = waitUntil([&]() -> Result<bool> {
      const std::lock_guard lock(mutex_);
      for (const int32_t rank : ranks) {
        if (isAgreed && !peers_[rank].hasOutcome) {
          HEDDLE_TRY(expectMoreFrom(rank));
          return false;
        }
        // The network moves packets only while it is polled.
        if (!hasSentAllTo(rank)) return false;
      }
      if (isAgreed && ranks.size() == otherRanks_.size()) setBroken(false);
      return true;
    });
  } else {
    flushBriefly();
  }
  const std::lock_guard lock(mutex_);
  for (const int32_t rank : ranks) peers_[rank].isInRound = false;
  const Status theirs = std::exchange(failure_, {});
  return status.code() == StatusCode::kCancelled && !theirs.ok() ? theirs : status;
}

void Messenger::begin(std::span<const int32_t> ranks, uint64_t fingerprint) {
  const std::lock_guard lock(mutex_);
  caller_ = std::this_thread::get_id();
  fingerprint_ = fingerprint;
  missed_ = -1;
  for (const int32_t rank : ranks) {
    Peer& peer = peers_[rank];
    ++peer.round;
    peer.isInRound = true;
    peer.hasOutcome = peer.hasMovedOn = false;
    // Each packet that came early is delivered again, now that its round may have begun.
    const size_t early = peer.inbox.size();
    for (size_t i = 0; i < early; ++i) deliver(rank, std::move(peer.inbox[i]));
    peer.inbox.erase(peer.inbox.begin(), peer.inbox.begin() + static_cast<ptrdiff_t>(early));
  }
}

/// An outcome's address holds its code, and whether a rank has stopped answering.
Status Messenger::announce(std::span<const int32_t> ranks, Status outcome) {
  Address address = {Address::kOutcome};
  {
    const std::lock_guard lock(mutex_);
    const bool isPassedOn = outcome.code() == StatusCode::kCancelled && !failure_.ok();
    outcome = isPassedOn ? failure_ : outcome.within(describe(rank_));
    address.phase = static_cast<uint32_t>(outcome.code());
    address.from = isBroken_ ? 1 : 0;
  }
  Status first;
  for (const int32_t rank : ranks) {
    const Status sent = sendCopy(rank, address, bytesOf(outcome.message()));
    if (first.ok()) first = sent;
  }
  return first;
}

void Messenger::deliver(int32_t rank, PacketPointer packet) {
  Peer& peer = peers_[rank];
  if (packet->address.topic == Address::kDisconnect) {
    peer.hasLeft = true;
  } else if (packet->address.topic == Address::kHeapMapped) {
    peer.readsHeap = true;
  } else if (packet->round > peer.round) {
    peer.hasMovedOn = true;
    peer.inbox.push_back(std::move(packet));
  } else if (packet->round == peer.round && peer.isInRound) {
    const bool isOutcome = packet->address.topic == Address::kOutcome;
    if (isOutcome) readOutcome(rank, *packet);
    if (packet->fingerprint != fingerprint_) {
      noteFailure(invalidArgument(
          "{} is running something else than {}: every rank must make the same calls in the same "
          "order, on the same model and mesh, and with the same data from the host",
          describe(rank), describe(rank_)));
    } else if (!isOutcome) {
      peer.inbox.push_back(std::move(packet));
    }
  }
}

bool Messenger::deliverFromHeap(int32_t rank) {
  Peer& peer = peers_[rank];
  for (bool hasNews = false;; hasNews = true) {
    Packet* packet = peer.heap ? peer.heap->front() : nullptr;
    if (packet == nullptr || static_cast<int32_t>(packet->sequence - peer.nextReceived) > 0)
      return hasNews;
    if (packet->sequence == peer.nextReceived) ++peer.nextReceived;
    peer.heap->pop();
    ++completions_;
    deliver(rank, pool_.adopt(packet));
  }
}

void Messenger::readOutcome(int32_t rank, Packet& packet) {
  peers_[rank].hasOutcome = true;
  const auto code = static_cast<StatusCode>(packet.address.phase);
  if (code == StatusCode::kOk) return;
  if (packet.address.from != 0) setBroken(true);
  noteFailure({code, std::string(textOf(packet.payload()))});
}

void Messenger::noteFailure(Status failure) {
  if (failure_.ok() || failure_.code() == StatusCode::kCancelled) failure_ = std::move(failure);
  cancel();
}

void Messenger::setBroken(bool isBroken) {
  if (std::exchange(isBroken_, isBroken) != isBroken)
    network_->set_broken(network_->data, isBroken);
}

Result<PacketPointer> Messenger::packetFor(int32_t rank, const Address& address, size_t bytes) {
  if (rank != rank_) {
    const std::lock_guard lock(mutex_);
    if (void* memory = peers_[rank].readsHeap ? heap_->allocate(bytes) : nullptr) {
      return pool_.adopt(new (memory) Packet{
          .address = address, .bytes = bytes, .home = Packet::Home::kSharedHeap});
    }
  }
  return pool_.take(address, bytes);
}

Status Messenger::send(int32_t rank, PacketPointer packet) {
  const std::lock_guard lock(mutex_);
  Peer& peer = peers_[rank];
  if (peer.hasLeft) return {};
  packet->round = peer.round;
  packet->fingerprint = fingerprint_;
  packet->sequence = peer.nextSent++;
  if (packet->home == Packet::Home::kSharedHeap) {
    // The receiver recycles it.
    heap_->push(rank, *packet.release());
    return {};
  }
  ++peer.unsent;
  outbox_.emplace_back(rank, std::move(packet));
  return mayUseNetwork() ? flushOutbox() : Status();
}

Status Messenger::sendCopy(int32_t rank, const Address& address, Bytes bytes) {
  HEDDLE_ASSIGN(PacketPointer packet, packetFor(rank, address, bytes.size()));
  std::ranges::copy(bytes, packet->data());
  return send(rank, std::move(packet));
}

bool Messenger::mayUseNetwork() const {
  return anyThread_ || std::this_thread::get_id() == caller_;
}

Status Messenger::flushOutbox() {
  Status first;
  for (auto& [rank, owned] : outbox_) {
    Packet* packet = owned.release();
    const Status sent =
        fromNetwork(network_->send(network_->data, rank, packet, packet->wireBytes(), packet));
    if (sent.ok()) continue;
    pool_.adopt(packet);
    --peers_[rank].unsent;
    // It would wait for this one before it read any more from the heap.
    peers_[rank].readsHeap = false;
    setBroken(true);
    if (first.ok()) first = sent.within("cannot send to " + describe(rank));
  }
  outbox_.clear();
  return first;
}

Result<PacketPointer> Messenger::receive(int32_t rank, const Address& address) {
  const std::lock_guard lock(mutex_);
  Peer& peer = peers_[rank];
  PacketPointer packet = takeFirst(peer.inbox, [&](const Packet& candidate) {
    return candidate.round == peer.round && candidate.address == address;
  });
  if (!packet) HEDDLE_TRY(expectMoreFrom(rank));
  return packet;
}

Status Messenger::expectMoreFrom(int32_t rank) {
  if (!failure_.ok()) return cancellation();
  missed_ = rank;
  const Peer& peer = peers_[rank];
  if (peer.hasOutcome || peer.hasMovedOn) {
    return invalidArgument(
        "{} finished this call without sending all that {} needs: every rank must give it the same "
        "inputs",
        describe(rank), describe(rank_));
  }
  return peer.hasLeft ? failure(StatusCode::kUnavailable, "{} has left the mesh", describe(rank))
                      : Status();
}

Result<PacketPointer> Messenger::await(int32_t rank, const Address& address,
                                       FunctionRef<void()> pause) {
  PacketPointer packet;
  HEDDLE_TRY(waitUntil([&]() -> Result<bool> {
    HEDDLE_ASSIGN(packet, receive(rank, address));
    if (!packet) pause();
    return packet != nullptr;
  }));
  return packet;
}

bool Messenger::hasSentAllTo(int32_t rank) {
  if (peers_[rank].unsent == 0 || peers_[rank].hasLeft) return true;
  missed_ = rank;
  return false;
}

Status Messenger::flush(std::span<const int32_t> ranks) {
  return waitUntil([&]() -> Result<bool> {
    const std::lock_guard lock(mutex_);
    return std::ranges::all_of(ranks, [&](int32_t rank) { return hasSentAllTo(rank); });
  });
}

Status Messenger::progress() {
  if (isCancelled_.load(std::memory_order_relaxed)) return cancellation();
  if (isAlone_) return {};
  // If another thread is at it, this one has better things to do.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return {};
  bool hasNews = false;
  for (const int32_t rank : neighbours_) hasNews |= deliverFromHeap(rank);
  // A poll takes longer than most waits for a neighbour do.
  if (!hasNews && mayUseNetwork()) {
    HEDDLE_TRY(flushOutbox());
    const Status polled = fromNetwork(network_->poll(network_->data, &mailroom_));
    if (!polled.ok()) setBroken(true);
    HEDDLE_TRY(polled);
  }
  return failure_.ok() ? Status() : cancellation();
}

Status Messenger::waitUntil(FunctionRef<Result<bool>()> isReady) {
  for (Backoff backoff;;) {
    const uint64_t before = completions();
    HEDDLE_TRY(progress());
    HEDDLE_ASSIGN(const bool isDone, isReady());
    if (isDone) return {};
    if (completions() != before) {
      backoff.reset();
    } else if (backoff.wait() > timeoutNanos_) {
      return timeOut();
    }
  }
}

void Messenger::flushBriefly() {
  const std::lock_guard lock(mutex_);
  const auto isOwed = [](const Peer& peer) { return peer.unsent != 0 && !peer.hasLeft; };
  for (Backoff backoff; std::ranges::any_of(peers_, isOwed) && backoff.wait() < kFlushNanos;) {
    if (!flushOutbox().ok() || network_->poll(network_->data, &mailroom_) != nullptr) return;
  }
}

Status Messenger::timeOut() {
  const std::lock_guard lock(mutex_);
  const double seconds = static_cast<double>(timeoutNanos_) / 1e9;
  if (missed_ < 0) {
    return failure(StatusCode::kUnavailable, "the devices waited {:g} s for each other", seconds);
  }
  setBroken(true);
  return failure(StatusCode::kUnavailable,
                 "timed out after {:g} s with no word from {}: it is dead, cut off, or slower than "
                 "HEDDLE_TIMEOUT allows",
                 seconds, describe(missed_));
}

std::string Messenger::describe(int32_t rank) const {
  const std::string& host = peers_[rank].host;
  return fmt::format("rank {}{}{}", rank, host.empty() ? "" : " on ", host);
}

}  // namespace heddle::runtime
