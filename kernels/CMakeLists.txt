pipefit_library(kernels
  SOURCES
    host_tensor.cpp
    interpreter.cpp
    reference/attention.cpp
    reference/batch_norm.cpp
    reference/convolution.cpp
    reference/creation.cpp
    reference/cross_entropy.cpp
    reference/dropout.cpp
    reference/elementwise.cpp
    reference/embedding.cpp
    reference/fused.cpp
    reference/grid_sample.cpp
    reference/indexing.cpp
    reference/kernels.cpp
    reference/layer_norm.cpp
    reference/matmul.cpp
    reference/pooling.cpp
    reference/reduction.cpp
    reference/resize.cpp
    reference/rms_norm.cpp
    reference/softmax.cpp
    reference/update.cpp
  USES pipefit_ir)

add_subdirectory(cpu)

pipefit_library(cases
  SOURCES
    cases/attention_cases.cpp
    cases/case_builder.cpp
    cases/cases.cpp
    cases/checker.cpp
    cases/expectation.cpp
    cases/fused_cases.cpp
    cases/half_cases.cpp
    cases/image_cases.cpp
    cases/math_cases.cpp
    cases/recipes.cpp
    cases/sampling_cases.cpp
  USES pipefit_kernels)
if(PIPEFIT_HAS_CUDA)
  add_subdirectory(cuda)
endif()
