#include "core/base/hash.h"

#include <algorithm>

// A warm load is mostly hashing, so x86 gets the AVX2 form beside the baseline one. These are the
// settings with which the library builds its own dispatcher.
#if defined(__x86_64__)
#include <immintrin.h>
#define XXH_X86DISPATCH
#define XXH_DISPATCH_AVX2 1
#define XXH_TARGET_AVX2 __attribute__((__target__("avx2")))
#endif
#define XXH_INLINE_ALL
#include <xxhash.h>

namespace heddle {

struct Hasher::State {
  XXH3_state_t xxh3;
};

namespace {

#if defined(__x86_64__)
XXH_TARGET_AVX2 void updateWithAvx2(XXH3_state_t* state, Bytes bytes) {
  XXH3_update(state, reinterpret_cast<const xxh_u8*>(bytes.data()), bytes.size(),
              XXH3_accumulate_512_avx2, XXH3_scrambleAcc_avx2);
}
#endif

}  // namespace

std::string Digest::hex() const { return fmt::format("{:016x}{:016x}", high, low); }

Hasher::Hasher() : state_(std::make_unique<State>()) { XXH3_128bits_reset(&state_->xxh3); }
Hasher::~Hasher() = default;

Hasher& Hasher::add(Bytes bytes) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) {
    updateWithAvx2(&state_->xxh3, bytes);
    return *this;
  }
#endif
  XXH3_128bits_update(&state_->xxh3, bytes.data(), bytes.size());
  return *this;
}

Hasher& Hasher::addField(std::string_view text) {
  const uint64_t length = text.size();
  return add(std::as_bytes(std::span(&length, 1))).add(bytesOf(text));
}

Hasher& Hasher::addFile(const MappedFile& file, Bytes part) {
  constexpr size_t kWindow = size_t{4} << 20;
  while (!part.empty()) {
    const Bytes window = part.first(std::min(part.size(), kWindow));
    add(window);
    file.evict(window);
    part = part.subspan(window.size());
  }
  return *this;
}

Digest Hasher::digest() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(&state_->xxh3);
  return {hash.high64, hash.low64};
}

Digest hashOf(Bytes bytes) { return Hasher().add(bytes).digest(); }

}  // namespace heddle
