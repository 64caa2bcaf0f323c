# The two environments: the conda packages of environment.yml, and PyTorch on top of them.

# Sets PIPEFIT_CACHE and PIPEFIT_PREFIX, creates the environment if need be, and puts it first.
use_environment() {
  PIPEFIT_CACHE=$(cache_folder)
  # ccache does not start without a home folder.
  export HOME=${HOME:-$PIPEFIT_CACHE}
  if [[ -n ${PIPEFIT_ENV:-} ]]; then
    PIPEFIT_PREFIX=$(readlink -m "$PIPEFIT_ENV")
    [[ -x $PIPEFIT_PREFIX/bin/g++ ]] ||
      die "PIPEFIT_ENV is $PIPEFIT_ENV, which is not an environment made from environment.yml." 2
  else
    PIPEFIT_PREFIX=$PIPEFIT_CACHE/env-$(digest <"$root/environment.yml")
    make_once "$PIPEFIT_PREFIX" create_environment "$root/environment.yml" "$PIPEFIT_PREFIX"
  fi
  export PIPEFIT_CACHE PIPEFIT_PREFIX
  # The last folder has ar and ranlib, for a machine without its own.
  export PATH=$PIPEFIT_PREFIX/bin:$PATH:$PIPEFIT_PREFIX/x86_64-conda-linux-gnu/bin PYTHONNOUSERSITE=1
  export CC=$PIPEFIT_PREFIX/bin/gcc CXX=$PIPEFIT_PREFIX/bin/g++ CMAKE_PREFIX_PATH=$PIPEFIT_PREFIX
  # With paths taken relative to the checkout, all clones share their compiled objects.
  export CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_CUDA_COMPILER_LAUNCHER=ccache
  export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
  export CCACHE_DIR=${CCACHE_DIR:-$PIPEFIT_CACHE/ccache}
}

# create_environment FILE FOLDER
create_environment() {
  [[ $OSTYPE == linux* && $HOSTTYPE == x86_64 ]] ||
    die "environment.yml is for Linux on x86-64. docs/building.md shows how to use plain CMake."
  # The installers keep their downloads in the home folder.
  [[ -w $HOME && $HOME != *[[:space:]]* ]] || export HOME=$PIPEFIT_CACHE
  local manager
  # An activated manager is a shell function, and names its program in a variable.
  for manager in micromamba mamba "${MAMBA_EXE:-}" conda "${CONDA_EXE:-}"; do
    if command -v "$manager" >/dev/null; then
      create_with_manager "$manager" "$@"
      return
    fi
  done
  create_with_rattler "$@"
}

create_with_manager() {
  local description=$2 prefix=$3
  say "installing the compiler and libraries with ${1##*/} into $prefix (once)"
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
    quietly "$1" env create --prefix "$prefix" --file "$description" ||
    creation_failed "${1##*/}"
}

create_with_rattler() {
  local description=$1 prefix=$2 python scratch=$2.installer
  python=$(python_with_pip "$scratch") ||
    die "./run needs one of these to get the compiler and libraries, and found none:
         micromamba, mamba or conda   (micromamba is one file, and needs no root)
         Python 3.10 or later with pip (Debian, Ubuntu: apt install python3-venv)
       Install one and run this again, or use your own libraries as in docs/building.md."
  say "installing the compiler and libraries with py-rattler into $prefix (once)"
  pip_install "$python" --target "$scratch/packages" 'py-rattler==0.30.*' pyyaml ||
    creation_failed pip
  PYTHONPATH=$scratch/packages quietly "$python" "$root/scripts/create_environment.py" \
    "$description" "$prefix" || creation_failed py-rattler
  rm -rf "$scratch"
}

# Prints a Python that py-rattler supports and that has pip: that of a new virtual environment in the
# given folder, or the system's own where its venv module is not installed.
python_with_pip() {
  local python
  for python in python3 python3.{14..10} python; do
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null || continue
    rm -rf "$1"
    "$python" -m venv "$1" &>/dev/null && python=$1/bin/python
    "$python" -m pip --version &>/dev/null && printf '%s\n' "$python" && return
  done
  return 1
}

creation_failed() {
  die "$1 failed, as shown above. Check the network and the free space in
       $PIPEFIT_CACHE (PIPEFIT_CACHE moves it), then run this again."
}

# Sets torch_python, and installs PyTorch if need be. It gets a virtual environment of its own, so
# the C++ build never sees the CUDA and OpenMP libraries that come with it.
use_torch() {
  local folder
  folder=$PIPEFIT_CACHE/torch-$(digest <<<"$PIPEFIT_PREFIX $(<"$root/scripts/requirements.txt")")
  make_once "$folder" create_torch_environment "$folder"
  torch_python=$folder/bin/python
}

create_torch_environment() {
  say "installing PyTorch into $1 (once; 6 GB)"
  quietly "$PIPEFIT_PREFIX/bin/python" -m venv --system-site-packages "$1" || creation_failed venv
  # Python compiles the few modules that it imports, which is far quicker than compiling all.
  pip_install "$1/bin/python" --no-compile --requirement "$root/scripts/requirements.txt" ||
    creation_failed pip
}
