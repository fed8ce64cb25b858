/* The operator "Trouble" copies its input. If the variable TROUBLE is set in its process, it first
 * does what that says: "fail", "die", or, given a path, stall until that exists. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/abi/plugin.h"

static HeddleError allocateLikeInput(HeddleCall* call, HeddleTensor* output) {
  return call->allocate_output(call, 0, call->inputs[0].shape, call->inputs[0].rank, 0, output);
}

static HeddleError prepare(void* state, HeddleCall* call) {
  HeddleTensor output;
  return allocateLikeInput(call, &output);
}

static HeddleError invoke(void* state, HeddleCall* call) {
  const char* trouble = getenv("TROUBLE");
  if (trouble != NULL && strcmp(trouble, "fail") == 0) return "it was asked to fail";
  if (trouble != NULL && strcmp(trouble, "die") == 0) raise(SIGKILL);
  while (trouble != NULL && access(trouble, F_OK) != 0) poll(NULL, 0, 10);
  HeddleTensor output;
  HeddleError error = allocateLikeInput(call, &output);
  if (error == NULL) memcpy(output.data, call->inputs[0].data, output.bytes);
  return error;
}

const uint32_t heddle_plugin_abi_version = HEDDLE_PLUGIN_ABI_VERSION;

HeddleError heddle_plugin_init(HeddleHost* host, void** state) {
  const HeddleOperator trouble = {
      .size = sizeof trouble, .name = "Trouble", .prepare = prepare, .invoke = invoke};
  return host->register_operator(host, &trouble);
}

void heddle_plugin_destroy(void* state) {}
