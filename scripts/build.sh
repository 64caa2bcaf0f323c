# The release build. With strict=ON, or in CI, warnings are errors.

build_folder=$root/build/release
build_lock=$root/build/run.lock

configure() { locked "$build_lock" configure_if_stale; }

# build TARGET...
build() { locked "$build_lock" build_if_stale "$@"; }

# Puts the built programs, the Python package and the stand-ins of scripts/bin first. CMake must not
# find those stand-ins, so this comes after the build.
use_build() {
  export PATH=$build_folder/bin:$root/scripts/bin:$PATH
  export PYTHONPATH=$build_folder/python${PYTHONPATH:+:$PYTHONPATH}
}

cmake_cache_has() { grep -qsxF "$1" "$build_folder/CMakeCache.txt"; }

configure_if_stale() {
  local key options=()
  # CMake keeps the paths that it found, so it starts afresh when the checkout has moved, or the
  # installed packages or the choices for CUDA have changed.
  key=$(printf '%s\n' "$root" "$PIPEFIT_PREFIX"/conda-meta/*.json "$(<"$root/CMakePresets.json")" \
    "${CUDAToolkit_ROOT:-}" "${CUDNN_ROOT:-}" "${NCCL_ROOT:-}" "${CUDAARCHS:-}" "${CUDAHOSTCXX:-}" |
    digest)
  if [[ ! -f $build_folder/build.ninja ]] || ! cmake_cache_has "PIPEFIT_RUN_KEY:STRING=$key"; then
    options+=(--fresh "-DPIPEFIT_RUN_KEY:STRING=$key")
  fi
  # Never turned off again, since each change of a flag compiles everything.
  if [[ -n ${CI:-}${strict:-} ]]; then
    if ((${#options[@]})) || ! cmake_cache_has PIPEFIT_WERROR:BOOL=ON; then
      options+=(-DPIPEFIT_WERROR=ON)
    fi
  fi
  if ((${#options[@]})); then
    say "configuring $build_folder"
    rm -f "$build_folder/build.ninja"
    # The flags of another activated environment would mix its libraries with ours.
    quietly env -u CXXFLAGS -u LDFLAGS cmake -S "$root" --preset release "${options[@]}"
  else
    quietly ninja -C "$build_folder" build.ninja
  fi || die "CMake failed, as shown above."
  if ((${#options[@]})) && [[ -e /dev/nvidiactl || -e /dev/dxg ]]; then
    report_missing_cuda "this build cannot use the GPUs of this machine"
  fi
}

# report_missing_cuda CONSEQUENCE
# Says nothing if the CUDA back end is built.
report_missing_cuda() {
  local missing rule
  missing=$(sed -n 's/^PIPEFIT_CUDA_MISSING:INTERNAL=//p' "$build_folder/CMakeCache.txt")
  [[ -n $missing ]] || return 0
  rule=$(printf '=%.0s' {1..80})
  printf '%s\n' "$rule" "NO CUDA BACK END: $1." "Missing: $missing." \
    "See docs/gpus.md, and delete $build_folder once that is installed." "$rule" >&2
}

build_if_stale() {
  configure_if_stale
  [[ $(ninja -C "$build_folder" -n "$@" 2>&1) == *"no work to do"* ]] && return
  say "building $*"
  # A terminal gets one line of progress, and a log only what the compiler says.
  local options=(-j "$(job_count)")
  [[ -t 2 ]] || options+=(--quiet)
  cmake --build "$build_folder" --target "$@" -- "${options[@]}" ||
    die "the build failed, as shown above."
}
