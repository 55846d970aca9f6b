# gradc_find_headers(PACKAGE HEADER DEBIAN_PACKAGE [VERSION]) defines PACKAGE::PACKAGE for a library
# that is only headers. Those serve every target, so a cross build may take this machine's.
function(gradc_find_headers package header debian_package)
  if(NOT TARGET ${package}::${package} AND NOT CMAKE_CROSSCOMPILING)
    find_package(${package} ${ARGN} QUIET CONFIG)
  endif()
  if(TARGET ${package}::${package})
    return()
  endif()

  string(TOUPPER GRADC_${package}_INCLUDE found)
  find_path(${found} ${header} PATHS /usr/local/include /usr/include CMAKE_FIND_ROOT_PATH_BOTH)
  if(NOT ${found})
    message(FATAL_ERROR "gradc needs <${header}>. Install it (Debian's ${debian_package}), "
                        "or set ${found} to the folder that it is in.")
  endif()
  # Only its own folder may be on the path: this machine's C library can lie beside it.
  cmake_path(GET header PARENT_PATH folder)
  set(isolated ${CMAKE_CURRENT_BINARY_DIR}/gradc-headers/${package})
  if(CMAKE_HOST_WIN32) # There a link needs a privilege.
    file(COPY ${${found}}/${folder} DESTINATION ${isolated})
  else()
    file(MAKE_DIRECTORY ${isolated})
    file(CREATE_LINK ${${found}}/${folder} ${isolated}/${folder} SYMBOLIC)
  endif()
  add_library(${package}::${package} INTERFACE IMPORTED)
  target_include_directories(${package}::${package} INTERFACE ${isolated})
endfunction()
