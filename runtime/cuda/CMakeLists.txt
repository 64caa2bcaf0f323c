pipefit_module(cuda SOURCES ${PIPEFIT_CUDA_RUNTIME_SOURCES}
               USES pipefit_cuda_kernels ${NCCL_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})
