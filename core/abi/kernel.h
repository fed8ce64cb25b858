/* The contract between the CPU driver and compiled kernels. Plain C, with no other dependency.
 *
 * A CPU executable is an ELF shared object that exports one symbol, HEDDLE_KERNEL_LIBRARY_SYMBOL.
 * It imports nothing but functions of the C and math libraries.
 */
#ifndef HEDDLE_CORE_ABI_KERNEL_H_
#define HEDDLE_CORE_ABI_KERNEL_H_

#include <stdint.h>

#define HEDDLE_KERNEL_ABI_VERSION 1

/* The name of an exported `const HeddleKernelLibrary`. */
#define HEDDLE_KERNEL_LIBRARY_SYMBOL "heddle_kernel_library"

/* Scratch memory starts at a multiple of this. Bindings need only their element's alignment, but
 * are faster with this one. */
#define HEDDLE_KERNEL_ALIGNMENT 64

/* Does units [begin, end) of a dispatch, with begin < end. Disjoint ranges may run at once and in
 * any order, and the result does not depend on how the units were divided. A few long ranges cost
 * less than many short ones, and equal fractions of consecutive dispatches touch the same data.
 *
 * `bindings` holds the operands, then the results. Nothing outside them is read or written.
 * `sizes` holds the values of the symbolic dimensions that the kernel uses.
 * `scratch` is private to this call; its contents on entry mean nothing. */
typedef void (*HeddleKernelFunction)(void* const* bindings, const int64_t* sizes, int64_t begin,
                                     int64_t end, void* scratch);

typedef struct HeddleKernel {
  HeddleKernelFunction function;
  uint64_t scratch_bytes;
  uint32_t binding_count;
  uint32_t size_count;
} HeddleKernel;

typedef struct HeddleKernelLibrary {
  uint32_t abi_version;
  uint32_t kernel_count;
  const HeddleKernel* kernels;
} HeddleKernelLibrary;

#endif /* HEDDLE_CORE_ABI_KERNEL_H_ */
