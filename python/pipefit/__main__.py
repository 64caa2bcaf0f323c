"""The `pipefit` command of a wheel, which keeps the program inside the package."""

import os
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).with_name("pipefit")
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
