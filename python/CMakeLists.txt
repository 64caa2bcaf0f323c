# The pipefit package: put together in the build folder's python/, and installed into wheels.

nanobind_add_module(pipefit_python NB_STATIC NB_SUPPRESS_WARNINGS PROTECT_STACK
  bindings/abandon.cpp
  bindings/draft.cpp
  bindings/model.cpp
  bindings/module.cpp
  bindings/session.cpp)
target_link_libraries(pipefit_python PRIVATE pipefit_session pipefit_flags)

set(package ${CMAKE_CURRENT_BINARY_DIR}/pipefit)
set_target_properties(pipefit_python PROPERTIES
                      OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})

# Links rather than copies, so that an edit of a Python file needs no build.
file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/pipefit
     pipefit/[a-z]* pipefit/_[a-z]* pipefit/__init__.py)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/pipefit/${entry} ${package}/${entry} SYMBOLIC)
endforeach()

# The module and the command each look for the CUDA back end in their own folder.
set(binaries pipefit_python pipefit)
if(PIPEFIT_HAS_CUDA)
  add_dependencies(pipefit_python pipefit_cuda)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib/libpipefit_cuda.so ${package}/libpipefit_cuda.so
       SYMBOLIC)
  list(APPEND binaries pipefit_cuda)
endif()
if(SKBUILD)
  set_target_properties(${binaries} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${binaries} DESTINATION pipefit)
endif()
