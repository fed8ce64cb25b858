find_package(fmt REQUIRED)

heddle_library(heddle_base)
# Only fmt's headers: format.cc compiles the rest.
get_target_property(fmt_headers fmt::fmt INTERFACE_INCLUDE_DIRECTORIES)
target_include_directories(heddle_base SYSTEM PUBLIC ${fmt_headers})
