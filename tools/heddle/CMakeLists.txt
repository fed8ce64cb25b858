find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(heddle ${sources})
target_link_libraries(heddle PRIVATE heddle_codecs heddle_session CLI11::CLI11 nlohmann_json::nlohmann_json)
add_dependencies(heddle heddle_audit)
heddle_generated_dir(generated)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report.html)
file(READ report.html page)
file(CONFIGURE OUTPUT ${generated}/report.html.inc CONTENT "R\"page(@page@)page\"\n" @ONLY)

# Optimizing the argument parser would triple the time that it takes to build.
set_source_files_properties(main.cc PROPERTIES
  COMPILE_DEFINITIONS HEDDLE_VERSION="${PROJECT_VERSION}" COMPILE_OPTIONS -O0)
# The roofline measures the machine, not the build type.
set_source_files_properties(roofline.cc PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")

install(TARGETS heddle COMPONENT cli)

if(SKBUILD)
  # A wheel cannot depend on system packages, so it carries the codecs' shared libraries. Unlike a
  # run path, the older kind of path also finds what those need in turn.
  set_target_properties(heddle PROPERTIES INSTALL_RPATH "$ORIGIN/libs")
  target_link_options(heddle PRIVATE LINKER:--disable-new-dtags)
  install(CODE "set(program \"$<TARGET_FILE:heddle>\")" COMPONENT python EXCLUDE_FROM_ALL)
  install(SCRIPT ${PROJECT_SOURCE_DIR}/cmake/BundleLibraries.cmake COMPONENT python
    EXCLUDE_FROM_ALL)
endif()
