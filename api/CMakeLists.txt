# libpipefit.so, which exports only what include/ declares.

add_library(pipefit_api SHARED graph.cpp layers.cpp trainer.cpp)
add_library(pipefit::pipefit ALIAS pipefit_api)
target_link_libraries(pipefit_api PRIVATE pipefit_session pipefit_flags)
target_include_directories(pipefit_api PUBLIC
                           $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                           $<INSTALL_INTERFACE:include>)
target_compile_features(pipefit_api PUBLIC cxx_std_20)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# It is never unloaded, since it may have left a hook for the end of the process.
target_link_options(pipefit_api PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
set_target_properties(pipefit_api PROPERTIES
                      OUTPUT_NAME pipefit EXPORT_NAME pipefit SOVERSION 1 LINK_DEPENDS ${exports}
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
pipefit_needs_modules(pipefit_api)
