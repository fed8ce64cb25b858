/* The contract between Heddle and its plug-ins. Plain C, with no other dependency. Public.
 *
 * A plug-in is a shared library that defines the three symbols at the end of this file. It links
 * nothing of Heddle's: all that it can ask for is in the table that it is given.
 *
 * Within one version, fields are only added at the ends of structs, whose `size` tells the reader
 * which are there.
 */
#ifndef HEDDLE_CORE_ABI_PLUGIN_H_
#define HEDDLE_CORE_ABI_PLUGIN_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HEDDLE_PLUGIN_ABI_VERSION 1

/* Null for success, or else a message. It need only last until the thread next calls the side that
 * returned it, so a literal or a thread-local buffer will do. */
typedef const char* HeddleError;

/* Custom operators ---------------------------------------------------------------------------- */

enum {
  HEDDLE_TYPE_BOOL = 0,
  HEDDLE_TYPE_INT8 = 1,
  HEDDLE_TYPE_UINT8 = 2,
  HEDDLE_TYPE_INT16 = 3,
  HEDDLE_TYPE_UINT16 = 4,
  HEDDLE_TYPE_INT32 = 5,
  HEDDLE_TYPE_UINT32 = 6,
  HEDDLE_TYPE_INT64 = 7,
  HEDDLE_TYPE_UINT64 = 8,
  HEDDLE_TYPE_FLOAT16 = 9,
  HEDDLE_TYPE_BFLOAT16 = 10,
  HEDDLE_TYPE_FLOAT32 = 11,
  HEDDLE_TYPE_FLOAT64 = 12,
  HEDDLE_TYPE_COMPLEX64 = 13,
  HEDDLE_TYPE_COMPLEX128 = 14,
  HEDDLE_TYPE_INT4 = 15,
  HEDDLE_TYPE_STRING = 16, /* An int32 count, count + 1 int32 offsets, and the bytes. */
  HEDDLE_TYPE_RESOURCE = 17,
  HEDDLE_TYPE_VARIANT = 18,
  HEDDLE_TYPE_INT2 = 19,
  HEDDLE_TYPE_UINT4 = 20,
  HEDDLE_TYPE_FLOAT8_E4M3 = 21,
  HEDDLE_TYPE_FLOAT8_E5M2 = 22
};

/* Dense and row-major, in host memory. Valid until the call that received it returns. */
typedef struct HeddleTensor {
  uint32_t type;
  uint32_t rank;
  const int64_t* shape;
  void* data;
  size_t bytes;
} HeddleTensor;

/* One use of an operator in a model. */
typedef struct HeddleCallSite {
  size_t size;
  const void* options; /* The model's custom options. */
  size_t options_bytes;
  uint32_t input_count;
  uint32_t output_count;
  const uint32_t* input_types;
  const uint32_t* output_types;
} HeddleCallSite;

typedef struct HeddleCall {
  size_t size;
  const HeddleTensor* inputs; /* Read-only. */
  /* Gives output `index` its shape, and describes it in `output`. `string_bytes` is the size of a
   * string tensor, and is ignored for other types. */
  HeddleError (*allocate_output)(struct HeddleCall* call, uint32_t index, const int64_t* shape,
                                 uint32_t rank, size_t string_bytes, HeddleTensor* output);
} HeddleCall;

/* Only `size`, `name` and `invoke` are required. Calls with different states may run at once. */
typedef struct HeddleOperator {
  size_t size;
  const char* name; /* The model's custom code. */
  void* data;
  /* Checks a site and makes its state, for one interpreter. Without this, the state is `data`. */
  HeddleError (*create)(void* data, const HeddleCallSite* site, void** state);
  void (*destroy)(void* state);
  /* Gives every output its shape ahead of a run. Outputs have no data then, nor do inputs other
   * than constants. */
  HeddleError (*prepare)(void* state, HeddleCall* call);
  /* Allocates and fills every output. */
  HeddleError (*invoke)(void* state, HeddleCall* call);
  /* Makes the state as it was when created. */
  void (*reset)(void* state);
} HeddleOperator;

