# Finds the CUDA toolkit, cuDNN and NCCL, and lists the back end's sources.

set(PIPEFIT_CUDA AUTO CACHE STRING "The CUDA back end (nvcc, cuBLAS, cuDNN, NCCL): AUTO, ON or OFF")

set(missing "")
if(PIPEFIT_CUDA)
  include(${CMAKE_CURRENT_LIST_DIR}/cuda_search.cmake)
endif()
include(${CMAKE_CURRENT_LIST_DIR}/cuda_sources.cmake)
list(JOIN missing ", and " missing)
set(PIPEFIT_CUDA_MISSING "${missing}" CACHE INTERNAL "What ./run reports")

set(PIPEFIT_HAS_CUDA OFF)
if(PIPEFIT_CUDA AND NOT missing)
  set(PIPEFIT_HAS_CUDA ON)
elseif(PIPEFIT_CUDA STREQUAL "AUTO")
  message(WARNING "NO CUDA BACK END: this build can plan for GPUs, but train only on CPUs.\n"
                  "Missing: ${missing}. See docs/gpus.md, or set -DPIPEFIT_CUDA=OFF.")
elseif(PIPEFIT_CUDA)
  message(FATAL_ERROR "The CUDA back end needs ${missing}. See docs/gpus.md.")
endif()

if(PIPEFIT_HAS_CUDA)
  # A binary serves its own generation, and the driver compiles PTX for any card from there on.
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND "$ENV{CUDAARCHS}" STREQUAL "")
    if(CUDAToolkit_VERSION VERSION_LESS 12)
      set(CMAKE_CUDA_ARCHITECTURES 35 60-real 70-real 80)
    elseif(CUDAToolkit_VERSION VERSION_LESS 13)
      set(CMAKE_CUDA_ARCHITECTURES 50-real 60-real 70-real 80-real 90)
    else()
      set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
    endif()
  endif()
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  set(CMAKE_CUDA_STANDARD 17)
  set(CMAKE_CUDA_RUNTIME_LIBRARY None)
  enable_language(CUDA)
  if(NOT CMAKE_CUDA_ARCHITECTURES)
    message(FATAL_ERROR "CMAKE_CUDA_ARCHITECTURES must name at least one, such as 75.")
  endif()
  # They would put the C++ library of nvcc's host compiler before that of the newer one.
  set(CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES "")
  set(CMAKE_CUDA_IMPLICIT_LINK_LIBRARIES "")

  add_library(pipefit_cuda_headers INTERFACE)
  foreach(folder IN LISTS CUDNN_INCLUDE_DIR NCCL_INCLUDE_DIR CUDAToolkit_INCLUDE_DIRS)
    if(folder MATCHES "^/usr/include")
      # Last, so that a compiler with a C library of its own keeps that one's headers.
      target_compile_options(pipefit_cuda_headers INTERFACE
                             $<$<COMPILE_LANGUAGE:CXX>:-idirafter${folder}>)
    else()
      target_include_directories(pipefit_cuda_headers SYSTEM INTERFACE ${folder})
    endif()
  endforeach()
  message(STATUS "pipefit: CUDA ${CUDAToolkit_VERSION} for ${CMAKE_CUDA_ARCHITECTURES}")
endif()
