"""Runs the waypost binary: `python -m waypost ckpt ls OUT`."""

import os
import sys

from ._launch import find_binary
from .errors import AgentError


def main() -> None:
    try:
        binary = find_binary()
    except AgentError as error:
        sys.exit(f"waypost: {error}")
    os.environ.setdefault("PYTHON_EXEC", sys.executable)  # for `waypost run`'s scripts
    os.execv(binary, ["waypost", *sys.argv[1:]])


if __name__ == "__main__":
    main()
