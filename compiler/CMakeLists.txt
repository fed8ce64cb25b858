find_package(MLIR CONFIG REQUIRED HINTS /usr/lib/llvm-22/lib/cmake/mlir)
find_package(LLD CONFIG REQUIRED HINTS ${LLVM_LIBRARY_DIR}/cmake/lld)
find_program(HEDDLE_MLIR_TBLGEN mlir-tblgen REQUIRED HINTS ${LLVM_TOOLS_BINARY_DIR})
set(HEDDLE_MLIR_INCLUDE_DIRS ${MLIR_INCLUDE_DIRS} CACHE INTERNAL "")

if(HEDDLE_STATIC_LLVM)
  # Debian's archives all depend on the shared libraries, so a linker script stands in for those.
  file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a ${LLVM_LIBRARY_DIR}/libPolly*.a)
  list(JOIN archives " " archives)
  set(script ${CMAKE_CURRENT_BINARY_DIR}/llvm_archives.so)
  file(CONFIGURE OUTPUT ${script} CONTENT "GROUP(${archives} -lz -lzstd)\n")
  foreach(library IN ITEMS MLIR LLVM)
    get_target_property(configuration ${library} IMPORTED_CONFIGURATIONS)
    set_target_properties(${library} PROPERTIES IMPORTED_LOCATION_${configuration} ${script})
  endforeach()
  target_link_options(LLVM INTERFACE -fuse-ld=lld-22 LINKER:--gc-sections)
endif()

# Owns the precompiled header, which cuts a file's compile time from 12 seconds to 2.
add_library(heddle_mlir STATIC precompiled.cc)
target_include_directories(heddle_mlir SYSTEM PUBLIC ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
target_link_libraries(heddle_mlir PUBLIC heddle_core MLIR LLVM)
target_precompile_headers(heddle_mlir PRIVATE precompiled.h)
target_compile_options(heddle_mlir PUBLIC -O1)
# An upgrade gives system headers dates that Ninja takes for old, and that Clang would refuse.
target_compile_options(heddle_mlir PRIVATE "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")

# heddle_use_mlir(<target>): links MLIR and shares the precompiled header.
function(heddle_use_mlir target)
  target_link_libraries(${target} PUBLIC heddle_mlir)
  target_precompile_headers(${target} REUSE_FROM heddle_mlir)
  get_target_property(type ${target} TYPE)
  if(type STREQUAL EXECUTABLE)
    # The header was compiled with -fPIC, and Clang refuses it under -fPIE.
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
    target_compile_options(${target} PRIVATE -fPIC)
  endif()
endfunction()

# heddle_mlir_library(<target> [DEPS <target>...]): heddle_library for code that uses MLIR.
function(heddle_mlir_library target)
  heddle_library(${target} ${ARGN})
  heddle_use_mlir(${target})
endfunction()

# heddle_tablegen(<target> <file>.td <output>=<flag>...): gives <target> each generated <output>.
function(heddle_tablegen target source)
  heddle_generated_dir(dir)
  file(GLOB inputs CONFIGURE_DEPENDS *.td)
  list(TRANSFORM HEDDLE_MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  foreach(rule ${ARGN})
    string(REGEX MATCH "^([^=]+)=(.*)" _ ${rule})
    set(output ${dir}/${CMAKE_MATCH_1})
    separate_arguments(flags UNIX_COMMAND ${CMAKE_MATCH_2})
    add_custom_command(
      OUTPUT ${output}
      COMMAND ${HEDDLE_MLIR_TBLGEN} ${flags} ${includes} -I${PROJECT_SOURCE_DIR}
              --write-if-changed ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${output}
      DEPENDS ${inputs})
    list(APPEND outputs ${output})
  endforeach()
  get_filename_component(name ${source} NAME_WE)
  add_custom_target(${target}_${name}_tablegen DEPENDS ${outputs})
  add_dependencies(${target} ${target}_${name}_tablegen)
endfunction()

add_subdirectory(symbolic)
add_subdirectory(dialects/graph)
add_subdirectory(dialects/cpu)
add_subdirectory(dialects/cuda)
add_subdirectory(dialects/spmd)
add_subdirectory(dialects/tile)
add_subdirectory(constants)
add_subdirectory(operators)
add_subdirectory(tflite)
add_subdirectory(autodiff)
add_subdirectory(batching)
add_subdirectory(flat)
add_subdirectory(onnx)
add_subdirectory(transforms)
add_subdirectory(sharding)
add_subdirectory(nests)
add_subdirectory(cpu)
add_subdirectory(gpu)
add_subdirectory(pipeline)
add_subdirectory(emit)
add_subdirectory(driver)
add_subdirectory(jit)
