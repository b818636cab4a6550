"""Each real agent: its tools, and settings that keep it on loopback. They leave approvals alone."""

import json

from tests.support.model import call


class Qwen:
    argv = ("qwen", "--acp")

    def __init__(self, **tools):
        # Its terminal loses output, which only one test wants to see.
        self.tools = {"shell": {"enableInteractiveShell": False}} | tools

    def settings(self, home, model_url):
        """Writes the agent's own settings under `home`, and returns its variables."""
        quiet = {
            "general": {"enableAutoUpdate": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "memory": {"enableManagedAutoMemory": False},
        }
        _write(home / ".qwen" / "settings.json", quiet | {"tools": self.tools})
        model = {"OPENAI_BASE_URL": model_url, "OPENAI_API_KEY": "unused", "OPENAI_MODEL": "scripted"}
        return {**model, "QWEN_CODE_DISABLE_PRECONNECT": "1"}

    def read(self, path):
        return call("read_file", {"file_path": str(path)})

    def edit(self, path, old, new):
        return call("edit", {"file_path": str(path), "old_string": old, "new_string": new})

    def run(self, command, index=0):
        return call("run_shell_command", {"command": command, "is_background": False}, index)


class OpenCode:
    argv = ("opencode", "acp")

    def __init__(self, **more):
        self.more = more

    def settings(self, home, model_url):
        folder = home / ".config" / "opencode"
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": model_url},
            "models": {"m": {}},
        }
        _write(
            folder / "opencode.json",
            {"provider": {"test": provider}, "model": "test/m", "share": "disabled", **self.more},
        )
        # With these in place it does not fetch its plugin package.
        (folder / "node_modules").mkdir()
        _write(
            folder / "package-lock.json", {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
        )
        features = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
        return {f"OPENCODE_DISABLE_{feature}": "1" for feature in features}

    def read(self, path):
        return call("read", {"filePath": str(path)})

    def edit(self, path, old, new):
        return call("edit", {"filePath": str(path), "oldString": old, "newString": new})

    def run(self, command, index=0):
        return call("bash", {"command": command, "description": "Run it"}, index)


def _write(path, settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(settings))
