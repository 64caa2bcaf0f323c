# The sources of the CUDA back end. The emulated device of the tests compiles the very same files.

set(PIPEFIT_CUDA_DEVICE_SOURCES
    adafactor.cu attention.cu attention_backward.cu batch_norm.cu convolution.cu cross_entropy.cu
    dropout.cu embedding.cu grid_sample.cu indexing.cu layer_norm.cu map.cu matmul.cu pooling.cu
    reduction.cu resize.cu softmax.cu update.cu)
list(TRANSFORM PIPEFIT_CUDA_DEVICE_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/kernels/cuda/device/)

set(PIPEFIT_CUDA_KERNEL_SOURCES
    attention.cpp batch_norm.cpp convolution.cpp cross_entropy.cpp descriptors.cpp dropout.cpp
    embedding.cpp grid.cpp grid_sample.cpp indexing.cpp kernels.cpp layer_norm.cpp layout.cpp
    map.cpp matmul.cpp pooling.cpp reduction.cpp resize.cpp softmax.cpp status.cpp update.cpp)
if(EXISTS ${CUDNN_INCLUDE_DIR}/cudnn_graph.h)
  set(PIPEFIT_HAS_CUDNN_9 ON)
  list(APPEND PIPEFIT_CUDA_KERNEL_SOURCES cudnn_attention.cpp cudnn_graph.cpp)
else()
  list(APPEND PIPEFIT_CUDA_KERNEL_SOURCES no_cudnn_attention.cpp)
endif()
list(TRANSFORM PIPEFIT_CUDA_KERNEL_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/kernels/cuda/)

set(PIPEFIT_CUDA_RUNTIME_SOURCES
    architectures.cpp backend.cpp communicators.cpp connect.cpp cuda_gpu.cpp graphs.cpp
    handles.cpp host_lane.cpp kernel_clock.cpp lanes.cpp milestones.cpp nccl_transport.cpp work_timer.cpp)
list(TRANSFORM PIPEFIT_CUDA_RUNTIME_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/runtime/cuda/)
