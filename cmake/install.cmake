# cmake --install and CPack: the command, the C++ library, its CMake package and the manual.

include(CMakePackageConfigHelpers)
include(${CMAKE_CURRENT_LIST_DIR}/binaries.cmake)

pipefit_install_binary(pipefit bin $ORIGIN/../lib/pipefit)
pipefit_install_binary(pipefit_api lib $ORIGIN/pipefit)
pipefit_install_modules(lib/pipefit)
pipefit_install_bundle(lib/pipefit bin/pipefit lib/$<TARGET_FILE_NAME:pipefit_api>)
install(DIRECTORY api/include/pipefit DESTINATION include)
install(DIRECTORY docs examples DESTINATION share/pipefit PATTERN __pycache__ EXCLUDE)
install(FILES README.md DESTINATION share/pipefit)

# Each release keeps the interface of those before it.
write_basic_package_version_file(pipefitConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT pipefit_api_targets NAMESPACE pipefit:: FILE pipefitConfig.cmake
        DESTINATION lib/cmake/pipefit)
install(FILES ${PROJECT_BINARY_DIR}/pipefitConfigVersion.cmake DESTINATION lib/cmake/pipefit)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME pipefit-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()
