# What `cmake --install` and CPack add to the files that each folder installs.
include(CMakePackageConfigHelpers)

# The tensor library is installed as one archive, with the runtime and FarmHash inside.
heddle_dependencies(parts heddle_tensor)
list(REMOVE_ITEM parts heddle_abi heddle_core)
list(APPEND parts heddle_tensor)
list(TRANSFORM parts REPLACE ".+" "$<TARGET_OBJECTS:\\0>")
file(ARCHIVE_EXTRACT INPUT ${HEDDLE_LIB_farmhash} DESTINATION ${PROJECT_BINARY_DIR}/farmhash
  PATTERNS farmhash.o)
add_library(heddle_tensor_archive STATIC ${parts} ${PROJECT_BINARY_DIR}/farmhash/farmhash.o)
set_target_properties(heddle_tensor_archive PROPERTIES
  OUTPUT_NAME heddle_tensor LINKER_LANGUAGE CXX ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
install(TARGETS heddle_tensor_archive DESTINATION lib COMPONENT headers)
install(DIRECTORY api/tensor DESTINATION include/heddle/cxx/api COMPONENT headers
  FILES_MATCHING PATTERN *.h PATTERN internal EXCLUDE PATTERN operations EXCLUDE)
install(FILES core/base/function_ref.h core/base/status.h
  DESTINATION include/heddle/cxx/core/base COMPONENT headers)
install(FILES core/types/element_type.h core/types/shape.h
  DESTINATION include/heddle/cxx/core/types COMPONENT headers)

set(staged ${PROJECT_BINARY_DIR}/package)
write_basic_package_version_file(${staged}/heddle-config-version.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES cmake/package/heddle-config.cmake ${staged}/heddle-config-version.cmake
  DESTINATION lib/cmake/heddle COMPONENT headers)
foreach(name IN ITEMS heddle heddle-tensor)
  configure_file(cmake/package/${name}.pc.in ${staged}/${name}.pc @ONLY)
  install(FILES ${staged}/${name}.pc DESTINATION lib/pkgconfig COMPONENT headers)
endforeach()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "Heddle maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Compiler and runtime for machine-learning models")
set(CPACK_PACKAGE_DIRECTORY ${staged})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_COMPONENTS_ALL runtime cli llm onnx headers)
set(CPACK_DEBIAN_RUNTIME_DESCRIPTION "The TFLite C library, which runs modules with no LLVM.")
set(CPACK_DEBIAN_CLI_DESCRIPTION "The heddle command.")
set(CPACK_DEBIAN_LLM_DESCRIPTION "The C library for language models.")
set(CPACK_DEBIAN_ONNX_DESCRIPTION "The execution provider for ONNX Runtime.")
set(CPACK_DEBIAN_HEADERS_PACKAGE_NAME heddle-dev)
set(CPACK_DEBIAN_HEADERS_DESCRIPTION "Headers, the tensor library, and CMake and pkg-config files.")
set(same_runtime "heddle-runtime (= ${PROJECT_VERSION})")
# Nothing links LAPACK. The tensor library opens it, and so does an exported function that factorizes.
set(lapack "liblapack3 | liblapack.so.3")
set(CPACK_DEBIAN_RUNTIME_PACKAGE_RECOMMENDS ${lapack})
set(CPACK_DEBIAN_CLI_PACKAGE_RECOMMENDS ${lapack})
set(CPACK_DEBIAN_HEADERS_PACKAGE_DEPENDS
  "${same_runtime}, heddle-llm (= ${PROJECT_VERSION}), libfmt-dev, ${lapack}")
if(HEDDLE_COMPILER)
  list(APPEND CPACK_COMPONENTS_ALL compiler)
  set(CPACK_DEBIAN_COMPILER_DESCRIPTION "The compiler, which turns models into modules.")
  set(CPACK_DEBIAN_COMPILER_PACKAGE_DEPENDS "${same_runtime}, heddle-cli (= ${PROJECT_VERSION})")
endif()
if(TARGET heddle_mpi OR TARGET heddle_hwloc)
  list(APPEND CPACK_COMPONENTS_ALL cluster)
  set(CPACK_DEBIAN_CLUSTER_DESCRIPTION "The plug-ins for MPI and hwloc.")
  set(CPACK_DEBIAN_CLUSTER_PACKAGE_DEPENDS ${same_runtime})
endif()
include(CPack)
