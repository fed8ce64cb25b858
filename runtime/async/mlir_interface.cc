// The functions that MLIR's convert-async-to-llvm pass calls.
#include <pthread.h>
#include <cstdio>

#include "runtime/async/async_runtime.h"

namespace heddle::runtime {
namespace {

using Site = const char*;
using Resume = void (*)(void*);

void addRef(AsyncRuntime* self, Site site, AsyncObject* object, int64_t count) {
  self->changeReferences(site, object, count);
}

void dropRef(AsyncRuntime* self, Site site, AsyncObject* object, int64_t count) {
  self->changeReferences(site, object, -count);
}

AsyncObject* createToken(AsyncRuntime* self, Site site) { return self->createToken(site); }

AsyncObject* createValue(AsyncRuntime* self, Site site, int64_t bytes) {
  return self->createValue(site, bytes);
}

AsyncObject* createGroup(AsyncRuntime* self, Site site, int64_t size) {
  return self->createGroup(site, size);
}

int64_t addToGroup(AsyncRuntime* self, Site site, AsyncObject* token, AsyncObject* group) {
  return self->addToGroup(site, token, group);
}

template <bool kError>
void complete(AsyncRuntime* self, Site site, AsyncObject* object) {
  self->complete(site, object, kError);
}

void await(AsyncRuntime* self, Site site, AsyncObject* object) { self->await(site, object); }

void execute(AsyncRuntime* self, Site, void* coroutine, Resume resume) {
  self->scheduler().spawn({resume, coroutine});
}

void awaitAndExecute(AsyncRuntime* self, Site site, AsyncObject* object, void* coroutine,
                     Resume resume) {
  self->whenReady(site, object, {resume, coroutine});
}

int64_t workerCount(AsyncRuntime* self, Site) { return self->scheduler().threadCount(); }

void printThreadId() { fmt::print("Current thread id: {}\n", pthread_self()); }

}  // namespace

BoundFunctions AsyncRuntime::mlirInterface() {
  BoundFunctions functions;
  const auto define = [&](const std::string& name, auto* function, void* context) {
    functions["mlirAsyncRuntime" + name] = {reinterpret_cast<void*>(function), context};
  };
  define("AddRef", addRef, this);
  define("DropRef", dropRef, this);
  define("CreateToken", runtime::createToken, this);
  define("CreateValue", runtime::createValue, this);
  define("CreateGroup", runtime::createGroup, this);
  define("AddTokenToGroup", runtime::addToGroup, this);
  define("GetValueStorage", storage, nullptr);
  define("Execute", execute, this);
  define("PrintCurrentThreadId", printThreadId, nullptr);
  for (const std::string kind : {"Token", "Value"}) {
    define("Emplace" + kind, runtime::complete<false>, this);
    define("Set" + kind + "Error", runtime::complete<true>, this);
  }
  for (const std::string kind : {"Token", "Value", "Group"}) {
    const std::string name = kind == "Group" ? "AwaitAllInGroup" : "Await" + kind;
    define(name, runtime::await, this);
    define(name + "AndExecute", awaitAndExecute, this);
    define("Is" + kind + "Error", isError, nullptr);
  }
  // MLIR spells this one without its "e".
  functions["mlirAsyncRuntimGetNumWorkerThreads"] = {reinterpret_cast<void*>(workerCount), this};
  functions["heddleAsyncSetFinalizer"] = {reinterpret_cast<void*>(setFinalizer)};
  return functions;
}

}  // namespace heddle::runtime
