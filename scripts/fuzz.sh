#!/usr/bin/env bash
# scripts/fuzz.sh [SECONDS [TARGET...]]
# Runs the targets of tests/fuzz with libFuzzer, ASan and UBSan: by default all, for 300 s each.
set -euo pipefail

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
source "$root/scripts/common.sh"
source "$root/scripts/environment.sh"

work=$root/build/fuzz
seeds=$root/tests/fuzz/seeds

build_fuzzer() {
  local toolchain="--gcc-toolchain=$PIPEFIT_PREFIX --target=x86_64-conda-linux-gnu"
  toolchain+=" --sysroot=$(g++ -print-sysroot)"
  quietly env -u LDFLAGS CXX="$clang/bin/clang++-22" CXXFLAGS="$toolchain" \
    cmake -S "$root" -B "$work" -G Ninja -DCMAKE_BUILD_TYPE=Debug \
    -DCMAKE_CXX_FLAGS_DEBUG='-gline-tables-only -O1' \
    -DPIPEFIT_SANITIZE=address,undefined,fuzzer-no-link \
    -DPIPEFIT_MPI=OFF -DPIPEFIT_ONEDNN=OFF -DPIPEFIT_CUDA=OFF || die "CMake failed, as shown above."
  say "building the fuzzer"
  cmake --build "$work" --target fuzzer -- -j "$(job_count)" --quiet
}

# fuzz SECONDS TARGET
fuzz() {
  local folder=$work/runs/$2
  mkdir -p "$folder/corpus"
  if PIPEFIT_FUZZ_TARGET=$2 "$work/bin/fuzzer" -max_total_time="$1" -timeout=60 -rss_limit_mb=6144 \
    -artifact_prefix="$folder/" "$folder/corpus" "$seeds/$2" &>"$folder/log"; then
    echo "$2: $(grep '^Done' "$folder/log")"
  else
    echo "$2: FAILED. See $folder/log"
    return 1
  fi
}

seconds=${1:-300}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "usage: scripts/fuzz.sh [SECONDS [TARGET...]]" 2
targets=("${@:2}")
((${#targets[@]})) || mapfile -t targets < <(ls "$seeds")
for target in "${targets[@]}"; do
  [[ -d $seeds/$target ]] || die "there is no target $target. They are the folders of $seeds." 2
done

use_environment
clang=$PIPEFIT_CACHE/fuzz-$(digest <"$root/scripts/fuzz.yml")
make_once "$clang" create_environment "$root/scripts/fuzz.yml" "$clang"
build_fuzzer
export work seeds ASAN_SYMBOLIZER_PATH=$clang/bin/llvm-symbolizer
export -f fuzz
printf '%s\n' "${targets[@]}" | xargs -n 1 -P "$(job_count)" bash -c 'fuzz "$@"' _ "$seconds"
