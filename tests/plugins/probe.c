/* A plug-in that prints each step of its life. It is built once for each NAME, which also chooses
 * the way in which it is faulty, if any. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/abi/plugin.h"

static int is(const char* name) { return strcmp(NAME, name) == 0; }
static void say(void* event) { printf("%s %s\n", NAME, (const char*)event); }
static int32_t answer(void) { return 42; }

/* MLIR programs call these, and there is one program in a process that does. */
static HeddleHost* programHost;
static pthread_t thread;
static int threadStarted;
static void (*laterFunction)(void*);

static void atShutdown(void (*callback)(void*)) {
  programHost->on_shutdown(programHost, callback, NULL);
}

static void* sleepAndCall(void* argument) {
  usleep(50000);
  laterFunction(argument);
  programHost->end_work(programHost);
  return NULL;
}

static void callLater(void (*function)(void*), void* argument) {
  laterFunction = function;
  programHost->begin_work(programHost);
  threadStarted = pthread_create(&thread, NULL, sleepAndCall, argument) == 0;
}

#ifdef UNRESOLVED
void defined_nowhere(void);
HEDDLE_PLUGIN_EXPORT void needsIt(void) { defined_nowhere(); }
#endif

const uint32_t heddle_plugin_abi_version = HEDDLE_PLUGIN_ABI_VERSION + VERSION_SKEW;

HeddleError heddle_plugin_init(HeddleHost* host, void** state) {
  say("init");
  host->on_shutdown(host, say, "older callback");
  host->on_shutdown(host, say, "newer callback");
  host->register_symbol(host, NAME "_answer", (void*)answer);
  if (is("clashing")) host->register_symbol(host, "first_answer", (void*)answer);
  if (is("first")) {
    programHost = host;
    host->register_symbol(host, "at_shutdown", (void*)atShutdown);
    host->register_symbol(host, "call_later", (void*)callLater);
  }
  if (is("failing")) return "no licence file";
  *state = host;
  return NULL;
}

void heddle_plugin_destroy(void* state) {
  HeddleHost* host = state;
  if (threadStarted) pthread_join(thread, NULL);
  threadStarted = 0;
  const int refused = host->register_symbol(host, "late", (void*)answer) != NULL;
  say(refused ? "destroy" : "could still register");
}

__attribute__((destructor)) static void unload(void) { say("unload"); }
