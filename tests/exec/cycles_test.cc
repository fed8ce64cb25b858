#include <malloc.h>
#include <unistd.h>

#include <cstdlib>

#include "tests/status_matchers.h"
#include "tools/heddle-exec/session.h"

namespace heddle::exec {
namespace {

int64_t entriesOf(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

/// Stacks and compiled code are mappings, which the heap's statistics do not see.
int64_t executableOrGuardMappings() {
  std::ifstream maps("/proc/self/maps");
  int64_t count = 0;
  for (std::string line; std::getline(maps, line);) {
    count += line.find(" r-xp ") != std::string::npos || line.find(" ---p ") != std::string::npos;
  }
  return count;
}

// EXEC_CYCLES=1000 makes it a soak test.
TEST(Session, CyclesLeakNoThreadDescriptorOrMemory) {
  const char* requested = std::getenv("EXEC_CYCLES");
  const int cycles = requested != nullptr ? std::stoi(requested) : 30;
  const auto cycle = [](int number) {
    const Job job = {.path = SOURCE_DIR "/in_flight.mlir",
                     .plugins = {LIBRARY_DIR "/libprobe_first.so"},
                     .threads = std::array{1, 2, 8}[number % 3],
                     .optimizationLevel = 0};
    testing::internal::CaptureStdout();
    const Result<Outcome> outcome = run(job);
    EXPECT_THAT(testing::internal::GetCapturedStdout(),
                testing::AllOf(testing::HasSubstr("\n511\n"), testing::EndsWith("first unload\n")));
    EXPECT_OK(outcome);
  };
  // One arena, since more would come and go with the threads. LLVM fills its tables on first use.
  mallopt(M_ARENA_MAX, 1);
  for (int i = 0; i < 9; ++i) cycle(i);

  const int64_t threads = entriesOf("/proc/self/task");
  const int64_t descriptors = entriesOf("/proc/self/fd");
  const int64_t mappings = executableOrGuardMappings();
  const size_t heap = mallinfo2().uordblks;
  for (int i = 0; i < cycles; ++i) cycle(i);
  // A thread that was joined can stay listed for a moment.
  for (int i = 0; i < 1000 && entriesOf("/proc/self/task") > threads; ++i) usleep(1000);

  EXPECT_LE(entriesOf("/proc/self/task"), threads);
  EXPECT_EQ(entriesOf("/proc/self/fd"), descriptors);
  // The allowances are for libc's caches of thread stacks and of small blocks, which are bounded.
  EXPECT_LE(executableOrGuardMappings(), mappings + 8);
  EXPECT_LE(mallinfo2().uordblks, heap + (64 << 10));
}

}  // namespace
}  // namespace heddle::exec
