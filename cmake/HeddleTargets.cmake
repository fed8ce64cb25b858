# Helpers that turn folders into targets.

include_directories(${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/generated)

# Sets <out> to the folder for generated headers that are included as if they lay in this one.
function(heddle_generated_dir out)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set(dir ${PROJECT_BINARY_DIR}/generated/${folder})
  file(MAKE_DIRECTORY ${dir})
  set(${out} ${dir} PARENT_SCOPE)
endfunction()

# heddle_library(<target> [DEPS <target>...]): a static library of every .cc file in this folder.
function(heddle_library target)
  cmake_parse_arguments(ARG "" "" "DEPS" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_library(${target} STATIC ${sources})
  target_link_libraries(${target} PUBLIC ${ARG_DEPS})
endfunction()

# heddle_link_system(<target> <name>...): links lib<name>, statically if the system has it as an
# archive. HEDDLE_LIB_<name> holds its path.
function(heddle_link_system target)
  foreach(name IN LISTS ARGN)
    find_library(HEDDLE_LIB_${name} NAMES lib${name}.a ${name} REQUIRED)
    target_link_libraries(${target} PRIVATE ${HEDDLE_LIB_${name}})
  endforeach()
endfunction()

# heddle_flatbuffer(<target> <name>.fbs [<flatc flag>...]): gives <target> <name>_generated.h.
function(heddle_flatbuffer target schema)
  find_program(HEDDLE_FLATC flatc REQUIRED)
  heddle_generated_dir(dir)
  get_filename_component(name ${schema} NAME_WE)
  add_custom_command(
    OUTPUT ${dir}/${name}_generated.h
    COMMAND ${HEDDLE_FLATC} --cpp --scoped-enums ${ARGN} -o ${dir}
            ${CMAKE_CURRENT_SOURCE_DIR}/${schema}
    DEPENDS ${schema})
  add_custom_target(${target}_${name}_schema DEPENDS ${dir}/${name}_generated.h)
  add_dependencies(${target} ${target}_${name}_schema)
endfunction()

# heddle_plugin(<target> <source>...): a library to be loaded at run time.
function(heddle_plugin target)
  add_library(${target} MODULE ${ARGN})
  set_target_properties(${target} PROPERTIES C_VISIBILITY_PRESET hidden)
endfunction()

# Sets <out> to the libraries of this project that <target> links, at any depth.
function(heddle_dependencies out target)
  set(found)
  set(pending ${target})
  while(pending)
    list(POP_FRONT pending part)
    get_property(own TARGET ${part} PROPERTY LINK_LIBRARIES)
    get_property(passed_on TARGET ${part} PROPERTY INTERFACE_LINK_LIBRARIES)
    foreach(need IN LISTS own passed_on)
      if(need MATCHES ^heddle_ AND NOT need IN_LIST found)
        list(APPEND found ${need})
        list(APPEND pending ${need})
      endif()
    endforeach()
  endwhile()
  set(${out} ${found} PARENT_SCOPE)
endfunction()

# heddle_check_includes(<layer>...): makes the build fail if a folder of these layers includes a
# header from one whose library it does not link, or if libraries link each other in a circle.
function(heddle_check_includes)
  set(pending ${ARGN})
  list(TRANSFORM pending PREPEND ${PROJECT_SOURCE_DIR}/)
  set(rules "set(layers ${ARGN})\n")
  while(pending)
    list(POP_FRONT pending folder)
    get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
    get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
    list(APPEND pending ${children})
    set(allowed ${folder})
    foreach(target IN LISTS targets)
      heddle_dependencies(needs ${target})
      if(target IN_LIST needs)
        message(FATAL_ERROR "${target} depends on itself, through some of: ${needs}")
      endif()
      foreach(need IN LISTS needs)
        get_target_property(home ${need} SOURCE_DIR)
        list(APPEND allowed ${home})
      endforeach()
    endforeach()
    string(APPEND rules "set(\"allowed:${folder}\" \"${allowed}\")\n")
  endwhile()
  set(file ${PROJECT_BINARY_DIR}/include_rules.cmake)
  file(WRITE ${file} "${rules}")
  add_custom_target(heddle_includes ALL
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DRULES=${file}
            -P ${PROJECT_SOURCE_DIR}/cmake/CheckIncludes.cmake)
endfunction()
