# The public C headers: those in include/, and those that can be derived.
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

# Programs include each header by TensorFlow's path or by LiteRT's, with or without core/.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${written}/tensorflow/lite
  ${written}/tensorflow/lite/*.h)
foreach(header IN LISTS headers ITEMS builtin_ops.h)
  set(aliases tflite/${header})
  if(header MATCHES "^c/")
    list(APPEND aliases tflite/core/${header} tensorflow/lite/core/${header})
  endif()
  foreach(alias IN LISTS aliases)
    file(CONFIGURE OUTPUT ${derived}/${alias} CONTENT "#include \"tensorflow/lite/@header@\"\n")
  endforeach()
endforeach()

add_library(heddle_tflite_headers INTERFACE)
target_include_directories(heddle_tflite_headers INTERFACE ${written} ${derived})

install(DIRECTORY ${written}/ ${derived}/ TYPE INCLUDE COMPONENT headers)
