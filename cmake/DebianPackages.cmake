# `cpack` in the build folder writes a Debian package for each component of Install.cmake.
set(GRADC_PACKAGE_MAINTAINER "The gradc project" CACHE STRING "The Maintainer of Debian packages")

set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_CONTACT ${GRADC_PACKAGE_MAINTAINER})
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_LIST_DIR}/CPackEnvironment.cmake)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
if(CMAKE_CROSSCOMPILING)
  string(REGEX REPLACE "^aarch64$" arm64 architecture ${CMAKE_SYSTEM_PROCESSOR})
  string(REGEX REPLACE "^x86_64$" amd64 CPACK_DEBIAN_PACKAGE_ARCHITECTURE ${architecture})
  # dpkg-shlibdeps knows only the libraries that are installed on this machine.
  set(runtime_needs libc6 libgomp1 libstdc++6)
  set(tools_need ${runtime_needs} libcsv3 libexif12 libjpeg62-turbo libpng16-16 libutf8proc2 zlib1g)
else()
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
endif()

# The rest of the arguments are what it depends on, beyond the libraries that it links.
function(gradc_debian_package component name section description)
  install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/${name} RENAME copyright
          COMPONENT ${component} EXCLUDE_FROM_ALL)
  string(TOUPPER CPACK_DEBIAN_${component} prefix)
  list(JOIN ARGN ", " depends)
  set(${prefix}_PACKAGE_NAME ${name} PARENT_SCOPE)
  set(${prefix}_PACKAGE_SECTION ${section} PARENT_SCOPE)
  set(${prefix}_DESCRIPTION ${description} PARENT_SCOPE)
  set(${prefix}_PACKAGE_DEPENDS "${depends}" PARENT_SCOPE)
endfunction()

set(same "(= ${PROJECT_VERSION})")
gradc_debian_package(runtime libgradc${GRADC_SOVERSION} libs
  "The shared runtime, for programs that link a compiled model." ${runtime_needs})
gradc_debian_package(dev libgradc-dev libdevel
  "The runtime's headers and static library, and its files for CMake and pkg-config."
  "libgradc${GRADC_SOVERSION} ${same}" libdlpack-dev g++)
if(TARGET gradc_train)
  gradc_debian_package(train libgradc-train-dev libdevel
    "The training library: datasets, epochs, evaluation and resuming."
    "libgradc-dev ${same}" libcsv-dev libexif-dev libjpeg-dev libpng-dev libutf8proc-dev zlib1g-dev)
endif()
if(TARGET gradc)
  gradc_debian_package(tools gradc science
    "The program that trains, runs and exports compiled models. It needs no LLVM." ${tools_need})
  set(CPACK_DEBIAN_TOOLS_PACKAGE_SUGGESTS "gradc-compiler, gradc-mpi")
endif()
if(TARGET gradc-compiler)
  gradc_debian_package(compiler gradc-compiler devel
    "The compiler." "gradc ${same}" lld-${LLVM_VERSION_MAJOR})
endif()
if(TARGET gradc_mpi)
  gradc_debian_package(mpi gradc-mpi science "Data-parallel training under mpirun.")
  set(CPACK_DEBIAN_MPI_PACKAGE_RECOMMENDS openmpi-bin)
endif()

include(CPack)
