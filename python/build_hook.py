"""Builds the waypost binary into the wheel."""

import os
import shutil
import subprocess
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The binary is static, so it runs on any Linux.
PLATFORMS = {
    "linux/amd64": "manylinux2014_x86_64.musllinux_1_1_x86_64",
    "linux/arm64": "manylinux2014_aarch64.musllinux_1_1_aarch64",
    "darwin/amd64": "macosx_12_0_x86_64",
    "darwin/arm64": "macosx_12_0_arm64",
}


class BuildHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not shutil.which("go"):
            raise RuntimeError("building waypost needs Go on the PATH; install it, or install a wheel")
        target = "/".join(subprocess.check_output(["go", "env", "GOOS", "GOARCH"], cwd=self.root, text=True).split())
        if target not in PLATFORMS:
            raise RuntimeError(f"waypost runs on {', '.join(PLATFORMS)}, and not on {target}")
        self.scratch = tempfile.TemporaryDirectory()
        # An editable install imports from the source tree, so the binary has to lie there.
        folder = os.path.join(self.root, "python", "waypost", "_bin") if version == "editable" else self.scratch.name
        binary = os.path.join(folder, "waypost")
        command = ["go", "build", "-trimpath", "-tags", "disable_grpc_modules", "-ldflags=-s", "-o", binary, "./cmd/waypost"]
        subprocess.run(command, cwd=self.root, env=os.environ | {"CGO_ENABLED": "0"}, check=True)
        if version != "editable":
            build_data["force_include"][binary] = "waypost/_bin/waypost"
            build_data["tag"], build_data["pure_python"] = f"py3-none-{PLATFORMS[target]}", False

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
