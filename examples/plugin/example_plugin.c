/* A plug-in with a function for MLIR programs, a custom operator for models, and a shutdown
 * callback. docs/guide/plugins.md walks through it. */
#include <heddle/plugin.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* For `heddle exec`: func.func private @gcd(i64, i64) -> i64 */
static int64_t gcd(int64_t a, int64_t b) { return b == 0 ? llabs(a) : gcd(b, a % b); }

/* What one context that has loaded the plug-in knows. */
typedef struct {
  atomic_long invocations;
} Plugin;

/* RunningSum adds the sum of all its earlier inputs to each element of this one. */
typedef struct {
  Plugin* plugin;
  float total;
} RunningSum;

static HeddleError create(void* data, const HeddleCallSite* site, void** state) {
  if (site->input_count != 1 || site->output_count != 1 ||
      site->input_types[0] != HEDDLE_TYPE_FLOAT32 || site->output_types[0] != HEDDLE_TYPE_FLOAT32) {
    return "needs one float32 input and one float32 output";
  }
  RunningSum* sum = calloc(1, sizeof *sum);
  if (sum == NULL) return "out of memory";
  sum->plugin = data;
  *state = sum;
  return NULL;
}

static HeddleError allocateLikeInput(HeddleCall* call, HeddleTensor* output) {
  return call->allocate_output(call, 0, call->inputs[0].shape, call->inputs[0].rank, 0, output);
}

static HeddleError prepare(void* state, HeddleCall* call) {
  HeddleTensor output;
  return allocateLikeInput(call, &output);
}

static HeddleError invoke(void* state, HeddleCall* call) {
  RunningSum* sum = state;
  HeddleTensor output;
  HeddleError error = allocateLikeInput(call, &output);
  if (error != NULL) return error;

  const float* from = call->inputs[0].data;
  float* to = output.data;
  const float before = sum->total;
  for (size_t i = 0; i < output.bytes / sizeof(float); ++i) {
    to[i] = from[i] + before;
    sum->total += from[i];
  }
  ++sum->plugin->invocations;
  return NULL;
}

static void reset(void* state) { ((RunningSum*)state)->total = 0; }

static void report(void* plugin) {
  fprintf(stderr, "example plug-in: RunningSum ran %ld times\n",
          atomic_load(&((Plugin*)plugin)->invocations));
}

const uint32_t heddle_plugin_abi_version = HEDDLE_PLUGIN_ABI_VERSION;

HeddleError heddle_plugin_init(HeddleHost* host, void** state) {
  Plugin* plugin = calloc(1, sizeof *plugin);
  if (plugin == NULL) return "out of memory";
  const HeddleOperator runningSum = {.size = sizeof runningSum,
                                     .name = "RunningSum",
                                     .data = plugin,
                                     .create = create,
                                     .destroy = free,
                                     .prepare = prepare,
                                     .invoke = invoke,
                                     .reset = reset};
  HeddleError error = host->register_symbol(host, "gcd", (void*)gcd);
  if (error == NULL) error = host->register_operator(host, &runningSum);
  if (error == NULL) error = host->on_shutdown(host, report, plugin);
  if (error == NULL) {
    *state = plugin;
  } else {
    free(plugin);
  }
  return error;
}

void heddle_plugin_destroy(void* state) { free(state); }
