heddle_library(heddle_cluster DEPS heddle_devices heddle_plugins)

# Plug-ins, so that nothing else needs these libraries. Each is built if its library is installed.
add_custom_target(heddle_cluster_plugins)
add_dependencies(heddle_cluster heddle_cluster_plugins)
function(heddle_cluster_plugin name source library)
  heddle_plugin(${name} plugins/${source})
  if(SKBUILD)
    # A wheel may name no library of the system's: api/session/job.cc loads this one.
    set_property(TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES "")
  endif()
  target_link_libraries(${name} PRIVATE ${library} Threads::Threads)
  add_dependencies(heddle_cluster_plugins ${name})
  install(TARGETS ${name} LIBRARY DESTINATION lib COMPONENT cluster)
endfunction()

find_package(PkgConfig QUIET)
if(PkgConfig_FOUND AND NOT CMAKE_CROSSCOMPILING)
  pkg_check_modules(HEDDLE_MPI QUIET IMPORTED_TARGET mpi-c)
  pkg_check_modules(HEDDLE_HWLOC QUIET IMPORTED_TARGET hwloc>=2.5)
endif()
if(HEDDLE_MPI_FOUND)
  heddle_cluster_plugin(heddle_mpi mpi.cc PkgConfig::HEDDLE_MPI)
  # It finalizes MPI when the process exits.
  target_link_options(heddle_mpi PRIVATE LINKER:-z,nodelete)
endif()
if(HEDDLE_HWLOC_FOUND)
  heddle_cluster_plugin(heddle_hwloc hwloc.cc PkgConfig::HEDDLE_HWLOC)
endif()
