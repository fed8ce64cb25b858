# The script behind heddle_check_includes. RULES lists the folders that each folder may include.
cmake_minimum_required(VERSION 3.25)
include(${RULES})

# A file belongs to the nearest folder above it that has a CMakeLists.txt.
function(owner_of out path)
  while(NOT EXISTS ${path}/CMakeLists.txt)
    cmake_path(GET path PARENT_PATH path)
  endwhile()
  set(${out} ${path} PARENT_SCOPE)
endfunction()

foreach(layer IN LISTS layers)
  file(GLOB_RECURSE sources ${ROOT}/${layer}/*.cc ${ROOT}/${layer}/*.h)
  foreach(source IN LISTS sources)
    owner_of(folder ${source})
    if(NOT DEFINED "allowed:${folder}")
      continue()  # This build leaves the folder out.
    endif()
    file(STRINGS ${source} headers REGEX "^#include \"(api|compiler|core|python|runtime|tests|tools)/")
    list(TRANSFORM headers REPLACE "^#include \"([^\"]*).*" "\\1")
    foreach(header IN LISTS headers)
      owner_of(home ${ROOT}/${header})
      if(NOT home IN_LIST "allowed:${folder}")
        message(SEND_ERROR "${source} includes ${header}, but its folder does not link that library")
      endif()
    endforeach()
  endforeach()
endforeach()
