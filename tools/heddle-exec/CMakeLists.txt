# All but main.cc is a library, so that tests can run many programs in one process.
add_library(heddle_exec STATIC kernel_runner.cc libraries.cc session.cc)
target_link_libraries(heddle_exec
  PUBLIC heddle_api_base heddle_files
  PRIVATE heddle_async heddle_jit heddle_session)
add_dependencies(heddle_exec heddle-compile)

add_executable(heddle-exec main.cc)
target_link_libraries(heddle-exec PRIVATE heddle_exec)
heddle_use_mlir(heddle-exec)
