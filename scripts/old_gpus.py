"""Compile every kernel for a K80 with NVRTC: old_gpus.py LIBNVRTC CHECKOUT."""

import ctypes
import re
import sys
from pathlib import Path

CSTDINT = """
#pragma once
#define BOTH(bits, type) typedef signed type int##bits##_t; typedef unsigned type uint##bits##_t;
BOTH(8, char) BOTH(16, short) BOTH(32, int) BOTH(64, long)
#undef BOTH
typedef unsigned long uintptr_t;
"""
# NVRTC has no standard headers, and these are the only ones that kernels may use. It knows memcpy.
HEADERS = {"cstdint": CSTDINT, "cstring": "#pragma once\n"}
OPTIONS = ["-arch=sm_37", "-std=c++17", "-default-device", "--ptxas-options=-v"]


def strings(texts: list[str]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))


def require(status: int) -> None:
    if status != 0:
        sys.exit(f"error: NVRTC failed with status {status}")


def compile_file(nvrtc: ctypes.CDLL, source: Path, root: Path) -> tuple[bool, str]:
    """Return whether the file compiled, and the log of the compiler and of ptxas."""
    program = ctypes.c_void_p()
    text, name = source.read_bytes(), bytes(source)
    headers = len(HEADERS), strings([*HEADERS.values()]), strings([*HEADERS])
    require(nvrtc.nvrtcCreateProgram(ctypes.byref(program), text, name, *headers))
    options = strings([*OPTIONS, f"-I{root}"])
    status = nvrtc.nvrtcCompileProgram(program, len(options), options)
    size = ctypes.c_size_t()
    require(nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size)))
    log = ctypes.create_string_buffer(size.value)
    require(nvrtc.nvrtcGetProgramLog(program, log))
    require(nvrtc.nvrtcDestroyProgram(ctypes.byref(program)))
    return status == 0, log.value.decode()


def main(library: str, root: Path) -> None:
    nvrtc = ctypes.CDLL(library)
    sources = sorted(root.glob("kernels/cuda/device/*.cu"))
    if not sources:
        sys.exit(f"error: {root} has no kernels")
    failed = []
    for source in sources:
        compiled, log = compile_file(nvrtc, source, root)
        registers = [int(count) for count in re.findall(r"Used (\d+) registers", log)]
        spills = [int(count) for count in re.findall(r"(\d+) bytes spill stores", log)]
        if compiled and registers and spills and not any(spills):
            print(f"{source.name}: {len(registers)} kernels, up to {max(registers)} registers")
        else:
            print(log, file=sys.stderr)
            failed.append(source.name)
    if failed:
        sys.exit(f"error: these do not compile for sm_37, or spill registers: {', '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
