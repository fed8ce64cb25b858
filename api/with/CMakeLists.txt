heddle_library(heddle_with DEPS heddle_api_base)

heddle_plugin(heddle_audit audit.c)
install(TARGETS heddle_audit DESTINATION lib COMPONENT cli)
