"""What is installed works in another folder, without the checkout, its build or its tools."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(shutil.which("pipefit")).parents[1]
DEMO = ["gpt", "--devices", "4xcpu:64MiB", "--batch", "16", "--offload", "none"]
TINY = ["gpt:layers=2,width=32,context=16", "--devices", "2xcpu", "--data", "synthetic"]
BARE = {"PATH": "/usr/bin:/bin"}


def output(*command, status=0, **options):
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=1500, **options
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr * (status != 0)


def cached(name):
    return re.search(rf"(?m)^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]


def system_compiler():
    """Its C++ library is usually older than ours. Without one that has C++20, it gives our own."""
    found = shutil.which("g++", path=BARE["PATH"])
    has_cpp20 = found and int(output(found, "-dumpversion").split(".")[0]) >= 11
    return found if has_cpp20 else os.environ["CXX"]


def assert_stands_alone(binary, home):
    """Each of its libraries is the system's, or lies in `home`."""
    listing = output("ldd", binary, env=BARE)
    assert "not found" not in listing
    for path in re.findall(r"=> (.*) \(0x", listing):
        assert re.match("(/usr)?/lib", path) or Path(path).resolve().is_relative_to(home), path


def assert_plans_and_trains(command, folder):
    alone = {"cwd": folder, "env": BARE}
    assert json.loads(output(command, "plan", *DEMO, "--json", **alone))["fits"]
    output(command, "train", *DEMO, "--data", "synthetic", "--steps", 1, "--out", "run", **alone)
    assert (folder / "run/model.safetensors").exists()
    output("mpirun", "-np", 2, "env", "-u", "PYTHONPATH", command, "train", *TINY, "--steps", 2)
    assert output(command, "--version", **alone) == output("pipefit", "--version")


@pytest.fixture
def prefix(tmp_path):
    output("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    return (tmp_path / "first").rename(tmp_path / "moved here")


def test_the_command_moves(prefix, tmp_path):
    output("cmake", "--install", BUILD, "--prefix", prefix)  # As an upgrade does.
    assert_stands_alone(prefix / "bin/pipefit", prefix)
    (tmp_path / "link").symlink_to(prefix / "bin/pipefit")
    assert_plans_and_trains(tmp_path / "link", tmp_path)


def test_without_its_modules_it_trains_on_threads_and_says_what_mpirun_lacks(prefix):
    for module in prefix.glob("lib/pipefit/libpipefit_*.so"):
        module.unlink()
    train = [prefix / "bin/pipefit", "train", *TINY, "--steps", 1]
    output(*train, env=BARE)
    assert "libpipefit_mpi.so, is in neither" in output("mpirun", "-np", 2, *train, status=1)


def test_the_cpp_example_builds_against_the_package(prefix, tmp_path):
    library = prefix / "lib/libpipefit.so"
    assert_stands_alone(library, prefix)
    nm = output(os.environ["CXX"], "-print-prog-name=nm").strip()
    exported = output(nm, "--dynamic", "--defined-only", "--demangle", library).splitlines()
    assert [line for line in exported if "pipefit::v1::" not in line] == []

    source, build = prefix / "share/pipefit/examples/cpp", tmp_path / "example"
    options = [
        f"-DCMAKE_PREFIX_PATH={prefix}",
        f"-DCMAKE_CXX_COMPILER={system_compiler()}",
        "-GNinja",
    ]
    output("cmake", "-S", source, "-B", build, *options)
    output("cmake", "--build", build)
    alone = output(build / "spirals", env=BARE)
    assert "K80" in alone
    assert float(alone.split("accuracy")[-1]) > 0.95
    assert output("mpirun", "-np", 2, build / "spirals").endswith(alone[alone.index("step 50") :])


PLUG_IN = """
#include <pipefit/pipefit.h>
#include <iostream>
void speak() try {
  std::cout << pipefit::plan(pipefit::Graph("lenet"), {"--devices", "K80"}).text;
  pipefit::Graph("lent");
} catch (const pipefit::Error& error) {
  std::cout << error.what();
}
"""


def test_a_program_with_an_older_cpp_library_can_use_it_through_its_own_library(prefix, tmp_path):
    (tmp_path / "plug.cpp").write_text(PLUG_IN)
    (tmp_path / "host.cpp").write_text("#include <iostream>\nvoid speak(); int main() { speak(); }")
    folders = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib:{tmp_path}"]
    build = [system_compiler(), "-std=c++20", *folders]
    output(*build, "plug.cpp", "-shared", "-fPIC", "-lpipefit", "-o", "libplug.so", cwd=tmp_path)
    output(*build, "host.cpp", "-L.", "-lplug", "-o", "host", cwd=tmp_path)
    said = output(tmp_path / "host", env=BARE)
    assert "Fits as" in said
    assert said.endswith("Did you mean lenet?")


@pytest.mark.slow
def test_the_archive_has_what_is_installed(prefix, tmp_path):
    output("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path / "packed")
    [path] = (tmp_path / "packed").glob("pipefit-*.tar.gz")
    with tarfile.open(path) as archive:
        packed = {member.name.partition("/")[2] for member in archive}
    assert packed - {""} == {str(file.relative_to(prefix)) for file in prefix.rglob("*")}


def test_each_missing_dependency_is_named_with_its_package(tmp_path):
    absent = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("fmt", "CLI11", "MPI")]
    command = ["cmake", "-S", ROOT, "-B", tmp_path, "-GNinja", "-DPIPEFIT_MPI=ON", *absent]
    said = output(*command, status=1)
    for remedy in ("apt install libfmt-dev", "conda-forge cli11", "-DPIPEFIT_MPI=OFF"):
        assert remedy in said
    assert "zlib" not in said


IN_PYTHON = """
import torch, pipefit
model = torch.nn.Linear(4, 2)
batch = (torch.randn(8, 4), torch.randint(2, (8,)))
graph = pipefit.capture(model, batch, loss=torch.nn.functional.cross_entropy)
with pipefit.Trainer(graph, devices="2xcpu", batch=8, lr=0.1) as trainer:
    trainer.check(batch)
    assert trainer.step(batch) > trainer.step(batch)
print(pipefit.__file__)
"""


@pytest.mark.slow
def test_the_wheel(tmp_path):
    # With the flags of this build, ccache has every object.
    werror = f"cmake.define.PIPEFIT_WERROR={cached('PIPEFIT_WERROR')}"
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    offline = ["--no-deps", "--no-index"]
    output(*pip, "wheel", ROOT, *offline, "--no-build-isolation", "-C", werror, cwd=tmp_path)
    [wheel] = tmp_path.glob("pipefit-*.whl")

    home = tmp_path / "a venv"
    output(sys.executable, "-m", "venv", "--without-pip", home)
    python = home / "bin/python"
    output(*pip, "--python", python, "install", wheel, *offline)
    [package] = home.glob("lib/*/site-packages/pipefit")
    assert_stands_alone(package / "pipefit", home)
    assert_stands_alone(next(package.glob("_native*.so")), home)
    assert_plans_and_trains(home / "bin/pipefit", tmp_path)

    without_torch = "import pipefit; help(pipefit); pipefit.capture(None, None)"
    said = output(python, "-c", without_torch, env=BARE, status=1)
    assert said.endswith("pipefit.capture needs PyTorch: pip install torch\n")
    assert output(python, "-m", "pipefit", "--version", env=BARE).startswith("pipefit ")

    others = [path for path in sys.path if path.endswith("site-packages")]
    (package.parent / "others.pth").write_text("\n".join(others))
    assert str(package) in output(python, "-c", IN_PYTHON, cwd=tmp_path, env=BARE)
