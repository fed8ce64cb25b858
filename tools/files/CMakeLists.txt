find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
find_library(HEDDLE_STB NAMES libstb.a stb REQUIRED)

heddle_library(heddle_files DEPS heddle_core nlohmann_json::nlohmann_json ZLIB::ZLIB ${HEDDLE_STB})
