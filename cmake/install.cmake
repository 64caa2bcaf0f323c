# cmake --install and CPack: the command, the C++ library, its CMake package and its example.

include(CMakePackageConfigHelpers)
include(${CMAKE_CURRENT_LIST_DIR}/binaries.cmake)

pipefit_install_binary(pipefit bin $ORIGIN/../lib/pipefit)
pipefit_install_binary(pipefit_api lib $ORIGIN/pipefit)
pipefit_install_modules(lib/pipefit)
pipefit_install_bundle(lib/pipefit)
install(DIRECTORY api/include/pipefit DESTINATION include)
install(DIRECTORY examples/cpp DESTINATION share/pipefit/examples)
install(FILES README.md DESTINATION share/doc/pipefit)
install(DIRECTORY docs DESTINATION share/doc/pipefit)

configure_package_config_file(cmake/pipefitConfig.cmake.in pipefitConfig.cmake
                              INSTALL_DESTINATION lib/cmake/pipefit)
# Each release keeps the interface of those before it.
write_basic_package_version_file(pipefitConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT pipefit_api_targets NAMESPACE pipefit:: FILE pipefitTargets.cmake
        DESTINATION lib/cmake/pipefit)
install(FILES ${PROJECT_BINARY_DIR}/pipefitConfig.cmake
              ${PROJECT_BINARY_DIR}/pipefitConfigVersion.cmake DESTINATION lib/cmake/pipefit)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME pipefit-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()
