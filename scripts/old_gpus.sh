#!/usr/bin/env bash
# Checks that the CUDA back end still builds for cards that the current toolkit has dropped. It needs
# no GPU and no installed toolkit. The first use puts about 6 GB into the cache folder of ./run.
set -euo pipefail

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
source "$root/scripts/common.sh"
source "$root/scripts/environment.sh"

work=$root/build/old_gpus

# Conda-forge has CUDA 11's libraries but not its headers, which NVIDIA's wheels have.
header_wheels=(nvidia-cuda-runtime-cu11==11.8.89 nvidia-cuda-nvcc-cu11==11.8.89
  nvidia-cublas-cu11==11.11.3.6)

# Prints the folder with the packages of old_gpus.NAME.yml, and installs them if need be.
packages() {
  local description=$root/scripts/old_gpus.$1.yml folder
  folder=$PIPEFIT_CACHE/$1-$(digest <"$description")
  make_once "$folder" create_environment "$description" "$folder"
  printf '%s\n' "$folder"
}

install_headers() {
  say "installing the headers of CUDA 11 into $1 (once)"
  pip_install python --no-deps --target "$1/wheels" "${header_wheels[@]}" || creation_failed pip
  cp -r "$1"/wheels/nvidia/*/include/. "$1"
  rm -r "$1/wheels"
}

build_with_cuda12() {
  say "building the back end for sm_61 and sm_70 with CUDA 12"
  quietly env -u CXXFLAGS -u LDFLAGS -u CUDAHOSTCXX cmake -S "$root" -B "$work" -G Ninja \
    -DPIPEFIT_CUDA=ON -DPIPEFIT_WERROR=ON -DPIPEFIT_TESTS=OFF -DPIPEFIT_MPI=OFF -DPIPEFIT_ONEDNN=OFF \
    -DCUDAToolkit_ROOT="$cuda12" -DCUDNN_ROOT="$cuda12" -DNCCL_ROOT="$cuda12" \
    -DCMAKE_CUDA_ARCHITECTURES='61-real;70-real' || die "CMake failed, as shown above."
  cmake --build "$work" --target pipefit_cuda -- -j "$(job_count)" --quiet
  local binaries architecture
  binaries=$("$cuda12/bin/cuobjdump" --list-elf "$work/lib/pipefit/libpipefit_cuda.so")
  for architecture in sm_61 sm_70; do
    [[ $binaries == *$architecture* ]] || die "the module has no code for $architecture."
  done
}

compile_for_kepler() {
  say "compiling every kernel for sm_37 with NVRTC 11.8"
  LD_LIBRARY_PATH=$cuda11/lib python "$root/scripts/old_gpus.py" "$cuda11/lib/libnvrtc.so" "$root"
}

# Without nvcc 11 there are no host stubs for the kernels, so each gets a name and no more. Any other
# undefined symbol fails the link.
link_with_cuda11() {
  say "compiling and linking the host code against CUDA 11.8, cuDNN 8.4 and NCCL 2.14"
  local objects=$work/cuda11 kernels
  rm -rf "$objects"
  mkdir "$objects"
  (
    cd "$objects"
    printf '%s\0' "$root"/{kernels,runtime}/cuda/*.cpp "$root/runtime/labelled_error.cpp" \
      "$root/runtime/thread_lanes.cpp" "$work/build_facts.cpp" |
      grep -zv '/cudnn_[a-z]*\.cpp$' | # These need cuDNN 9.
      xargs -0 -P "$(job_count)" -n 1 ccache "$CXX" -std=c++20 -fPIC -Wall -Werror -I "$root" \
        -isystem "$headers11" -isystem "$cuda11/include" -c
  )
  mapfile -t kernels < <(find "$work/kernels/cuda" -name '*.cu.o' -exec nm -gP --defined-only {} + |
    awk '$2 == "T" { print "-Wl,--defsym=" $1 "=pipefit_module_version" }')
  "$CXX" -shared -pthread -Wl,--no-undefined -o "$objects/module.so" "$objects"/*.o "${kernels[@]}" \
    "$work/ir/libpipefit_ir.a" "$cuda11"/lib/lib{cudart,cublas,cudnn,nccl}.so -lfmt -ldl
}

(($# == 0)) || die "scripts/old_gpus.sh takes no arguments." 2
use_environment
cuda12=$(packages cuda12)
cuda11=$(packages cuda11)
headers11=$PIPEFIT_CACHE/cuda11-headers-$(digest <<<"${header_wheels[*]}")
make_once "$headers11" install_headers "$headers11"

build_with_cuda12
compile_for_kepler
link_with_cuda11
say "all three checks passed. Nothing was run on a GPU."
