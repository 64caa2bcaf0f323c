# The libraries of ours that are loaded only on need. See runtime/module.h.

set(PIPEFIT_MODULES "")
if(PIPEFIT_HAS_CUDA)
  list(APPEND PIPEFIT_MODULES pipefit_cuda)
endif()
if(PIPEFIT_HAS_MPI)
  list(APPEND PIPEFIT_MODULES pipefit_mpi)
endif()
set(PIPEFIT_MODULE_FOLDER ${PROJECT_BINARY_DIR}/lib/pipefit)

function(pipefit_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  add_library(pipefit_${name} MODULE ${arg_SOURCES})
  target_link_libraries(pipefit_${name} PRIVATE ${arg_USES})
  set_target_properties(pipefit_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PIPEFIT_MODULE_FOLDER})
  # LD_LIBRARY_PATH then comes before the folders in which the build found the vendor's libraries.
  target_link_options(pipefit_${name} PRIVATE LINKER:--enable-new-dtags)
  # Clang leaves a sanitizer's symbols for the program to define.
  if(NOT PIPEFIT_SANITIZE)
    target_link_options(pipefit_${name} PRIVATE LINKER:--no-undefined)
  endif()
endfunction()

function(pipefit_needs_modules target)
  if(PIPEFIT_MODULES)
    add_dependencies(${target} ${PIPEFIT_MODULES})
  endif()
endfunction()

function(pipefit_describe_build output)
  set(digests "")
  foreach(header ir/attributes.h ir/dim.h ir/error.h ir/tensor_type.h kernels/kernel.h
          runtime/device.h runtime/gpu.h runtime/transport/activity.h runtime/transport/mpi_module.h
          runtime/transport/transport.h runtime/transport/world.h)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${header})
    file(SHA256 ${PROJECT_SOURCE_DIR}/${header} digest)
    string(APPEND digests ${digest})
  endforeach()
  string(SHA256 digest ${digests})
  string(SUBSTRING ${digest} 0 8 interface_digest)
  set(architectures "")
  if(PIPEFIT_HAS_CUDA AND CMAKE_CUDA_ARCHITECTURES MATCHES "^(native|all|all-major)$")
    string(TOUPPER ${CMAKE_CUDA_ARCHITECTURES} choice)
    string(REPLACE "-" "_" choice ${choice})
    list(JOIN CMAKE_CUDA_ARCHITECTURES_${choice} " " architectures)
  elseif(PIPEFIT_HAS_CUDA)
    list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
  endif()
  configure_file(${PROJECT_SOURCE_DIR}/runtime/build_facts.cpp.in ${output} @ONLY)
endfunction()

set(PIPEFIT_BUILD_FACTS ${PROJECT_BINARY_DIR}/build_facts.cpp)
pipefit_describe_build(${PIPEFIT_BUILD_FACTS})
list(APPEND PIPEFIT_CUDA_RUNTIME_SOURCES
     ${PIPEFIT_BUILD_FACTS} ${PROJECT_SOURCE_DIR}/runtime/labelled_error.cpp
     ${PROJECT_SOURCE_DIR}/runtime/thread_lanes.cpp)
