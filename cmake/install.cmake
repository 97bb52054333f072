# Installation: into a wheel under scikit-build-core, else into a prefix.

if(SKBUILD)
  # Destinations are relative to site-packages. The package's .py files come through pyproject.toml.
  install(TARGETS tilewright_python LIBRARY DESTINATION tilewright)
  install(TARGETS tilewright_command RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
  # A wheel holds no links, so the library goes in once, under its SONAME.
  install(FILES $<TARGET_FILE:tilewright> DESTINATION tilewright/lib
          RENAME libtilewright.so.${PROJECT_VERSION_MAJOR})
  install(FILES include/tilewright.h DESTINATION tilewright/include)
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tilewright)

install(TARGETS tilewright_command)
install(TARGETS tilewright tilewright_static EXPORT tilewright
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/tilewright.h TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

install(EXPORT tilewright NAMESPACE tilewright:: FILE tilewright-config.cmake
        DESTINATION ${config_folder})
write_basic_package_version_file(tilewright-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tilewright-config-version.cmake DESTINATION ${config_folder})

# Relative to the .pc file, so that `cmake --install --prefix` and a later move both work.
file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/tilewright.pc.in tilewright.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tilewright.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
