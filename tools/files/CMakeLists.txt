heddle_library(heddle_files DEPS heddle_core)
add_subdirectory(codecs)
