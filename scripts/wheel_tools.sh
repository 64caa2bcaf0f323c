#!/usr/bin/env bash
# For cmake/wheel_tools.cmake: gets the environment of ./run, and prints its folder and ccache's.
set -euo pipefail

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
source "$root/scripts/common.sh"
source "$root/scripts/environment.sh"

# With this, pip hides all packages from a build, itself included.
unset PYTHONPATH
use_environment
printf '%s;%s\n' "$PIPEFIT_PREFIX" "$CCACHE_DIR"
