# What a wheel holds beside the Python sources.

include(${CMAKE_CURRENT_LIST_DIR}/binaries.cmake)

# NVIDIA's own wheels, which PyTorch installs.
set(nvidia cu13 cuda_runtime cublas cudnn nccl)
list(TRANSFORM nvidia REPLACE ".+" "$ORIGIN/../../nvidia/\\0/lib")

pipefit_install_binary(pipefit pipefit $ORIGIN/_lib)
pipefit_install_binary(pipefit_python pipefit $ORIGIN/_lib)
pipefit_install_modules(pipefit/_lib ${nvidia})
pipefit_install_bundle(pipefit/_lib pipefit/pipefit pipefit/$<TARGET_FILE_NAME:pipefit_python>)
