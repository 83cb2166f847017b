"""pip's or uv's commands, aimed at the audited interpreter."""

import re
from collections.abc import Mapping, Sequence

from envaudit.model.snapshot import Environment
from envaudit.model.versions import requirement_name
from envaudit.solve.conda import Conda
from envaudit.solve.sequence import DOWNLOADS, Action
from envaudit.solve.shell import command, comment, with_variables

PLAIN_REQUIREMENT = re.compile(r"[A-Za-z0-9][\w.-]{0,200}(\[[\w,-]{1,200}\])?[\w\s.*+!<>=~,()]{0,200}", re.ASCII)
"""A name and a range. An option, a path or a URL in a package's name must not reach the installer as one."""
_UV_OPTIONS = {"--force-reinstall": "--reinstall", "--no-cache-dir": "--no-cache"}
_NEW_ENVIRONMENT = "torch-env"
_USER_SITE = r"/\.local/lib/python[\d.t]+/site-packages$|AppData.Roaming.Python"


class Pip:
    def __init__(self, env: Environment, conda: Conda) -> None:
        self.env, self.conda, self.windows = env, conda, env.host.os == "windows"
        torch, python = env.distribution("torch"), env.python
        self.uses_uv = python.kind == "uv" or bool(torch and torch.installer == "uv")
        self.executable = python.executable
        # A first torch belongs neither in the system's Python nor in the one that envaudit was installed into.
        unfit = python.externally_managed or python.chosen_by == "envaudit's own"
        self._needs_new_environment = unfit and env.source == "live" and "torch" in env.absent and not self.windows
        breaks_system = python.externally_managed and not self._needs_new_environment
        self._override = ["--break-system-packages"] if breaks_system else []
        self._prepared = False

    def install(
        self, names: Sequence[str], options: Sequence[str], index: str | None, variables: Mapping[str, str]
    ) -> list[Action]:
        """`variables` are set for whichever command may compile."""
        if refusal := _refusal("Install", names):
            return refusal
        preparation = self._prepare_once()
        place = ["--user", *self._override] if self._in_user_site(names[0]) else self._override
        wanted = [*names, "--index-url", index] if index else names

        def building(*words: str) -> str:
            return with_variables(variables, self._line(*words), self.windows)

        line = building("install", *place, *options, *wanted)
        same_files = [option for option in options if option != "--force-reinstall"]
        if self.uses_uv:  # It has no command that only downloads. This one fills its cache.
            fetch, fetched = building("install", "--target", DOWNLOADS, *same_files, *wanted), line
        else:  # It fetches installed dependencies too, whose newest release may have no wheel for an older system.
            fetch = building("wheel", "--prefer-binary", "--wheel-dir", DOWNLOADS, *same_files, *wanted)
            fetched = self._line("install", *place, *options, *names, "--no-index", "--find-links", DOWNLOADS)
        return [*preparation, Action(line, fetch=fetch, fetched=fetched)]

    def uninstall(self, names: Sequence[str]) -> list[Action]:
        if refusal := _refusal("Uninstall", names):
            return refusal
        preparation, yes = self._prepare_once(), [] if self.uses_uv else ["-y"]
        return [*preparation, Action(self._line("uninstall", *yes, *self._override, *names), removes=True)]

    def _line(self, verb: str, *words: str) -> str:
        executable = f"./{self.executable}" if self.executable and self.executable.startswith("-") else self.executable
        if not self.uses_uv:
            return command([executable or "python", "-m", "pip", verb, *words], self.windows)
        where = ["--python", executable] if executable else []
        return command(["uv", "pip", verb, *where, *(_UV_OPTIONS.get(word, word) for word in words)], self.windows)

    def _prepare_once(self) -> list[Action]:
        lines = [] if self._prepared else self._preparation()
        self._prepared = True
        return [Action(line, prepares=True) for line in lines]

    def _preparation(self) -> list[str]:
        """What has to come before pip's first command."""
        env, python = self.env, self.env.python
        if self._needs_new_environment and self.executable:
            made = [self.executable, "-m", "venv"]
            if self.uses_uv:  # which would empty a folder of that name
                made = ["uv", "venv", "--allow-existing", "--python", self.executable]
            self.executable = f"{_NEW_ENVIRONMENT}/bin/python"
            return [command([*made, _NEW_ENVIRONMENT]), f". {_NEW_ENVIRONMENT}/bin/activate"]
        if python.externally_managed and env.source == "live":
            return [comment("This Python belongs to the system (PEP 668). A virtual environment would be safer.")]
        seen_whole = env.packages_complete and bool(python.search_path)
        if self.uses_uv or not seen_whole or "pip" in env.packages:
            return []
        if python.kind == "conda":
            return [self.conda.install("pip", channel_of="torch").line]
        if python.kind == "venv":
            return [command([self.executable or "python", "-m", "ensurepip"], self.windows)]
        return []

    def _in_user_site(self, requirement: str) -> bool:
        """Without `--user`, pip may put the new copy where the old one hides it."""
        if self.uses_uv or self.env.python.kind == "venv":
            return False
        installed = self.env.distribution(requirement_name(requirement)) or self.env.distribution("torch")
        return bool(installed and re.search(_USER_SITE, installed.path or ""))


def _refusal(verb: str, names: Sequence[str]) -> list[Action]:
    odd = next((name for name in names if not PLAIN_REQUIREMENT.fullmatch(name)), None)
    if odd is None:
        return []
    return [Action(comment(f"{verb} {' '.join(names)} by hand: {odd!r} is no plain requirement"))]
