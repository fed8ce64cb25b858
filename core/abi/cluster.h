/* What a plug-in (plugin.h) can tell Heddle about the job and the machine. Plain C. Public.
 *
 * It passes a table to register_symbol, under the name that is given here. The table lasts until
 * heddle_plugin_destroy. Heddle's own MPI and hwloc plug-ins are written against this file.
 */
#ifndef HEDDLE_CORE_ABI_CLUSTER_H_
#define HEDDLE_CORE_ABI_CLUSTER_H_

#include "plugin.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Messages between ranks ---------------------------------------------------------------------- */

#define HEDDLE_NETWORK_SYMBOL "heddle_network"

/* Every message has a multiple of this many bytes. */
#define HEDDLE_MESSAGE_UNIT 64

/* Heddle's side of a poll. A token stands for one message. */
typedef struct HeddleMailroom {
  size_t size;
  /* Memory for a message that is arriving, or null if there is none to be had. */
  void* (*allocate)(struct HeddleMailroom* room, size_t bytes, void** token);
  /* The messages of one rank are reported in the order in which it sent them. */
  void (*received)(struct HeddleMailroom* room, int32_t rank, void* token);
  /* The network no longer needs the memory of this message. */
  void (*sent)(struct HeddleMailroom* room, int32_t rank, void* token);
} HeddleMailroom;

/* Every field but `data` is required. Calls never overlap, and only `join` may block. */
typedef struct HeddleNetwork {
  size_t size;
  void* data;

  /* Meets the other ranks. It sets `any_thread` to 0 if only the threads that call into Heddle may
   * use the network, and Heddle's workers may not. */
  HeddleError (*join)(void* data, double timeout_seconds, int32_t* rank, int32_t* rank_count,
                      int32_t* any_thread);
  /* The memory lasts until the message is reported as sent. */
  HeddleError (*send)(void* data, int32_t rank, const void* message, size_t bytes, void* token);
  /* Moves messages along, and reports those that are complete. */
  HeddleError (*poll)(void* data, HeddleMailroom* room);
  /* Says whether some rank has stopped answering, in which case an orderly end would hang. */
  void (*set_broken)(void* data, int32_t broken);
} HeddleNetwork;

/* The machine --------------------------------------------------------------------------------- */

#define HEDDLE_TOPOLOGY_SYMBOL "heddle_topology"

/* One hardware thread, and the indices of what it is a part of; -1 where there is none. */
typedef struct HeddleProcessor {
  int32_t os_index; /* As sched_setaffinity numbers it. */
  int32_t package;
  int32_t numa_node;
  int32_t core;
} HeddleProcessor;

typedef struct HeddleTopology {
  size_t size;
  void* data;
  /* Those that this process may run on, with close ones next to each other. The array lasts as
   * long as the table. */
  HeddleError (*list_processors)(void* data, const HeddleProcessor** processors, size_t* count);
} HeddleTopology;

#ifdef __cplusplus
}
#endif

#endif /* HEDDLE_CORE_ABI_CLUSTER_H_ */
