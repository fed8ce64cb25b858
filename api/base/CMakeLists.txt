find_package(nlohmann_json REQUIRED)

heddle_library(heddle_api_base DEPS heddle_core nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
set_source_files_properties(options.cc PROPERTIES
  COMPILE_DEFINITIONS HEDDLE_RUNTIME_ONLY=$<NOT:$<BOOL:${HEDDLE_COMPILER}>>)
