"""conda's commands for one environment, and which packages are conda's."""

import re
from collections.abc import Sequence

from envaudit.knowledge.packages import FOLLOWERS
from envaudit.model.snapshot import Environment
from envaudit.model.versions import public
from envaudit.solve.sequence import Action
from envaudit.solve.shell import command

_SITE_PACKAGES = r"(?i)/lib(/python[\d.t]+)?/site-packages$"


class Conda:
    def __init__(self, env: Environment) -> None:
        self.env, torch = env, env.distribution("torch")
        self.held = [spec("torch", torch.version, torch.build)] if torch and torch.build else []
        """Or conda, to make room for another package, may swap torch for a CPU build."""
        self.given_up: set[str] = set()
        """The packages that earlier steps have replaced with wheels."""

    def owns(self, name: str) -> bool:
        """As its record says. A paste has none: there, what conda's torch depends on is taken to be conda's too."""
        if name in self.given_up:
            return False
        if installed := self.env.distribution(name):
            return installed.installer == "conda"
        listed = name in self.env.packages and name in ("torchtriton", *FOLLOWERS)
        return self.env.torch.installer == "conda" and (listed or name in ("torch", "mkl"))

    def channel(self, name: str) -> str | None:
        """The one that this package came from, unless that is a default."""
        installed = self.env.distribution(name)
        channel = installed.channel if installed else "pytorch" if name != "mkl" else None
        is_plain = channel and re.fullmatch(r"\w[\w./-]*", channel) and not channel.startswith(("main", "pkgs/"))
        return channel if is_plain else None

    def install(self, *words: str, channel_of: str | None = None) -> Action:
        if channel_of and (channel := self.channel(channel_of)):
            words = (*words, "-c", channel)
        return Action(self._line("install", words), fetch=self._line("install", ["--download-only", *words]))

    def remove(self, *names: str) -> Action:
        return Action(self._line("remove", ["--force", *map(spec, names)]), removes=True)

    def _line(self, verb: str, words: Sequence[str]) -> str:
        python, torch = self.env.python, self.env.distribution("torch")
        manager = python.manager if python.manager in ("mamba", "micromamba") else "conda"
        prefix = python.prefix
        if python.kind in ("venv", "uv") and torch and torch.installer == "conda":  # it sees its base's packages
            prefix = re.sub(_SITE_PACKAGES, "", torch.path or "") or prefix
        where = [f"--prefix={prefix}"] if prefix else []
        return command([manager, verb, "-y", *where, *words], self.env.host.os == "windows")


def spec(name: str, version: str | None = None, build: str | None = None) -> str:
    """conda-forge's pytorch 2.1.2 tells Python that it is 2.1.2.post104."""
    release = re.sub(r"\.post[0-9]+$", "", public(version or ""))
    return "=".join(filter(None, ["pytorch" if name == "torch" else name, release, build if release else None]))
