"""The wheel, as a user installs it."""

import os
import sys
import tempfile
import venv
import zipfile
from functools import partial
from pathlib import Path

import pytest

from harness import ROOT, Job

PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")

# The interpreter may lie where only root can read it, so the script gives up root once it has started.
SCRIPT = """
import os, sys, waypost
assert waypost.__file__.startswith(sys.prefix)
if not os.geteuid() and "RANK" not in os.environ:
    os.setgid(65534)
    os.setuid(65534)
manager = waypost.CheckpointManager("~/run")
manager.save((manager.load()[0] or 0) + 8, {})
"""


def test_make_wheel_and_use_it_in_a_clean_environment(request: pytest.FixtureRequest) -> None:
    # The other user must be able to read the environment, whatever the umask and TMPDIR are.
    request.addfinalizer(partial(os.umask, os.umask(0o022)))
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        home = Path(folder)
        home.chmod(0o777)
        Job("make", "-C", ROOT, "wheel", f"PYTHON={sys.executable}", f"WHEEL_DIR={home}").exits(0)
        venv.create(home / "env", symlinks=True)
        python, waypost, script = home / "env/bin/python", home / "env/bin/waypost", home / "train.py"
        env = {"PYTHONPATH": "", "WAYPOST_BIN": "", "PATH": "", "HOME": home}
        Job(*PIP, "--python", python, "install", "--no-index", *home.glob("*.whl"), PYTHONPATH="").exits(0)
        script.write_text(SCRIPT)
        Job(python, script, **env).exits(0)
        assert all(path.stat().st_uid == (os.geteuid() or 65534) for path in (home / "run").iterdir())
        Job(waypost, "run", "--workers=2", script, **env).exits(0)  # with no Python on the PATH
        assert "step-00000016" in Job(waypost, "ckpt", "ls", home / "run", **env).exits(0).output


def test_pip_builds_from_a_git_url(tmp_path: Path) -> None:
    Job(*PIP, "wheel", "--no-index", "--no-build-isolation", "--wheel-dir", tmp_path, f"git+file://{ROOT}").exits(0)
    (wheel,) = tmp_path.glob("*.whl")
    assert {"waypost/_bin/waypost", "waypost/py.typed"} <= set(zipfile.ZipFile(wheel).namelist())
