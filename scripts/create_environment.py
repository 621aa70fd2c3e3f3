"""Create the virtual environment for `make`, or rebuild it if another interpreter created it.

It runs on whatever Python the user has, so its syntax is held to the oldest version that ruff can target.
"""

import subprocess
import sys
import venv
from pathlib import Path

MINIMUM_VERSION = (Path(__file__).parent.parent / ".python-version").read_text().strip()
INTERPRETER_QUERY = "import sys; print(sys.base_prefix, sys.version)"


def describe_interpreter(executable: str) -> bytes:
    """Return the installation prefix and version of `executable`, or b"" if it does not run."""
    try:
        return subprocess.check_output([executable, "-c", INTERPRETER_QUERY], stderr=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError):
        return b""


def create_environment(directory: Path) -> None:
    if sys.version_info < tuple(map(int, MINIMUM_VERSION.split("."))):
        sys.exit(
            f"Sampler Lab needs Python {MINIMUM_VERSION} or later, not {sys.version.split()[0]}. "
            f"Install it, then run: make run PYTHON=python{MINIMUM_VERSION}"
        )
    if describe_interpreter(str(directory / "bin" / "python")) == describe_interpreter(sys.executable):
        return
    if (directory / "pyvenv.cfg").is_file():
        print(f"Rebuilding {directory}, which another Python created.")
    elif directory.exists() and any(directory.iterdir()):
        sys.exit(f"VENV={directory} is not empty and is not a virtual environment. Choose another directory.")
    venv.create(directory, clear=True, symlinks=True, with_pip=True)


if __name__ == "__main__":
    create_environment(Path(sys.argv[1]))
