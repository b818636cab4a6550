"""Installs the real agents, and a Node new enough for them, under `.agents/`. Needs npm."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[2] / ".agents"
BIN = FOLDER / "node_modules" / ".bin"
PACKAGES = {"@qwen-code/qwen-code": "0.24.4", "opencode-ai": "1.19.5", "node": "22.24.0"}
# The last two put their binary in place with an install script.
MANIFEST = {"private": True, "dependencies": PACKAGES, "allowScripts": {"opencode-ai": True, "node": True}}


def main():
    if shutil.which("npm") is None:
        sys.exit("Installing Qwen Code and OpenCode needs npm. Install Node.js first.")
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / "package.json").write_text(json.dumps(MANIFEST, indent=2))
    quiet = ["--no-audit", "--no-fund", "--no-update-notifier"]
    subprocess.run(["npm", "install", *quiet], cwd=FOLDER, check=True)


if __name__ == "__main__":
    main()
