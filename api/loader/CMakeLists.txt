find_package(nlohmann_json REQUIRED)

heddle_library(heddle_loader DEPS heddle_litertlm heddle_vm nlohmann_json::nlohmann_json)
set_source_files_properties(options.cc PROPERTIES
  COMPILE_DEFINITIONS HEDDLE_RUNTIME_ONLY=$<NOT:$<BOOL:${HEDDLE_COMPILER}>>)