/* Drivers ------------------------------------------------------------------------------------- */

/* One launch of a kernel, over units [0, units); see kernel.h. The arrays last for the call. */
typedef struct HeddleDispatch {
  size_t size;
  void* executable;
  uint32_t kernel;
  void* const* bindings;
  const int64_t* sizes;
  int64_t units;
  int64_t cost; /* Estimated nanoseconds on one CPU core. */
} HeddleDispatch;

/* A device for `--device NAME`. Every field but `data` is required. A device is used from several
 * threads at once, and a queue from one at a time. */
typedef struct HeddleDriver {
  size_t size;
  const char* name;
  const char* executable_kind; /* Which of a module's executables it loads, such as "cpu". */
  void* data;

  HeddleError (*open)(void* data, void** device);
  void (*close)(void* device);

  /* Zeroed, aligned to 64 bytes, and addressable by both kernels and the host. `bytes` is not 0. */
  HeddleError (*allocate)(void* device, size_t bytes, void** memory);
  void (*release)(void* device, void* memory);

  HeddleError (*load)(void* device, const char* target, const void* code, size_t bytes,
                      void** executable, uint32_t* kernel_count);
  void (*unload)(void* executable);
  void (*describe_kernel)(void* executable, uint32_t kernel, uint32_t* bindings, uint32_t* sizes);

  /* A queue does its work in order, and may return before it is done. */
  HeddleError (*create_queue)(void* device, void** queue);
  void (*destroy_queue)(void* queue);
  /* Kernels expect denormal numbers to be flushed to zero. */
  HeddleError (*dispatch)(void* queue, const HeddleDispatch* dispatch);
  /* The ranges do not overlap. Either may be memory that the device did not allocate; a source of
   * that kind lasts only for the call. */
  HeddleError (*copy)(void* queue, void* to, const void* from, size_t bytes);
  HeddleError (*zero)(void* queue, void* to, size_t bytes);
  /* Returns when all the queue's work is done. */
  HeddleError (*finish)(void* queue);
} HeddleDriver;

/* The host ------------------------------------------------------------------------------------ */

/* Valid until heddle_plugin_destroy returns. It copies the names and structs that it is given. */
typedef struct HeddleHost {
  size_t size;

  /* Only during heddle_plugin_init. If one fails, so does the load, whatever init returns. */
  HeddleError (*register_symbol)(struct HeddleHost* host, const char* name, void* address);
  HeddleError (*register_operator)(struct HeddleHost* host, const HeddleOperator* op);
  HeddleError (*register_driver)(struct HeddleHost* host, const HeddleDriver* driver);

  /* From any thread, until the first plug-in is destroyed. Callbacks run once each, newest first,
   * after all tasks have finished and before any plug-in is destroyed. */
  HeddleError (*on_shutdown)(struct HeddleHost* host, void (*callback)(void*), void* argument);

  /* Bracket work on a thread of the plug-in's own that will call back into a running program.
   * Between the two, the program is neither finished nor deadlocked. From any thread. */
  void (*begin_work)(struct HeddleHost* host);
  void (*end_work)(struct HeddleHost* host);
} HeddleHost;

/* What a plug-in defines ---------------------------------------------------------------------- */

#define HEDDLE_PLUGIN_EXPORT __attribute__((visibility("default")))

/* Define it as HEDDLE_PLUGIN_ABI_VERSION. It is checked before anything is called. */
HEDDLE_PLUGIN_EXPORT extern const uint32_t heddle_plugin_abi_version;

/* Called once by each context that loads the library, so keep state in `*state`, not in globals.
 * If it fails, what it registered is dropped and heddle_plugin_destroy is not called. */
HEDDLE_PLUGIN_EXPORT HeddleError heddle_plugin_init(HeddleHost* host, void** state);

/* The last call before the library is closed: it must end the plug-in's threads. */
HEDDLE_PLUGIN_EXPORT void heddle_plugin_destroy(void* state);

#ifdef __cplusplus
}
#endif

#endif /* HEDDLE_CORE_ABI_PLUGIN_H_ */
