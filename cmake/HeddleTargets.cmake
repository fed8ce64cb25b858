# Helpers that turn folders into targets and keep the layers apart.

# Declares heddle_layer_<name>, the only way to reach the headers of the top-level folder <name>.
# The source root is on no include path, so an include that points up the layers fails to compile.
function(heddle_layer name)
  set(root ${PROJECT_BINARY_DIR}/layers/${name})
  set(generated ${PROJECT_BINARY_DIR}/generated/${name})
  file(MAKE_DIRECTORY ${root} ${generated}/${name})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${name} ${root}/${name} SYMBOLIC)
  add_library(heddle_layer_${name} INTERFACE)
  target_include_directories(heddle_layer_${name} INTERFACE ${root})
  target_include_directories(heddle_layer_${name} SYSTEM INTERFACE ${generated})
endfunction()

# Sets <out> to the folder for generated headers that are included as if they lay in this one.
function(heddle_generated_dir out)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  string(REGEX REPLACE "/.*" "" layer ${folder})
  set(dir ${PROJECT_BINARY_DIR}/generated/${layer}/${folder})
  file(MAKE_DIRECTORY ${dir})
  set(${out} ${dir} PARENT_SCOPE)
endfunction()

# heddle_library(<target> [DEPS <target>...]): a static library of every .cc file in this folder.
function(heddle_library target)
  cmake_parse_arguments(ARG "" "" "DEPS" ${ARGN})
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  string(REGEX REPLACE "/.*" "" layer ${folder})
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_library(${target} STATIC ${sources})
  target_link_libraries(${target} PUBLIC heddle_layer_${layer} ${ARG_DEPS})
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

# heddle_plugin(<target> <source>...): a library to be loaded at run time, which sees only the ABI.
function(heddle_plugin target)
  add_library(${target} MODULE ${ARGN})
  set_target_properties(${target} PROPERTIES C_VISIBILITY_PRESET hidden)
  target_link_libraries(${target} PRIVATE heddle_layer_core)
endfunction()
