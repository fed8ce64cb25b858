find_package(ZLIB REQUIRED)
find_library(HEDDLE_STB NAMES libstb.a stb REQUIRED)

heddle_library(heddle_files DEPS heddle_core ZLIB::ZLIB ${HEDDLE_STB})
