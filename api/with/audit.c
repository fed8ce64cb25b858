// An auditor for the dynamic linker (see rtld-audit(7)) that swaps LiteRT's C libraries for
// Heddle's. Unlike a preloaded library, it also sees those that are opened by path or through an
// rpath, and it adds no symbol to the program. Every process loads it, so it needs only libc.
#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

/// By their names between "lib" and ".so". Heddle's own lie beside this file.
static struct {
  const char* stem;
  const char* whyNot;  ///< Null if Heddle has it.
  char path[PATH_MAX];
} libraries[] = {
    {"tensorflowlite_c"},
    {"LiteRt"},
    {"tensorflowlite", " is LiteRT's C++ library: recompile against Heddle, or add its delegate"},
    {"onnxruntime", " is ONNX Runtime's C library: register Heddle's execution provider with it"},
};
enum { kLibraryCount = sizeof(libraries) / sizeof(libraries[0]) };

static char reportPath[PATH_MAX];

__attribute__((constructor)) static void initialize(void) {
  // The program may rewrite its environment, as those do that set their title.
  const char* report = secure_getenv("HEDDLE_REPORT");
  snprintf(reportPath, sizeof(reportPath), "%s", report ? report : "");
  Dl_info self;
  const char* end = dladdr(reportPath, &self) ? strrchr(self.dli_fname, '/') : NULL;
  for (int i = 0; end && i < kLibraryCount; ++i) {
    snprintf(libraries[i].path, PATH_MAX, "%.*s/lib%s.so", (int)(end - self.dli_fname),
             self.dli_fname, libraries[i].stem);
  }
}

/// See with.h.
static void report(const char* letter, const char* name, const char* rest) {
  const int file = open(reportPath, O_WRONLY | O_APPEND | O_CLOEXEC | O_NOFOLLOW);
  if (file < 0) return;
  const struct iovec parts[] = {
      {(void*)letter, 1}, {(void*)name, strlen(name)}, {(void*)rest, strlen(rest) + 1}};
  (void)!writev(file, parts, 3);
  close(file);
}

/// The name may go on with a version, a platform, or the hash that auditwheel adds.
static bool isNamed(const char* path, const char* stem) {
  const char* name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
  if (strncmp(name, "lib", 3) == 0) name += 3;
  const size_t length = strlen(stem);
  return strncmp(name, stem, length) == 0 && (name[length] == '.' || name[length] == '-');
}

/// The library to load for `name`. heddle.install calls this too, for ctypes.
EXPORTED const char* heddleReplacementFor(const char* name) {
  // How _imports.py asks for the original.
  if (strstr(name, "/ai_edge_litert/./")) return name;
  for (int i = 0; i < kLibraryCount; ++i) {
    if (!isNamed(name, libraries[i].stem)) continue;
    if (libraries[i].whyNot) {
      report("X", name, libraries[i].whyNot);
    } else if (access(libraries[i].path, R_OK) != 0) {
      report("X", libraries[i].path, " is not installed");
    } else {
      report("S", name, "");
      return libraries[i].path;
    }
  }
  return name;
}

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): from link.h.
EXPORTED unsigned la_version(unsigned version) { return 1; }

EXPORTED char* la_objsearch(const char* name, uintptr_t* cookie, unsigned flag) {
  return (char*)(flag == LA_SER_ORIG ? heddleReplacementFor(name) : name);
}
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
