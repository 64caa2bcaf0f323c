"""./run's own logic, in a copy of its files, with fake tools on a PATH that holds nothing else."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SYSTEM_TOOLS = """bash cat cp cut dirname env flock grep mkdir nproc readlink rm sed sha256sum sleep
                  touch true"""

# Each fake notes its call in $CALLS, and fails if $FAIL names it.
PREAMBLE = """#!/usr/bin/env bash
echo "${0##*/} $*" >>"$CALLS"
fail_if_asked() { if [[ ${FAIL:-} == "$1" ]]; then echo "planted fault in $1"; exit 1; fi; }
"""
MICROMAMBA = """
mkdir "$4" && cp -r "$FAKE_ENVIRONMENT" "$4/bin" || exit
sleep 0.2
fail_if_asked micromamba
"""
ENVIRONMENT = {
    "cmake": """
        if [[ $1 == --build ]]; then fail_if_asked compiler; touch "$2/built"; exit; fi
        build=$2/build/release
        [[ $* != *--fresh* ]] || rm -rf "$build"
        mkdir -p "$build"
        for option in "${@:5}"; do
          option=${option#-D}
          echo "${option/WERROR/WERROR:BOOL}" >>"$build/CMakeCache.txt"
        done
        echo "PIPEFIT_CUDA_MISSING:INTERNAL=${MISSING:-}" >>"$build/CMakeCache.txt"
        touch "$build/build.ninja"
    """,
    "ninja": '[[ ! -e $2/built ]] || echo "ninja: no work to do."',
    "ctest": "",
    "mpirun": "env",
    "python": """
        case $2 in
          venv) mkdir -p "$4/bin" && cp "$0" "$4/bin" ;;
          pip) [[ $3 != install ]] || fail_if_asked pip ;;
          *) echo "$0" ;;
        esac
    """,
}


def write_fake(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(PREAMBLE + body)
    path.chmod(0o755)


class Machine:
    def __init__(self, folder):
        self.folder = folder
        self.checkout = folder / "a checkout"
        shutil.copytree(ROOT / "scripts", self.checkout / "scripts", symlinks=True)
        for name in ("run", "environment.yml", "CMakePresets.json"):
            shutil.copy(ROOT / name, self.checkout)
        (folder / "link").symlink_to(self.checkout / "run")
        (folder / "home").mkdir()
        write_fake(folder / "bin/micromamba", MICROMAMBA)
        for name in SYSTEM_TOOLS.split():
            (folder / "bin" / name).symlink_to(shutil.which(name))
        for name, body in ENVIRONMENT.items():
            write_fake(folder / "environment" / name, body)

    def run(self, *command, **variables):
        environment = {
            "PATH": self.folder / "bin",
            "HOME": self.folder / "home",
            "TMPDIR": self.folder,
            "CALLS": self.folder / "calls",
            "FAKE_ENVIRONMENT": self.folder / "environment",
        }
        return subprocess.run(
            [self.folder / "link", *command],
            cwd=self.folder,
            env=environment | variables,
            input="typed",
            capture_output=True,
            text=True,
            timeout=60,
        )

    def calls(self, text):
        return (self.folder / "calls").read_text().count(text)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_help_installs_nothing(machine):
    result = machine.run()
    assert result.returncode == 0
    assert "./run demo" in result.stdout
    assert not any((machine.folder / "home").iterdir())


def test_without_an_installer_it_says_what_to_install(machine):
    (machine.folder / "bin/micromamba").unlink()
    result = machine.run("demo")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == (
        "error: ./run needs one of these to get the compiler and libraries, and found none:\n"
        "         micromamba, mamba or conda   (micromamba is one file, and needs no root)\n"
        "         Python 3.10 or later with pip (Debian, Ubuntu: apt install python3-venv)\n"
        "       Install one and run this again, or use your own libraries as in docs/building.md.\n"
    )


def test_a_command_keeps_its_folder_arguments_streams_and_status(machine):
    result = machine.run("bash", "-c", 'echo "$PWD|$1|$(cat)"; exit 7', "_", "a b*")
    assert (result.returncode, result.stdout) == (7, f"{machine.folder}|a b*|typed\n")


def test_the_package_is_built_and_found_unless_the_command_needs_no_python(machine):
    machine.run("demo")
    assert (machine.calls("--target pipefit --"), machine.calls("pipefit_python")) == (1, 0)
    (machine.checkout / "build/release/built").unlink()
    result = machine.run("bash", "-c", 'echo "$PYTHONPATH"', PYTHONPATH="mine")
    assert result.stdout == f"{machine.checkout}/build/release/python:mine\n"
    assert machine.calls("--target pipefit pipefit_python") == 1


def test_with_nothing_changed_it_is_silent(machine):
    assert "building pipefit" in machine.run("true").stderr
    result = machine.run("true")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize("missing", ["", "cuDNN"])
def test_the_tests_say_if_they_skip_cuda(machine, missing):
    result = machine.run("test", MISSING=missing)
    assert result.returncode == 0
    assert ("SKIPPED" in result.stderr) == ("Missing: cuDNN" in result.stderr) == bool(missing)


def test_a_choice_of_cards_configures_afresh(machine):
    for cards in ("61", "61", "70"):
        machine.run("true", CUDAARCHS=cards)
    assert machine.calls("--fresh") == 2


@pytest.mark.parametrize(("tool", "call"), [("micromamba", "env create"), ("pip", "pip install")])
def test_a_half_made_environment_is_never_used(machine, tool, call):
    failed = machine.run("python", FAIL=tool)
    assert (failed.returncode, failed.stdout) == (1, "")
    assert f"planted fault in {tool}" in failed.stderr
    assert machine.run("python").returncode == 0
    assert machine.calls(call) == 2


def test_a_failed_build_shows_the_compiler_and_runs_nothing(machine):
    result = machine.run("echo", "ran", FAIL="compiler")
    assert (result.returncode, result.stdout) == (1, "")
    assert "planted fault in compiler" in result.stderr


def test_concurrent_runs_do_each_step_once(machine):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(machine.run, ["python"] * 4))
    assert [result.returncode for result in results] == [0] * 4
    for step in ("env create", "--preset", "--build", "pip install"):
        assert machine.calls(step) == 1, step


def test_a_changed_environment_file_installs_and_configures_afresh(machine):
    machine.run("true")
    with (machine.checkout / "environment.yml").open("a") as file:
        file.write("  - zlib\n")
    assert machine.run("true").returncode == 0
    assert (machine.calls("env create"), machine.calls("--fresh")) == (2, 2)


def test_ci_makes_warnings_errors_and_they_stay_so(machine):
    machine.run("true")
    assert machine.calls("WERROR") == 0
    for ci in ("true", "", "true"):
        machine.run("true", CI=ci)
    assert (machine.calls("WERROR=ON"), machine.calls("--preset")) == (1, 2)


def test_pytorch_comes_with_the_first_python_even_in_a_script(machine):
    machine.run("mpirun", "pipefit")
    assert machine.calls("pip install") == 0
    assert "/pipefit/torch-" in machine.run("bash", "-c", "python3").stdout
    assert machine.calls("pip install") == 1


@pytest.mark.parametrize("home", ["", "my home"])
def test_an_unusable_home_gives_a_private_temporary_cache(machine, home):
    result = machine.run("bash", "-c", "[[ $HOME == /* ]]", HOME=home and machine.folder / home)
    assert result.returncode == 0
    assert (machine.folder / f"pipefit-{os.getuid()}").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    ("command", "variables", "expected"),
    [
        (["env"], {}, ["self,sm"]),
        (["mpirun", "-np", "2"], {}, ["self,sm"]),
        (["mpirun", "-np", "2"], {"OMPI_MCA_btl": "tcp"}, ["tcp"]),
        (["mpirun", "--host", "a,b"], {}, []),
        (["mpirun", "--hostfile=hosts"], {}, []),
        (["mpirun", "--host", "a,b"], {"OMPI_MCA_btl": "self,sm"}, ["self,sm"]),
        (["bash", "-c", "mpirun -H a,b"], {}, []),
        (["mpirun"], {"SLURM_JOB_ID": "1"}, []),
    ],
)
def test_shared_memory_is_the_default_only_on_one_machine(machine, command, variables, expected):
    lines = machine.run(*command, **variables).stdout.splitlines()
    prefix = "OMPI_MCA_btl="
    assert [line.removeprefix(prefix) for line in lines if line.startswith(prefix)] == expected
    assert "OMPI_ALLOW_RUN_AS_ROOT=1" in lines
