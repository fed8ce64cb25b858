# How a wheel's binaries are linked, so that they need only what every Linux has had since glibc 2.28.
# scripts/manylinux.py then takes the newer version names off their symbols.
add_library(old_glibc STATIC cmake/wheel/old_glibc.c cmake/wheel/old_start.c)
link_libraries(old_glibc)
# dlopen and threads had libraries of their own, and an old libgcc_s has no half-precision floats.
add_link_options(LINKER:--push-state,--no-as-needed,-l:libdl.so.2,--pop-state)
set(options -fuse-ld=lld-22 -static-libstdc++ LINKER:--gc-sections
  -l:libpthread.so.0 -l:librt.so.1 -lgcc)
add_link_options("$<$<LINK_LANGUAGE:CXX>:${options}>")
set(is_program "$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>")
add_link_options("$<${is_program}:LINKER:--wrap=__libc_start_main>"
  "$<$<NOT:${is_program}>:LINKER:--exclude-libs=libold_glibc.a:libstdc++.a>")

# heddle_bundle_libraries(<program>): a wheel cannot depend on system packages, so it carries the
# program's shared libraries.
function(heddle_bundle_libraries program)
  # Unlike a run path, the older kind of path also finds what those need in turn.
  set_target_properties(${program} PROPERTIES
    INSTALL_RPATH "$ORIGIN/libs" INSTALL_RPATH_USE_LINK_PATH OFF)
  target_link_options(${program} PRIVATE LINKER:--disable-new-dtags)
  install(CODE "set(program \"$<TARGET_FILE:${program}>\")" COMPONENT python EXCLUDE_FROM_ALL)
  install(SCRIPT ${PROJECT_SOURCE_DIR}/cmake/wheel/BundleLibraries.cmake COMPONENT python
    EXCLUDE_FROM_ALL)
endfunction()
