# All but main.cc is a library, so that tests can run many programs in one process.
add_library(heddle_session STATIC kernel_runner.cc libraries.cc session.cc)
target_link_libraries(heddle_session
  PUBLIC heddle_files
  PRIVATE heddle_async heddle_jit heddle_plugins heddle_vm)

add_executable(heddle-exec main.cc)
target_link_libraries(heddle-exec PRIVATE heddle_loader heddle_session)
heddle_use_mlir(heddle-exec)
