#include "api/with/with.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>

#include "api/base/programs.h"
#include "core/base/file.h"
#include "core/base/text.h"

namespace heddle::with {
namespace {

// The letters of records. audit.c and _imports.py write the last two.
constexpr char kRan = 'M';
constexpr char kRefused = 'R';  ///< The model, a line break, and the reason.
constexpr char kServed = 'S';   ///< An import or a library.
constexpr char kMissed = 'X';   ///< A sentence on what could not be served.

std::string environment(const char* name) {
  const char* value = secure_getenv(name);
  return value ? value : "";
}

/// Puts `item` first in a list with colons.
void prepend(Variables& variables, const char* name, const std::string& item) {
  const std::string present = environment(name);
  if (std::ranges::count(splitAt(present, ':'), item) != 0) return;
  variables[name] = present.empty() ? item : item + ":" + present;
}

Result<Variables> optionVariables(const loader::Options::Settings& settings) {
  HEDDLE_TRY(loader::Options::resolve(settings).status());
  Variables variables;
  for (auto [name, value] : settings) {
    std::ranges::replace(name, '_', '-');
    const auto spec = std::ranges::find(loader::optionSpecs(), name, &loader::OptionSpec::name);
    // The program may change its working directory.
    if ((spec->placeholder == "DIR" || spec->placeholder == "FILE") && !value.empty())
      value = std::filesystem::absolute(value);
    variables[spec->variable()] = value;
  }
  return variables;
}

void say(std::string line) {
  std::ranges::replace_if(line, [](unsigned char letter) { return letter < ' '; }, ' ');
  std::fprintf(stderr, "heddle: %s\n", line.c_str());
}

}  // namespace

Result<Variables> variablesFor(const loader::Options::Settings& settings) {
  HEDDLE_ASSIGN(Variables variables, optionVariables(settings));
  HEDDLE_ASSIGN(const std::string audit, loader::findLibrary("libheddle_audit.so", {}));
  if (audit.find(':') != std::string::npos) {
    return unsupported("the dynamic linker cannot be given {}, whose path has a colon", audit);
  }
  prepend(variables, "LD_AUDIT", audit);
  // With an auditor, the thread-local data of a program's libraries must fit in this reserve, and
  // jemalloc's does not fit the default.
  prepend(variables, "GLIBC_TUNABLES", "glibc.rtld.optional_static_tls=8192");
  if (const Result<std::string> site = loader::findLibrary("_site", {}); site.ok())
    prepend(variables, "PYTHONPATH", std::filesystem::canonical(*site));

  if (access(environment(kReportVariable).c_str(), W_OK) == 0) return variables;
  for (const std::string& folder : {environment("TMPDIR"), {"/tmp"}, {"/dev/shm"}}) {
    std::string path = folder + "/heddle-report-XXXXXX";
    if (!folder.starts_with('/') || !Descriptor(mkostemp(path.data(), O_CLOEXEC)).valid()) continue;
    variables[kReportVariable] = path;
    return variables;
  }
  say("warning: with no writable TMPDIR, there will be no report of the models that ran");
  return variables;
}

void reportModel(std::string_view name, size_t bytes, const Status& status) {
  const std::string path = environment(kReportVariable);
  if (path.empty()) return;
  std::string record = fmt::format("{}{} ({} bytes)", status.ok() ? kRan : kRefused, name, bytes);
  if (!status.ok()) record += fmt::format("\n{}", status.message());
  // A process that outlives the report finds no file.
  const Descriptor file(open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | O_NOFOLLOW));
  if (file.valid()) (void)writeAll(file.get(), bytesOf({record.c_str(), record.size() + 1}));
}

void printReport(const std::string& path) {
  std::map<char, std::set<std::string>> records;
  std::ifstream file(path);
  for (std::string record; std::getline(file, record, '\0');) {
    if (!record.empty()) records[record.front()].insert(record.substr(1));
  }
  unlink(path.c_str());

  for (const std::string& model : records[kRan]) say("ran on Heddle: " + model);
  if (records[kRan].empty()) say("no model ran on Heddle");
  for (const std::string& refusal : records[kRefused]) {
    // It may have failed for some shapes alone.
    const std::string model = refusal.substr(0, refusal.find('\n'));
    if (!records[kRan].contains(model))
      say(fmt::format("refused {}:{}", model, refusal.substr(model.size())));
  }
  for (const std::string& sentence : records[kMissed]) say(sentence);
  if (!records[kRan].empty() || !records[kRefused].empty()) return;
  if (!records[kServed].empty()) {
    say(fmt::format("the program got Heddle for {}, but gave it no model to run",
                    joined(records[kServed], ", ", std::identity())));
  } else if (records[kMissed].empty()) {
    say("no process loaded LiteRT, TensorFlow Lite or onnxruntime. Heddle cannot reach a copy that "
        "is linked statically, or a Python that is started with -E, -I or -S");
    if (!loader::findLibrary("_site", {}).ok())
      say("for Python programs, use the `heddle` command of the Python package");
  }
}

}  // namespace heddle::with
