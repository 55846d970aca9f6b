# What `cmake --install` puts where. Each component becomes one Debian package. No installed file
# holds the prefix, so the tree can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/gradc)

foreach(library gradc_runtime gradc_cuda gradc_runtime_shared)
  if(TARGET ${library})
    install(TARGETS ${library} EXPORT gradcTargets
            ARCHIVE COMPONENT dev
            RUNTIME COMPONENT runtime
            LIBRARY COMPONENT runtime NAMELINK_COMPONENT dev
            INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  endif()
endforeach()
install(DIRECTORY ${PROJECT_SOURCE_DIR}/runtime/include/gradc TYPE INCLUDE COMPONENT dev)
install(EXPORT gradcTargets NAMESPACE gradc:: DESTINATION ${package_folder} COMPONENT dev)
write_basic_package_version_file(gradcConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/gradcConfig.cmake cmake/GradcAddModel.cmake cmake/GradcAddWebModule.cmake
              cmake/GradcFindHeaders.cmake ${PROJECT_BINARY_DIR}/gradcConfigVersion.cmake
        DESTINATION ${package_folder} COMPONENT dev)
if(EMSCRIPTEN)
  install(FILES web/gradc.js web/gradc-heap.js web/gradc.d.ts DESTINATION ${package_folder}/web
          COMPONENT dev)
endif()
install(FILES cmake/aarch64-linux-gnu.cmake cmake/x86_64-w64-windows-gnu.cmake
        DESTINATION ${CMAKE_INSTALL_DATADIR}/gradc COMPONENT dev)

function(gradc_install_pkgconfig module component description)
  list(TRANSFORM ARGN PREPEND -l REGEX ^[^-] OUTPUT_VARIABLE libs)
  list(JOIN libs " " libs)
  file(RELATIVE_PATH libraries ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
  file(RELATIVE_PATH headers ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
             OUTPUT_VARIABLE prefix_from_pkgconfig)
  configure_file(cmake/gradc.pc.in ${module}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${module}.pc
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT ${component})
endfunction()
gradc_install_pkgconfig(gradc dev "The static runtime of gradc"
                        gradc_rt ${GRADC_SYSTEM_LIBRARIES} ${GRADC_LINK_OPTIONS})
if(TARGET gradc_runtime_shared)
  gradc_install_pkgconfig(gradc-shared dev "The shared runtime of gradc" gradc m)
endif()

if(TARGET gradc_train)
  install(TARGETS gradc_train EXPORT gradcTrainTargets COMPONENT train
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/train/include/gradc TYPE INCLUDE COMPONENT train)
  install(EXPORT gradcTrainTargets NAMESPACE gradc:: DESTINATION ${package_folder} COMPONENT train)
  gradc_install_pkgconfig(gradc-train train "The training library of gradc, for either runtime"
                          gradc_train ${GRADC_DATA_LIBRARIES} stdc++)
endif()

# The programs load the library for MPI from there.
file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
if(TARGET gradc)
  set_target_properties(gradc PROPERTIES INSTALL_RPATH $ORIGIN/${libraries})
  install(TARGETS gradc COMPONENT tools)
endif()
if(TARGET gradc-compiler)
  set_target_properties(gradc-compiler PROPERTIES
    INSTALL_RPATH $ORIGIN/${libraries} INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS gradc-compiler EXPORT gradcCompilerTargets COMPONENT compiler)
  install(EXPORT gradcCompilerTargets NAMESPACE gradc:: DESTINATION ${package_folder}
          COMPONENT compiler)
endif()
if(TARGET gradc_mpi)
  set_target_properties(gradc_mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS gradc_mpi EXPORT gradcMpiTargets COMPONENT mpi
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/runtime/mpi/include/gradc TYPE INCLUDE COMPONENT mpi)
  install(EXPORT gradcMpiTargets NAMESPACE gradc:: DESTINATION ${package_folder} COMPONENT mpi)
endif()
