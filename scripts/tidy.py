"""Run clang-tidy on each C++ source that is, or includes, one of the given files.

Start it in the checkout. A clean pass leaves a stamp, named by a hash of all that decides the
result, and a source with a stamp is skipped. The checkout's path is not in the hash, so clones
share their stamps.
"""

import argparse
import functools
import hashlib
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum
from pathlib import Path


class Outcome(Enum):
    UNRELATED = "unrelated"
    UNCHANGED = "unchanged"
    CLEAN = "clean"
    FAILED = "failed"


@dataclass(frozen=True)
class Source:
    path: Path
    folder: Path
    compiler: str
    arguments: tuple[str, ...]  # Without the output file.


def output_of(*command: str | Path, folder: Path | None = None) -> str:
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def project_sources(build: Path) -> list[Source]:
    """The checkout's own .cpp files, largest first so that no long one runs alone at the end."""
    sources = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        path = Path(entry["directory"], entry["file"]).resolve()
        generated = path.is_relative_to(build.resolve())
        if path.suffix == ".cpp" and path.is_relative_to(Path.cwd()) and not generated:
            compiler, *arguments = shlex.split(entry["command"])
            output = arguments.index("-o")
            del arguments[output : output + 2]
            sources[path] = Source(path, Path(entry["directory"]), compiler, tuple(arguments))
    return sorted(sources.values(), key=lambda source: -source.path.stat().st_size)


def inputs_of(source: Source) -> list[Path]:
    """The source and every header that the preprocessor reads for it."""
    rule = output_of(source.compiler, *source.arguments, "-M", "-MT", "_", folder=source.folder)
    names = shlex.split(rule.replace("\\\n", " ").replace("'", "\\'"))[1:]
    return [resolved(source.folder / name) for name in names]


@functools.cache
def resolved(path: Path) -> Path:
    return path.resolve()


@functools.cache
def content_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def tidy_command(compiler: str) -> tuple[str, ...]:
    """clang-tidy, searching the same headers as this GCC.

    GCC's intrinsics use extensions that Clang lacks, so Clang's built-in headers take the place of
    GCC's in the order. Those come last, for omp.h.
    """
    probe = [compiler, "-E", "-v", "-x", "c++", "-"]
    report = subprocess.run(probe, input="", check=True, capture_output=True, text=True).stderr
    listed = report.split("<...> search starts here:\n")[1].split("End of search list.")[0]
    folders = [Path(line.strip()).resolve() for line in listed.splitlines()]
    built_in = Path(output_of(compiler, "-print-file-name=include").strip()).resolve()
    place = folders.index(built_in)
    flags = [
        "-nostdlibinc",
        *(f"-isystem{folder}" for folder in folders[:place]),
        *(f"-idirafter{folder}" for folder in [*folders[place + 1 :], built_in]),
        "-Wno-unknown-warning-option",
        "-Wno-error",  # The compiler's warnings are the build's business.
    ]
    return ("clang-tidy", "--quiet", *(f"--extra-arg={flag}" for flag in flags))


@functools.cache
def settings_in(folder: Path) -> str:
    settings = output_of("clang-tidy", "--version")
    settings += output_of("clang-tidy", "--dump-config", folder / "any.cpp", "--")
    return re.sub(r"(?m)^ *(Host CPU|User):.*", "", settings)


def stamp_name(source: Source, inputs: list[Path]) -> str:
    """Hashes whole files, since preprocessing drops the comments and macros that checks read."""
    parts = [
        settings_in(source.path.parent),
        tidy_command(source.compiler),
        source.arguments,
        [content_hash(path) for path in inputs],
    ]
    return hashlib.sha256(repr(parts).replace(str(Path.cwd()), "").encode()).hexdigest()


def check(source: Source, chosen: set[Path], build: Path, stamps: Path) -> Outcome:
    try:
        inputs = inputs_of(source)
        if chosen.isdisjoint(inputs):
            return Outcome.UNRELATED
        stamp = stamps / stamp_name(source, inputs)
        if stamp.exists():
            return Outcome.UNCHANGED
        output_of(*tidy_command(source.compiler), "-p", build, source.path)
    except subprocess.CalledProcessError as error:
        print(error.stdout + error.stderr, end="", flush=True)
        return Outcome.FAILED
    # A file that was edited meanwhile may not be the one that passed.
    if all(content_hash(path) == content_hash.__wrapped__(path) for path in inputs):
        stamp.touch()
    return Outcome.CLEAN


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="has compile_commands.json")
    parser.add_argument("--stamps", type=Path, required=True, help="the folder of stamps")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()

    args.stamps.mkdir(parents=True, exist_ok=True)
    chosen = {path.resolve() for path in args.files}
    sources = project_sources(args.build)
    for path in sorted(chosen - {source.path for source in sources}):
        if path.suffix == ".cpp":
            print(f"not in this build, so not checked: {path}", file=sys.stderr)
    if all(path.suffix == ".cpp" for path in chosen):
        sources = [source for source in sources if source.path in chosen]

    with ThreadPoolExecutor(args.jobs) as pool:
        outcomes = list(pool.map(lambda s: check(s, chosen, args.build, args.stamps), sources))
    shown = (Outcome.CLEAN, Outcome.UNCHANGED, Outcome.FAILED)
    print(", ".join(f"{outcomes.count(kind)} {kind.value}" for kind in shown), file=sys.stderr)
    return int(Outcome.FAILED in outcomes)


if __name__ == "__main__":
    sys.exit(main())
