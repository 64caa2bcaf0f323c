# A compiler with libFuzzer. The libraries are those of environment.yml.
channels: [conda-forge, nodefaults]
dependencies:
  - clang-22=22.1.0
  - compiler-rt22=22.1.0
  - llvm-tools=22.1.0
