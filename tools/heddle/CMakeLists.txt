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
  heddle_bundle_libraries(heddle)
endif()
