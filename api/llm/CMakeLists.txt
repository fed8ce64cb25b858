heddle_library(heddle_language_model DEPS heddle_session)

add_library(heddle_llm SHARED c/llm.cc)
target_link_libraries(heddle_llm PRIVATE heddle_language_model)
target_include_directories(heddle_llm PUBLIC include)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/c/exports.map)
set_target_properties(heddle_llm PROPERTIES LINK_DEPENDS ${exports})
# It is never unloaded, since handlers for fork and thread exit point into it.
target_link_options(heddle_llm PRIVATE LINKER:--version-script=${exports},-Bsymbolic,-z,nodelete)

install(TARGETS heddle_llm COMPONENT llm)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT headers)
