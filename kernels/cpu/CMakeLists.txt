if(NOT PIPEFIT_HAS_ONEDNN)
  target_sources(pipefit_kernels PRIVATE untuned.cpp)
  return()
endif()

target_sources(pipefit_kernels PRIVATE
  simd/gemm.cpp
  simd/routines.cpp
  simd/winograd.cpp
  adafactor.cpp
  attention.cpp
  batch_norm.cpp
  convolution.cpp
  cross_entropy.cpp
  depthwise.cpp
  dropout.cpp
  elementwise.cpp
  embedding.cpp
  fused.cpp
  gemm.cpp
  grid_sample.cpp
  indexing.cpp
  integers.cpp
  kernels.cpp
  layer_norm.cpp
  matmul.cpp
  movement.cpp
  patches.cpp
  pooling.cpp
  reducer.cpp
  reduction.cpp
  resize.cpp
  softmax.cpp
  team.cpp
  update.cpp
  walk.cpp
  winograd.cpp)
target_link_libraries(pipefit_kernels PRIVATE DNNL::dnnl hwy::hwy OpenMP::OpenMP_CXX)

# The routines say where they fuse a multiply and an add. Elsewhere, equal terms must cancel exactly.
set_source_files_properties(simd/routines.cpp TARGET_DIRECTORY pipefit_kernels
                            PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

# Inlining depends on the size of a file, so each is compiled as it was tuned: alone.
file(GLOB tuned *.cpp)
set_source_files_properties(${tuned} TARGET_DIRECTORY pipefit_kernels
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
