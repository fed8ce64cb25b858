#pragma once

#include <nanobind/nanobind.h>

namespace heddle::python {

/// Adds the names that heddle/llm.py builds on to heddle._native.
void bindLanguageModels(nanobind::module_& module);

}  // namespace heddle::python
