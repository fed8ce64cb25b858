# Makes the package importable from build/python, with no install step.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/heddle)
file(MAKE_DIRECTORY ${package}/_site ${package}/_triton ${package}/onnx)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/heddle heddle/*.py heddle/*.pyi heddle/py.typed)
foreach(source IN LISTS sources)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/heddle/${source} ${package}/${source} SYMBOLIC)
endforeach()

# How this build's `heddle` starts the commands that are written in Python.
file(GENERATE OUTPUT ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/heddle-python
  CONTENT "#!/bin/sh
export PYTHONPATH='${PROJECT_BINARY_DIR}/python'\${PYTHONPATH:+:$PYTHONPATH}
exec '${Python_EXECUTABLE}' \"$@\"\n"
  FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

# It holds its own copy of the runtime and exports nothing, so that it can share a process with
# TensorFlow, LiteRT, or another user of nanobind.
file(GLOB bindings CONFIGURE_DEPENDS *.cc)
nanobind_add_module(heddle_python STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS NB_DOMAIN heddle ${bindings})
target_link_libraries(heddle_python PRIVATE heddle_language_model heddle_onnx_file heddle_onnx_runner heddle_tensor heddle_tflite)
if(SKBUILD_SABI_COMPONENT)
  target_compile_options(heddle_python PRIVATE -include ${PROJECT_SOURCE_DIR}/cmake/wheel/limited_api.h)
endif()
target_compile_definitions(heddle_python PRIVATE HEDDLE_VERSION="${PROJECT_VERSION}")
target_link_options(heddle_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(heddle_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
install(TARGETS heddle_python DESTINATION heddle COMPONENT python EXCLUDE_FROM_ALL)

# The C library under its other name. A wheel cannot hold a link, so it gets a copy.
file(CREATE_LINK ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libtensorflowlite_c.so ${package}/libLiteRt.so
  SYMBOLIC)
install(PROGRAMS $<TARGET_FILE:tensorflowlite_c> RENAME libLiteRt.so DESTINATION heddle
  COMPONENT python EXCLUDE_FROM_ALL)

# The loader looks for the compiler and for its own plug-ins beside its own code.
foreach(plugin IN ITEMS heddle_mpi heddle_hwloc)
  if(TARGET ${plugin})
    file(CREATE_LINK ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/lib${plugin}.so ${package}/lib${plugin}.so
      SYMBOLIC)
    install(TARGETS ${plugin} DESTINATION heddle COMPONENT python EXCLUDE_FROM_ALL)
  endif()
endforeach()
# `heddle with` and heddle.onnx find these beside the command or the bindings.
foreach(library IN ITEMS heddle_audit heddle_onnx_provider tensorflowlite_c)
  add_dependencies(heddle_python ${library})
  file(CREATE_LINK ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/lib${library}.so ${package}/lib${library}.so
    SYMBOLIC)
  install(TARGETS ${library} DESTINATION heddle COMPONENT python EXCLUDE_FROM_ALL)
endforeach()
file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
file(CREATE_LINK ../python/heddle/_site ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/_site SYMBOLIC)
foreach(program IN ITEMS heddle heddle-compile)
  if(TARGET ${program})
    add_dependencies(heddle_python ${program})
    file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${program} ${package}/${program}
      SYMBOLIC)
    install(TARGETS ${program} DESTINATION heddle COMPONENT python EXCLUDE_FROM_ALL)
  endif()
endforeach()
