#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/base/hash.h"
#include "core/targets/cpu_target.h"
#include "core/types/shape.h"
#include "core/types/string_tensor.h"
#include "tests/status_matchers.h"

namespace heddle {
namespace {

TEST(Hasher, IsXxh3HoweverTheStreamIsCut) {
  std::string text(100'000, '\0');
  std::iota(text.begin(), text.end(), 0);
  const XXH128_hash_t wanted = XXH3_128bits(text.data(), text.size());
  const Bytes bytes = bytesOf(text);
  EXPECT_EQ(Hasher().add(bytes.first(777)).add(bytes.subspan(777)).digest(),
            (Digest{wanted.high64, wanted.low64}));
  EXPECT_EQ(Hasher().addFile(*MappedFile::copyOf(bytes)).digest(), hashOf(bytes));
  EXPECT_NE(Hasher().addField("ab").addField("c").digest(),
            Hasher().addField("a").addField("bc").digest());
}

TEST(CpuTarget, NamesRoundTrip) {
  ASSERT_ASSIGN(const CpuTarget target, parseCpuTarget("avx512+avx512vnni@48,2048,4096"));
  EXPECT_TRUE(target.has("fma") && target.has("avx512vnni"));
  EXPECT_FALSE(target.has("avxvnni") || target.has("neon"));
  EXPECT_EQ(target.l1Bytes, 48 << 10);
  EXPECT_EQ(target.name(), "avx512+avx512vnni@48,2048,4096");
  EXPECT_THAT(parseCpuTarget("neon+dotprod")->features(), testing::ElementsAre("neon", "dotprod"));
}

TEST(CpuTarget, RefusesNonsense) {
  EXPECT_THAT(parseCpuTarget("z80"), FailsWith("unknown target 'z80'"));
  EXPECT_THAT(parseCpuTarget("avx2+dotprod"), FailsWith("no extension 'dotprod'"));
  EXPECT_THAT(parseCpuTarget("avx2@1,2"), FailsWith("three cache sizes"));
}

TEST(CpuTarget, TheHostRunsItsOwnCodeOnly) {
  ASSERT_ASSIGN(const CpuTarget host, parseCpuTarget("host"));
  EXPECT_OK(checkHostRuns(*parseCpuTarget(host.name())));
  const CpuTarget foreign = {host.family == CpuFamily::kNeon ? CpuFamily::kSse4 : CpuFamily::kNeon};
  EXPECT_THAT(checkHostRuns(foreign), FailsWith(std::string(foreign.architecture())));
#if defined(__x86_64__)
  EXPECT_EQ(host.has("avx2"), __builtin_cpu_supports("avx2") != 0);
  if (!__builtin_cpu_supports("avx512bw")) {
    EXPECT_THAT(checkHostRuns({CpuFamily::kAvx512}), FailsWith("avx512bw"));
  }
#endif
}

TEST(Shape, SizesDoNotOverflow) {
  EXPECT_EQ(*byteSize(ElementType::kInt4, Shape{3, 3}), 5);
  EXPECT_EQ(*byteSize(ElementType::kFloat32, Shape{}), 4);
  EXPECT_THAT(byteSize(ElementType::kInt8, Shape{2, -1}), FailsWith("negative"));
  EXPECT_THAT(byteSize(ElementType::kInt8, Shape{1 << 30, 1 << 30, 1 << 30}), FailsWith("many"));
  EXPECT_THAT(byteSize(ElementType::kInt64, Shape{1 << 30, 1 << 30}), FailsWith("too large"));
}

TEST(StringTensor, HasTfLitesLayoutAndChecksIt) {
  const std::vector<std::string_view> strings = {"ab", ""};
  std::vector<std::byte> packed(*packedSize(strings));
  packStrings(strings, packed.data());
  EXPECT_EQ(textOf(packed), std::string_view("\2\0\0\0\20\0\0\0\22\0\0\0\22\0\0\0ab", 18));
  std::vector<std::string_view> unpacked;
  ASSERT_OK(unpackStrings(packed, unpacked));
  EXPECT_EQ(unpacked, strings);
  for (size_t size = 1; size < packed.size(); ++size) {
    EXPECT_FALSE(unpackStrings(Bytes(packed).first(size), unpacked).ok()) << size;
  }
}

}  // namespace
}  // namespace heddle
