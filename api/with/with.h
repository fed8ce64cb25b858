// Runs unchanged programs on Heddle, for `heddle with` and heddle.install. It all travels in the
// environment, and so reaches every descendant:
//
//   PYTHONPATH     leads to a sitecustomize that serves the other runtimes' imports.
//   LD_AUDIT       makes the dynamic linker load Heddle's libraries in place of theirs (audit.c).
//   HEDDLE_REPORT  names a file to which each process appends records: a letter, a text and a NUL.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "api/base/options.h"

namespace heddle::with {

using Variables = std::map<std::string, std::string>;

inline constexpr const char* kReportVariable = "HEDDLE_REPORT";

/// The variables to set. Unless a report is being kept already, it creates one, which the caller
/// has to print.
Result<Variables> variablesFor(const loader::Options::Settings& settings);

/// Records that a model is ready to run, or why not, if a report is being kept.
void reportModel(std::string_view name, size_t bytes, const Status& status);

/// Sums the report up on standard error, and deletes it.
void printReport(const std::string& path);

}  // namespace heddle::with
