name: pipefit
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Compiler and build
  - gxx_linux-64=14
  - gxx=14
  - sysroot_linux-64=2.28
  - cmake>=3.25
  - ninja
  - ccache
  - patchelf
  # Libraries
  - openmpi=5
  - onednn=3.13.*=omp_*
  - libhwy
  - nlohmann_json
  - cli11
  - fmt
  - zlib
  - libjpeg-turbo
  - libpng
  - libexif
  # The Python package
  - python=3.13
  - pip
  - nanobind
  - scikit-build-core
  # Tests and benchmarks
  - gtest
  - gmock
  - benchmark
  - pytest
  - numpy
  - safetensors
  # Lint. The three clang pins move together. From 22, clang-tidy skips system headers: 3x as fast.
  - clang-format=22.1.0
  - clang-tools=22.1.0
  - clang-22=22.1.0
  - ruff
  - mypy
  - shellcheck
