// The messenger between two ranks that are threads.
#include "runtime/cluster/messenger.h"

#include <algorithm>
#include <array>
#include <future>

#include "tests/status_matchers.h"

namespace heddle::runtime {
namespace {

/// One rank's end of a network whose messages leave only while their sender polls.
class Wire {
 public:
  Wire(int32_t rank, std::array<Wire*, 2>& ends) : rank_(rank), ends_(ends) { ends[rank] = this; }

  const HeddleNetwork table = {
      sizeof(HeddleNetwork),
      this,
      [](void* self, double, int32_t* rank, int32_t* count, int32_t* anyThread) -> HeddleError {
        *rank = static_cast<Wire*>(self)->rank_;
        *count = 2;
        *anyThread = 1;
        return nullptr;
      },
      [](void* self, int32_t, const void* message, size_t bytes, void* token) -> HeddleError {
        static_cast<Wire*>(self)->leaving_.emplace_back(
            std::string(static_cast<const char*>(message), bytes), token);
        return nullptr;
      },
      [](void* self, HeddleMailroom* room) -> HeddleError {
        static_cast<Wire*>(self)->poll(room);
        return nullptr;
      },
      [](void*, int32_t) {}};

 private:
  void poll(HeddleMailroom* room) {
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    const int32_t other = 1 - rank_;
    for (const auto& [message, token] : std::exchange(leaving_, {})) {
      ends_[other]->arrived_.push_back(message);
      room->sent(room, other, token);
    }
    for (const std::string& message : std::exchange(arrived_, {})) {
      void* token = nullptr;
      std::ranges::copy(message, static_cast<char*>(room->allocate(room, message.size(), &token)));
      room->received(room, other, token);
    }
  }

  int32_t rank_;
  std::array<Wire*, 2>& ends_;
  std::vector<std::pair<std::string, void*>> leaving_;
  std::vector<std::string> arrived_;
};

// As when ranks share NCCL's ids: the sender then blocks, without polling, until they have arrived.
TEST(Messenger, FlushesInTheMiddleOfARound) {
  constexpr double kTimeout = 30;
  constexpr Address kAddress = {Address::kBytes};
  std::array<Wire*, 2> ends = {};
  Wire near(0, ends);
  Wire far(1, ends);
  ASSERT_ASSIGN(const auto sender, Messenger::open(&near.table, kTimeout));
  ASSERT_ASSIGN(const auto receiver, Messenger::open(&far.table, kTimeout));
  std::promise<std::string> received;
  std::future<Status> theirs = std::async(std::launch::async, [&] {
    return receiver->round(receiver->otherRanks(), 7, Messenger::Ending::kAgreed, [&] {
      const Result<PacketPointer> packet = receiver->await(0, kAddress);
      received.set_value(packet.ok() ? std::string(textOf((*packet)->payload())) : "nothing");
      return packet.status();
    });
  });
  ASSERT_OK(sender->round(sender->otherRanks(), 7, Messenger::Ending::kAgreed, [&]() -> Status {
    HEDDLE_TRY(sender->sendCopy(1, kAddress, bytesOf("id")));
    HEDDLE_TRY(sender->flush(sender->otherRanks()));
    EXPECT_EQ(received.get_future().get(), "id");
    return {};
  }));
  ASSERT_OK(theirs.get());
}

// More is under way at once than the heap holds, so packets come both ways, and must keep their
// order.
TEST(Messenger, LeavesPacketsInASharedHeapWhileThereIsRoom) {
  constexpr double kTimeout = 30;
  constexpr Address kAddress = {Address::kBytes};
  constexpr int kCount = 600;
  const auto textFor = [](int i) {
    return std::string(i % 4 == 0 ? 10 : 1000 + i % 3, static_cast<char>(i));
  };
  std::array<Wire*, 2> ends = {};
  Wire near(0, ends);
  Wire far(1, ends);
  ASSERT_ASSIGN(const auto sender, Messenger::open(&near.table, kTimeout));
  ASSERT_ASSIGN(const auto receiver, Messenger::open(&far.table, kTimeout));
  const auto alone = [](Messenger& self, FunctionRef<Status()> work) {
    return self.round(self.otherRanks(), 7, Messenger::Ending::kAlone, work);
  };
  ASSERT_OK(receiver->mapHeap(0, sender->heapName()));
  ASSERT_OK(alone(*receiver, [&] { return receiver->sendCopy(0, kAddress, {}); }));
  ASSERT_OK(alone(*sender, [&] { return sender->await(1, kAddress).status(); }));
  for (int round = 0; round < 2; ++round) {
    ASSERT_OK(alone(*sender, [&]() -> Status {
      for (int i = 0; i < kCount; ++i)
        HEDDLE_TRY(sender->sendCopy(1, kAddress, bytesOf(textFor(i + round))));
      return {};
    }));
    int shared = 0;
    ASSERT_OK(alone(*receiver, [&]() -> Status {
      for (int i = 0; i < kCount; ++i) {
        HEDDLE_ASSIGN(const PacketPointer packet, receiver->await(0, kAddress));
        EXPECT_EQ(textOf(packet->payload()), textFor(i + round));
        shared += packet->home == Packet::Home::kSharedHeap ? 1 : 0;
      }
      return {};
    }));
    EXPECT_GT(shared, 0);
    EXPECT_LT(shared, kCount);
  }
}

TEST(SharedHeap, OpensNoOtherFileThanTheOneNamed) {
  const auto heap = SharedHeap::create(2);
  ASSERT_NE(heap, nullptr);
  EXPECT_NE(SharedHeap::open(heap->name(), 1), nullptr);
  EXPECT_EQ(SharedHeap::open(heap->name() + "0", 1), nullptr);
  EXPECT_EQ(SharedHeap::open("", 1), nullptr);
}

}  // namespace
}  // namespace heddle::runtime
