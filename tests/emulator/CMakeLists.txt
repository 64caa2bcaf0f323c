# The emulated GPU, which is linked in place of the vendor's libraries. See README.md.

# The real cuDNN comes last, for the descriptor calls that the emulator does not define. It must not
# see the calls that the emulator does define.
set(emulator_sources
    communicator.cpp cublas.cpp cudart_devices.cpp cudart_graphs.cpp cudart_memory.cpp
    cudart_streams.cpp cudnn.cpp cudnn_algorithms.cpp cudnn_problem.cpp fabric.cpp fiber.cpp
    grid.cpp machine.cpp memory.cpp nccl.cpp product.cpp scheduler.cpp settings.cpp transfer.cpp)
if(PIPEFIT_HAS_CUDNN_9)
  list(APPEND emulator_sources cudnn_backend.cpp cudnn_operations.cpp)
endif()
pipefit_library(emulator SOURCES ${emulator_sources}
                USES pipefit_cuda_headers Threads::Threads ${CUDNN_LIBRARY})
target_link_options(pipefit_emulator INTERFACE LINKER:--exclude-libs,ALL)

# Sanitizers cannot follow a switch of stacks.
set_source_files_properties(fiber.cpp grid.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)

# Has the host's compiler build these .cu files for the targets of this folder. A misaligned access
# traps, as it does on a GPU.
function(pipefit_emulate_device_code)
  set(options -O2 -include ${CMAKE_CURRENT_SOURCE_DIR}/device_shim.h -fno-strict-aliasing
              -fno-math-errno -Wno-unknown-pragmas -Wno-psabi -fno-sanitize=all -fsanitize=alignment
              -fsanitize-undefined-trap-on-error)
    # nvcc fuses multiplies and adds, which can undo a cancellation.
  file(STRINGS /proc/cpuinfo has_fma REGEX "^flags.* fma " LIMIT_COUNT 1)
  if(has_fma)
    list(APPEND options -mfma -ffp-contract=fast)
  endif()
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${options}")
endfunction()

pipefit_emulate_device_code(${PIPEFIT_CUDA_DEVICE_SOURCES})
set_source_files_properties(${PIPEFIT_CUDA_KERNEL_SOURCES} PROPERTIES
                            COMPILE_OPTIONS "-O0;-include;${CMAKE_CURRENT_SOURCE_DIR}/launch_shim.h")
pipefit_library(cuda_emulated_kernels
  SOURCES ${PIPEFIT_CUDA_KERNEL_SOURCES} ${PIPEFIT_CUDA_DEVICE_SOURCES}
  USES pipefit_ir pipefit_emulator)

# The CUDA module, for PIPEFIT_CUDA_MODULE.
add_library(pipefit_cuda_emulated MODULE ${PIPEFIT_CUDA_RUNTIME_SOURCES})
target_link_libraries(pipefit_cuda_emulated PRIVATE pipefit_cuda_emulated_kernels ${CMAKE_DL_LIBS})
target_compile_options(pipefit_cuda_emulated PRIVATE -O0)
set_target_properties(pipefit_cuda_emulated PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
if(NOT PIPEFIT_SANITIZE)
  target_link_options(pipefit_cuda_emulated PRIVATE LINKER:--no-undefined)
endif()

pipefit_emulate_device_code(../kernels/cuda_grid_test.cpp)
pipefit_test(cuda_cases SOURCES ../kernels/cuda_cases_test.cpp ../kernels/cuda_grid_test.cpp
             USES pipefit_cuda_emulated_kernels pipefit_cases)

pipefit_emulate_device_code(specimens.cu)
pipefit_test(emulator SOURCES emulator_test.cpp specimens.cu USES pipefit_emulator)
