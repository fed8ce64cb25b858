// What heddle.install shares with `heddle with`.
#include "api/with/with.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "native.h"

namespace nb = nanobind;

namespace heddle::python {

// Paths need not be UTF-8, so they cross as bytes.
void bindWith(nb::module_& module) {
  module.def("with_variables", [](const loader::Options::Settings& settings) {
    const Result<with::Variables> variables = with::variablesFor(settings);
    if (!variables.ok()) throw nb::value_error(std::string(variables.status().message()).c_str());
    nb::dict encoded;
    for (const auto& [name, value] : *variables)
      encoded[nb::bytes(name.c_str())] = nb::bytes(value.c_str());
    return encoded;
  });
  module.def("print_report", [](const nb::bytes& path) { with::printReport(path.c_str()); });
}

}  // namespace heddle::python
