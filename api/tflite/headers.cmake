# The public headers: those in include/, and those that can be derived.
set(written ${CMAKE_CURRENT_SOURCE_DIR}/include)
set(derived ${PROJECT_BINARY_DIR}/include)

# The operators' codes are the schema's, with CONV_2D spelled kTfLiteBuiltinConv2d.
set(schema ${PROJECT_SOURCE_DIR}/core/tflite/schema.fbs)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${schema})
file(READ ${schema} text)
string(REGEX MATCH "enum BuiltinOperator[^{]*{([^}]*)}" text "${text}")
string(REGEX MATCHALL "[A-Z][A-Z0-9_]*" operators "${CMAKE_MATCH_1}")
set(enumerators "")
foreach(operator IN LISTS operators)
  string(APPEND enumerators "  kTfLiteBuiltin")
  string(REPLACE "_" ";" words ${operator})
  foreach(word IN LISTS words)
    string(REGEX MATCH "(.)(.*)" word ${word})
    string(TOLOWER "${CMAKE_MATCH_2}" rest)
    string(APPEND enumerators ${CMAKE_MATCH_1}${rest})
  endforeach()
  string(APPEND enumerators ",\n")
endforeach()
file(CONFIGURE OUTPUT ${derived}/tensorflow/lite/builtin_ops.h CONTENT
  "#pragma once\n\ntypedef enum TfLiteBuiltinOperator {\n@enumerators@} TfLiteBuiltinOperator;\n")

string(REPLACE "kTfLiteBuiltinStablehlo" "kLiteRtOpCodeShlo" enumerators "${enumerators}")
string(REPLACE "kTfLiteBuiltin" "kLiteRtOpCodeTfl" enumerators "${enumerators}")
file(CONFIGURE OUTPUT ${derived}/litert/c/litert_op_code.h CONTENT
  "#pragma once\n\ntypedef enum {\n@enumerators@} LiteRtOpCode;\n")
list(JOIN operators ") X(" calls)
file(CONFIGURE OUTPUT ${derived}/heddle/builtin_operators.h CONTENT
  "#pragma once\n\n#define HEDDLE_BUILTIN_OPERATORS(X) X(@calls@)\n")

# Programs include each header by TensorFlow's path or by LiteRT's, with or without core/, and some
# by the names that follow it here.
function(heddle_alias header)
  foreach(name IN ITEMS ${header} ${ARGN})
    foreach(root IN ITEMS tensorflow/lite tensorflow/lite/core tflite tflite/core)
      if(NOT ${root}/${name} STREQUAL tensorflow/lite/${header})
        file(CONFIGURE OUTPUT ${derived}/${root}/${name}
          CONTENT "#include \"tensorflow/lite/@header@\"\n")
      endif()
    endforeach()
  endforeach()
endfunction()

file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${written}/tensorflow/lite
  ${written}/tensorflow/lite/*.h)
foreach(header IN LISTS headers ITEMS builtin_ops.h)
  heddle_alias(${header})
endforeach()
heddle_alias(c/builtin_op_data.h builtin_op_data.h)
heddle_alias(c/common.h context.h)
heddle_alias(error_reporter.h api/error_reporter.h stderr_reporter.h)
heddle_alias(interpreter.h subgraph.h util.h)
heddle_alias(interpreter_builder.h interpreter_options.h kernels/register.h kernels/register_ref.h
  model.h)
heddle_alias(kernels/kernel_util.h kernels/internal/tensor.h kernels/internal/tensor_ctypes.h
  type_to_tflitetype.h)
heddle_alias(op_resolver.h api/op_resolver.h kernels/builtin_op_kernels.h mutable_op_resolver.h)
heddle_alias(profiling/profiler.h api/profiler.h profiling/buffered_profiler.h
  profiling/profile_buffer.h)
heddle_alias(schema/schema_generated.h version.h)
heddle_alias(string_util.h string_type.h)

add_library(heddle_tflite_headers INTERFACE)
target_include_directories(heddle_tflite_headers INTERFACE ${written} ${derived})

install(DIRECTORY ${written}/ ${derived}/ TYPE INCLUDE COMPONENT headers)
