/* The CPU form of the kernels that sample_kernels.h describes. */
#include "core/abi/kernel.h"

#define KERNEL(name)                                                                        \
  static void name(void* const* bindings, const int64_t* sizes, int64_t begin, int64_t end, \
                   void* scratch)

enum { kScratchWords = 2000 };

KERNEL(mix) {
  const volatile uint32_t* a = bindings[0];
  const volatile uint32_t* b = bindings[1];
  volatile uint32_t* c = bindings[2];
  for (int64_t i = begin; i < end; ++i) {
    c[i] = 0xbad; /* Shows a result that shares memory with an operand. */
    c[i] = a[i] + 3 * b[i];
  }
}

KERNEL(positive) { *(uint8_t*)bindings[1] = *(const int32_t*)bindings[0] > 0; }

KERNEL(append) {
  for (int64_t i = begin; i < end; ++i) {
    ((int32_t*)bindings[1])[i] = i < sizes[0] ? ((const int32_t*)bindings[0])[i] : (int32_t)i;
  }
}

KERNEL(halve) {
  for (int64_t i = begin; i < end; ++i) {
    ((float*)bindings[1])[i] = ((const float*)bindings[0])[i] * 0.5F;
  }
}

KERNEL(scratchSum) {
  volatile int32_t* words = scratch;
  for (int64_t i = begin; i < end; ++i) {
    int32_t sum = (int32_t)((uintptr_t)scratch % HEDDLE_KERNEL_ALIGNMENT);
    for (int k = 0; k < kScratchWords; ++k) words[k] = (int32_t)i;
    for (int k = 0; k < kScratchWords; ++k) sum += words[k];
    ((int32_t*)bindings[0])[i] = sum;
  }
}

KERNEL(update) {
  const volatile uint32_t* b = bindings[1];
  volatile uint32_t* c = bindings[2];
  for (int64_t i = begin; i < end; ++i) {
    c[i] *= 5; /* Shows a result that shares memory with b. */
    c[i] += b[i];
  }
}

static const HeddleKernel kKernels[] = {
    {mix, 0, 3, 0},
    {positive, 0, 2, 0},
    {append, 0, 2, 1},
    {halve, 0, 2, 0},
    {scratchSum, kScratchWords * sizeof(int32_t), 1, 0},
    {update, 0, 3, 0},
};

const HeddleKernelLibrary heddle_kernel_library = {
    HEDDLE_KERNEL_ABI_VERSION, sizeof(kKernels) / sizeof(kKernels[0]), kKernels};
