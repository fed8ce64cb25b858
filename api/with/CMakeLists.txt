heddle_library(heddle_with DEPS heddle_api_base)

heddle_plugin(heddle_audit audit.c)
# It is loaded into programs that have no sanitizer's runtime.
target_compile_options(heddle_audit PRIVATE -fno-sanitize=all)
target_link_options(heddle_audit PRIVATE -fno-sanitize=all)
install(TARGETS heddle_audit DESTINATION lib COMPONENT cli)
