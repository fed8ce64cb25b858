#pragma once

#include <nanobind/nanobind.h>

namespace heddle::python {

// Each adds the names that one Python module builds on to heddle._native.
void bindLanguageModels(nanobind::module_& module);
void bindOnnx(nanobind::module_& module);
void bindTflite(nanobind::module_& module);
void bindWith(nanobind::module_& module);

}  // namespace heddle::python
