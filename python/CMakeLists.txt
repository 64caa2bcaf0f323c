# The pipefit package: put together in the build folder's python/. cmake/wheel.cmake installs it.

nanobind_add_module(pipefit_python NB_STATIC NB_SUPPRESS_WARNINGS PROTECT_STACK
  bindings/abandon.cpp
  bindings/draft.cpp
  bindings/model.cpp
  bindings/module.cpp
  bindings/session.cpp)
target_link_libraries(pipefit_python PRIVATE pipefit_session pipefit_flags)
# Debian keeps a part of Python's headers there, where conda's compiler does not look.
if(Python_INCLUDE_DIRS MATCHES "^/usr/include")
  get_property(libraries TARGET pipefit_python PROPERTY LINK_LIBRARIES)
  list(FILTER libraries INCLUDE REGEX "^nanobind")
  foreach(target pipefit_python ${libraries})
    target_compile_options(${target} PRIVATE -idirafter/usr/include)
  endforeach()
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/pipefit)
set_target_properties(pipefit_python PROPERTIES
                      OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})

# Links rather than copies, so that an edit of a Python file needs no build.
file(MAKE_DIRECTORY ${package})
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pipefit)
file(GLOB entries RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/pipefit
     pipefit/[a-z]* pipefit/_[a-z]* pipefit/__*.py)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/pipefit/${entry} ${package}/${entry} SYMBOLIC)
endforeach()

pipefit_needs_modules(pipefit_python)
file(CREATE_LINK ${PIPEFIT_MODULE_FOLDER} ${package}/_lib SYMBOLIC)
# For the command of an installed wheel, which under ./run imports this package.
file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin/pipefit ${package}/pipefit SYMBOLIC)
