# The library and its headers, for find_package(rotaq) and for pkg-config.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/rotaq)
install(TARGETS rotaq EXPORT rotaq-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(ROTAQ_CUDA)
  install(TARGETS rotaq_cuda EXPORT rotaq-targets)
endif()
install(DIRECTORY include/rotaq TYPE INCLUDE)
install(EXPORT rotaq-targets NAMESPACE rotaq:: DESTINATION ${config_dir})

get_target_property(library_type rotaq TYPE)
configure_file(cmake/rotaq-config.cmake.in rotaq-config.cmake @ONLY)
write_basic_package_version_file(rotaq-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/rotaq-config.cmake
              ${PROJECT_BINARY_DIR}/rotaq-config-version.cmake DESTINATION ${config_dir})

# Relative to the file itself, so that it holds under any prefix that the install is given.
file(RELATIVE_PATH libdir_to_includedir
     ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/rotaq.pc.in rotaq.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/rotaq.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
