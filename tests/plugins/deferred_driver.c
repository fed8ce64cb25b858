/* The driver "deferred": it runs CPU executables, but as late as it can, so a runtime
 * that reads a result too early gets it wrong. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/abi/kernel.h"
#include "core/abi/plugin.h"

typedef struct {
  int file;
  void* library;
  const HeddleKernelLibrary* table;
} Executable;

typedef struct Work {
  struct Work* next;
  const HeddleKernel* kernel;
  void** bindings;
  int64_t* sizes;
  int64_t units;
} Work;

typedef struct {
  Work* first;
  Work** end;
} Queue;

static void* allocateAligned(size_t bytes) {
  const size_t rounded = (bytes / HEDDLE_KERNEL_ALIGNMENT + 1) * HEDDLE_KERNEL_ALIGNMENT;
  void* memory = aligned_alloc(HEDDLE_KERNEL_ALIGNMENT, rounded);
  return memory != NULL ? memset(memory, 0, rounded) : NULL;
}

static void* duplicate(const void* from, size_t bytes) {
  return bytes > 0 ? memcpy(malloc(bytes), from, bytes) : NULL;
}

static HeddleError openDevice(void* data, void** device) {
  *device = calloc(1, 1);
  return NULL;
}

static HeddleError allocate(void* device, size_t bytes, void** memory) {
  *memory = bytes < (size_t)1 << 40 ? allocateAligned(bytes) : NULL;
  return *memory != NULL ? NULL : "out of memory";
}

static void release(void* device, void* memory) { free(memory); }

static void unload(void* handle) {
  Executable* executable = handle;
  if (executable->library != NULL) dlclose(executable->library);
  close(executable->file);
  free(executable);
}

static HeddleError load(void* device, const char* target, const void* code, size_t bytes,
                        void** handle, uint32_t* kernelCount) {
  if (!strstr(target, "sse4") && !strstr(target, "avx") && !strstr(target, "neon")) {
    return "not a CPU target";
  }
  Executable* executable = calloc(1, sizeof *executable);
  executable->file = memfd_create("deferred", MFD_CLOEXEC);
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", executable->file);
  if (write(executable->file, code, bytes) == (ssize_t)bytes) {
    executable->library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  }
  if (executable->library != NULL) {
    executable->table = dlsym(executable->library, HEDDLE_KERNEL_LIBRARY_SYMBOL);
  }
  if (executable->table == NULL) {
    unload(executable);
    return "not a kernel library";
  }
  *handle = executable;
  *kernelCount = executable->table->kernel_count;
  return NULL;
}

static const HeddleKernel* kernelOf(void* executable, uint32_t kernel) {
  return &((Executable*)executable)->table->kernels[kernel];
}

static void describeKernel(void* executable, uint32_t kernel, uint32_t* bindings, uint32_t* sizes) {
  *bindings = kernelOf(executable, kernel)->binding_count;
  *sizes = kernelOf(executable, kernel)->size_count;
}

static HeddleError createQueue(void* device, void** handle) {
  Queue* queue = calloc(1, sizeof *queue);
  queue->end = &queue->first;
  *handle = queue;
  return NULL;
}

static HeddleError enqueue(Queue* queue, Work work) {
  *queue->end = duplicate(&work, sizeof work);
  queue->end = &(*queue->end)->next;
  return NULL;
}

static HeddleError dispatch(void* queue, const HeddleDispatch* launch) {
  const HeddleKernel* kernel = kernelOf(launch->executable, launch->kernel);
  const size_t bindingBytes = kernel->binding_count * sizeof(void*);
  return enqueue(queue,
                 (Work){.kernel = kernel,
                        .bindings = (void**)duplicate((const void*)launch->bindings, bindingBytes),
                        .sizes = duplicate(launch->sizes, kernel->size_count * sizeof(int64_t)),
                        .units = launch->units});
}

/* Sets the register that makes denormal numbers count as zero, and returns its old value. */
#ifdef __x86_64__
enum { kFlushDenormals = 0x8040 };
static uint64_t exchangeFloatMode(uint64_t set, uint64_t keep) {
  const uint32_t old = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr((old & keep) | set);
  return old;
}
#else
enum { kFlushDenormals = 1 << 24 };
static uint64_t exchangeFloatMode(uint64_t set, uint64_t keep) {
  uint64_t old;
  __asm__ volatile("mrs %0, fpcr" : "=r"(old));
  __asm__ volatile("msr fpcr, %0" : : "r"((old & keep) | set));
  return old;
}
#endif

static HeddleError finish(void* handle) {
  Queue* queue = handle;
  const uint64_t mode = exchangeFloatMode(kFlushDenormals, UINT64_MAX);
  for (Work* work; (work = queue->first) != NULL; free(work)) {
    queue->first = work->next;
    void* scratch = allocateAligned(work->kernel->scratch_bytes);
    work->kernel->function(work->bindings, work->sizes, 0, work->units, scratch);
    free(scratch);
    free((void*)work->bindings);
    free(work->sizes);
  }
  exchangeFloatMode(mode, 0);
  queue->end = &queue->first;
  return NULL;
}

static HeddleError copy(void* queue, void* to, const void* from, size_t bytes) {
  finish(queue);
  memcpy(to, from, bytes);
  return NULL;
}

static HeddleError zero(void* queue, void* to, size_t bytes) {
  finish(queue);
  memset(to, 0, bytes);
  return NULL;
}

static void destroyQueue(void* queue) {
  finish(queue);
  free(queue);
}

const uint32_t heddle_plugin_abi_version = HEDDLE_PLUGIN_ABI_VERSION;

HeddleError heddle_plugin_init(HeddleHost* host, void** state) {
  const HeddleDriver driver = {sizeof driver,  "deferred",  "cpu",        NULL,     openDevice,
                               free,           allocate,    release,      load,     unload,
                               describeKernel, createQueue, destroyQueue, dispatch, copy,
                               zero,           finish};
  return host->register_driver(host, &driver);
}

void heddle_plugin_destroy(void* state) {}
