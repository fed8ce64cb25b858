add_library(heddle_abi INTERFACE)

# Plug-ins include these as heddle/NAME, or by their paths here, installed or not.
set(headers cluster.h kernel.h plugin.h)
foreach(header IN LISTS headers)
  configure_file(${header} ${PROJECT_BINARY_DIR}/include/heddle/${header} COPYONLY)
endforeach()
install(FILES ${headers} DESTINATION include/core/abi COMPONENT headers)
