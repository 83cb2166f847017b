"""Changes as commands for pip, uv or conda, aimed at the audited interpreter."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from envaudit.knowledge.build import LAST_OFFICIAL_CONDA
from envaudit.knowledge.libraries import SHARED_PATHS
from envaudit.knowledge.packages import FOLLOWERS, TAGGED, comes_with_torch, known_package, with_role
from envaudit.model.findings import Repair
from envaudit.model.snapshot import Distribution
from envaudit.model.versions import (
    dotted,
    is_prerelease,
    local_tag,
    numbers,
    public,
    requirement_name,
    series,
    tagged_cuda,
)
from envaudit.rules.case import Case
from envaudit.solve import builds
from envaudit.solve.builds import PYTORCH_INDEX, Candidate, is_private
from envaudit.solve.change import Change, uninstalls, version_after
from envaudit.solve.compiling import build_variables, missing_compiler, source_build
from envaudit.solve.packages import Pin
from envaudit.solve.sequence import DOWNLOADS, Action, in_safe_order
from envaudit.solve.shell import command, comment, with_variables

_FIRST_WITH_PYTORCH_CUDA = (1, 13)
_PARTS_OF_CONDAS_TORCH = with_role("part")
"""Left behind, these would bring conda's torch back with the next install, or lie over the wheels' files."""
_AGAINST_THIS_TORCH = ("--no-build-isolation", "--no-cache-dir")
"""An isolated build has no torch or the newest, and the cache has the wheel that was built for the last one."""
_UV_OPTIONS = {"--force-reinstall": "--reinstall", "--no-cache-dir": "--no-cache"}
_NEW_ENVIRONMENT = "torch-env"
_SITE_PACKAGES = r"(?i)/lib(/python[\d.t]+)?/site-packages$"
_USER_SITE = r"/\.local/lib/python[\d.t]+/site-packages$|AppData.Roaming.Python"
_REQUIREMENT = re.compile(r"[A-Za-z0-9][\w.-]{0,200}(\[[\w,-]{1,200}\])?[\w\s.*+!<>=~,()]{0,200}", re.ASCII)
"""A name and a range. An option, a path or a URL in a package's name must not reach the installer as one."""


class Installer:
    """Writes the commands for one environment, which is to run on `machines`.

    `plain` commands are for a person to read or for a Dockerfile: one a line, with nothing downloaded beforehand.
    """

    def __init__(self, case: Case, machines: Sequence[Case] = (), plain: bool = False) -> None:
        self.case, self.env, self.machines, self.plain = case, case.env, machines or [case], plain
        self.windows = self.env.host.os == "windows"
        torch, python = self.env.distribution("torch"), self.env.python
        self.uses_uv = python.kind == "uv" or bool(torch and torch.installer == "uv")
        self.executable = python.executable
        self._prepared = False
        self._preparation: list[str] = []
        # What earlier steps have made of torch, which later ones must not undo.
        self._torch_version = public(torch.version) if torch else None
        self._cuda, self._torch_removed = case.build.cuda, False
        self._held_in_conda = [_conda_spec("torch", torch.version, torch.build)] if torch and torch.build else []
        """Or conda, to make room for another package, may swap torch for a CPU build."""
        self._left_conda: set[str] = set()

    def _prepare(self) -> list[str]:
        """What has to come once, before pip's first command."""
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
            return [each.line for each in self._conda("install", ["pip", *self._channels("torch")])]
        return [command([self.executable or "python", "-m", "ensurepip"], self.windows)] * (python.kind == "venv")

    @property
    def _needs_new_environment(self) -> bool:
        """A first torch belongs neither in the system's Python nor in the one that envaudit was installed into."""
        python = self.env.python
        unfit = python.externally_managed or python.chosen_by == "envaudit's own"
        return bool(unfit) and self.env.source == "live" and self.case.is_absent("torch") and not self.windows

    def _in_user_site(self, requirement: str) -> bool:
        """Without `--user`, pip may put the new copy where the old one hides it."""
        installed = self.env.distribution(requirement_name(requirement)) or self.env.distribution("torch")
        return bool(installed and re.search(_USER_SITE, installed.path or "")) and self.env.python.kind != "venv"

    def _pip(
        self, verb: str, options: Sequence[str], requirements: Iterable[str], index: str | None = None
    ) -> list[Action]:
        names = list(requirements)
        if not names:
            return []
        if odd := [name for name in names if not _REQUIREMENT.fullmatch(name)]:
            return [_by_hand(f"{verb.capitalize()} {' '.join(names)} by hand: {odd[0]!r} is no plain requirement")]
        if not self._prepared:
            self._prepared = True
            self._preparation += self._prepare()
        place = ["--user"] * (verb == "install" and not self.uses_uv and self._in_user_site(names[0]))
        place += ["--break-system-packages"] * bool(
            self.env.python.externally_managed and not self._needs_new_environment
        )
        if verb == "uninstall":
            return [Action(self._pip_line(verb, [*["-y"] * (not self.uses_uv), *place, *names]), removes=True)]
        wanted = [*names, *(["--index-url", index] if index else [])]
        name, rebuilt = requirement_name(names[0]), any(each.startswith("--no-binary") for each in options)
        variables = {}
        if rebuilt or source_build(name).pypi == "source":
            options = [*options, *_AGAINST_THIS_TORCH]
            variables = build_variables(name, self.machines, self._cuda, force=rebuilt)

        def building(verb: str, words: Sequence[str]) -> str:
            return with_variables(variables, self._pip_line(verb, words), self.windows)

        line = building(verb, [*place, *options, *wanted])
        same_files = [option for option in options if option != "--force-reinstall"]
        if self.uses_uv:  # It has no command that only downloads. This one fills its cache.
            return [Action(line, fetch=building(verb, ["--target", DOWNLOADS, *same_files, *wanted]), fetched=line)]
        # It fetches installed dependencies too, whose newest release may have no wheel for an older system.
        fetch = building("wheel", ["--prefer-binary", "--wheel-dir", DOWNLOADS, *same_files, *wanted])
        fetched = self._pip_line(verb, [*place, *options, *names, "--no-index", "--find-links", DOWNLOADS])
        return [Action(line, fetch=fetch, fetched=fetched)]

    def _pip_line(self, verb: str, words: Sequence[str]) -> str:
        executable = f"./{self.executable}" if self.executable and self.executable.startswith("-") else self.executable
        if not self.uses_uv:
            return command([executable or "python", "-m", "pip", verb, *words], self.windows)
        where = ["--python", executable] if executable else []
        return command(["uv", "pip", verb, *where, *(_UV_OPTIONS.get(word, word) for word in words)], self.windows)

    def _conda(self, verb: str, words: Sequence[str]) -> list[Action]:
        if not words:
            return []
        python, torch = self.env.python, self.env.distribution("torch")
        manager = python.manager if python.manager in ("mamba", "micromamba") else "conda"
        prefix = python.prefix
        if python.kind in ("venv", "uv") and torch and torch.installer == "conda":  # it sees its base's packages
            prefix = re.sub(_SITE_PACKAGES, "", torch.path or "") or prefix
        start = [manager, verb, "-y", *([f"--prefix={prefix}"] if prefix else [])]
        line = command([*start, *words], self.windows)
        if verb == "remove":
            return [Action(line, removes=True)]
        return [Action(line, fetch=command([*start, "--download-only", *words], self.windows))]

    def from_conda(self, name: str) -> bool:
        """As its record says. A paste has none: there, what conda's torch depends on is taken to be conda's too."""
        if name in self._left_conda:
            return False
        if installed := self.env.distribution(name):
            return installed.installer == "conda"
        listed = name in self.env.packages and name in ("torchtriton", *FOLLOWERS)
        return self.env.torch.installer == "conda" and (listed or name in ("torch", "mkl"))

    def _channels(self, name: str) -> list[str]:
        installed = self.env.distribution(name)
        channel = installed.channel if installed else "pytorch" if name != "mkl" else None
        return (
            ["-c", channel]
            if channel and re.fullmatch(r"\w[\w./-]*", channel) and not channel.startswith(("main", "pkgs/"))
            else []
        )

    def commands(self, change: Change) -> list[str]:
        actions = self._actions(change)
        first, self._preparation = self._preparation, []
        if self.plain:
            return first + [each.line for each in actions]
        return first + in_safe_order(actions, self.windows)

    def note_torch(self, change: Change) -> None:
        """Later steps build against the torch that this change brings, and hold it."""
        self._torch_removed |= "torch" in uninstalls(change, self.env)
        for pin in (pin for pin in change.pins if pin.name == "torch"):
            # With its tag, so that if this step fails, a later one does not take that release from PyPI.
            self._torch_version = pin.version
            self._cuda = change.torch.cuda if change.torch else tagged_cuda(pin.version)

    def _actions(self, change: Change) -> list[Action]:
        self.note_torch(change)
        if change.torch:
            return self._replace_torch(change.torch, change.pins)
        actions = [action for pin in change.pins for action in self._install_pin(pin)]
        actions += self._remove([each.subject for each in change.repairs if each.action == "uninstall"])
        install = self._install_asked if change.asked else self._install
        writers = {"install": install, "reinstall": self._reinstall, "rebuild": self._rebuild}
        for repair in change.repairs:
            actions += writers[repair.action](repair) if repair.action in writers else []
        return actions

    def _remove(self, names: Sequence[str]) -> list[Action]:
        by_conda = [_conda_name(name) for name in names if self.from_conda(name) and _REQUIREMENT.fullmatch(name)]
        by_pip = [name for name in names if not self.from_conda(name)]
        return self._conda("remove", ["--force", *by_conda] if by_conda else []) + self._pip("uninstall", [], by_pip)

    def _requirement(self, pin: Pin) -> str:
        """`==2.8.0` is already met by an installed `2.8.0+cpu`; `===2.8.0` is not."""
        installed = self.env.torch.version if pin.name == "torch" else self.env.packages.get(pin.name)
        same_release = not local_tag(pin.version) and installed != pin.version == public(installed or "")
        return f"{pin.name}==={pin.version}" if same_release else str(pin)

    def _is_installed(self, pin: Pin) -> bool:
        """As far as pip can see: it would leave this alone."""
        installed = self.env.distribution(pin.name)
        return (installed.version if installed else self.env.packages.get(pin.name)) == pin.version

    def _install_pin(self, pin: Pin) -> list[Action]:
        if pin.name == "torch":  # a what-if's, which the matrices do not list
            removal = self._remove(["torch"] if self.from_conda("torch") else [])
            self._left_conda |= {"torch"} if removal else set()
            return removal + self._pip("install", [], [self._requirement(pin)], pin.index_url)
        if self.from_conda("torch") and (pin.name in TAGGED or (self.from_conda(pin.name) and pin.name != "xformers")):
            return self._install_from_conda(pin)
        removal = self._remove([pin.name]) if self.from_conda(pin.name) else []
        again = ["--force-reinstall"] * (self._is_installed(pin) and not removal)
        return removal + self._pip("install", [*again, "--no-deps"], [self._requirement(pin)], pin.index_url)

    def _install_from_conda(self, pin: Pin) -> list[Action]:
        """Only conda's builds of a companion fit conda's torch. It still counts a copy that pip has written over."""
        removal = [] if self.from_conda(pin.name) else self._remove([pin.name])
        copies = (each for each in self.env.distributions if each.name == pin.name and each.installer == "conda")
        recorded = next(
            (each for each in copies if each.shadowed and series(each.version) == series(pin.version)), None
        )
        if recorded:
            words = ["--force-reinstall", _conda_spec(pin.name, recorded.version, recorded.build)]
        elif held := self._held_in_conda:  # a channel may lack the very release, and conda knows which one fits
            words = [_conda_spec(pin.name, dotted(numbers(pin.version)[:2])), *held]
        else:
            words = [_conda_spec(pin.name, pin.version)]
        return removal + self._conda("install", [*words, *self._channels("torch")])

    def _replace_torch(self, torch: Candidate, pins: Sequence[Pin]) -> list[Action]:
        channel = self._channels("torch")[1:] if self.from_conda("torch") else []
        if channel == ["pytorch"] and torch.cuda and torch.release.torch[:2] <= LAST_OFFICIAL_CONDA:
            modern = torch.release.torch >= _FIRST_WITH_PYTORCH_CUDA
            cuda = f"{'pytorch-cuda' if modern else 'cudatoolkit'}={dotted(torch.cuda)}"
            # Left to itself, conda takes an MKL that these builds cannot load: see libraries/mkl-ijit-symbol.
            mkl = ["mkl<2024.1"] * (torch.release.torch < (2, 5) and not self.windows)
            by_conda = [pin for pin in pins if known_package(pin.name).conda_names]
            specs = [_conda_spec(pin.name, pin.version) for pin in by_conda]
            channels = ["-c", "pytorch", "-c", "nvidia" if modern else "conda-forge"]
            # cpuonly has no files to lose, and while it is there conda can neither solve nor fetch a CUDA build.
            # It goes in a command of its own, since conda fails when asked again to remove it.
            mutex = self._conda("remove", ["--force", "cpuonly"] if "cpuonly" in self.env.packages else [])
            self._preparation += [each.line for each in mutex]
            self._held_in_conda = [_conda_spec("torch", torch.version), cuda]
            swap = [Action(each.line) for each in self._conda("install", [*specs, cuda, *mkl, *channels])]
            return swap + [action for pin in pins if pin not in by_conda for action in self._install_pin(pin)]
        # PyTorch's conda channel has ended, so conda's packages make way for wheels.
        in_the_way = [
            pin.name for pin in pins if self.from_conda(pin.name) or (pin.name == "torch" and self._is_installed(pin))
        ]
        parts = [name for name in _PARTS_OF_CONDAS_TORCH if self.from_conda(name) and self.from_conda("torch")]
        actions = self._remove([*in_the_way, *parts, *self._would_be_overwritten(torch)])
        self._left_conda |= {name for name in in_the_way if self.from_conda(name)}
        together = [pin for pin in pins if pin.index_url == torch.index_url]
        wanted = [str(pin) if pin.name in in_the_way else self._requirement(pin) for pin in together]
        actions += self._pip("install", [], wanted, torch.index_url)
        for index in dict.fromkeys(pin.index_url for pin in pins if pin not in together):
            actions += self._pip("install", ["--no-deps"], (str(pin) for pin in pins if pin.index_url == index), index)
        return actions

    def _would_be_overwritten(self, torch: Candidate) -> list[str]:
        """Wheels that the new torch's own would write over. Removed later, they would take its files with them."""
        wheels = {name: match[2] for name in self.env.packages if (match := re.fullmatch(SHARED_PATHS, name))}
        mixed = bool(torch.cuda) and any(major != str((torch.cuda or (0,))[0]) for major in wheels.values())
        tritons = ["pytorch-triton", "triton"] if "pytorch-triton" in self.env.packages else []
        return [name for name in (*(wheels if mixed else ()), *tritons) if name in self.env.packages]

    def _install_asked(self, repair: Repair) -> list[Action]:
        """The audit knows nothing of what this release requires, and judged it beside the present torch."""
        name = requirement_name(repair.subject)
        if source_build(name).pypi == "none":
            return [_by_hand(f"Install {repair.subject} from its makers' source: PyPI's {name} is another package")]
        self._torch_version = self._torch_version or public(self.env.torch.version or "")
        without_torch = self._torch_removed or comes_with_torch(name)
        return self._install(repair, hold_torch=not without_torch)

    def _install(self, repair: Repair, hold_torch: bool = False) -> list[Action]:
        name = requirement_name(repair.subject)
        by_conda = self.from_conda(name) and _REQUIREMENT.fullmatch(repair.subject)
        if by_conda and "torch" not in self._left_conda:  # Afterwards, any solving by conda may bring its torch back.
            return self._conda("install", [repair.subject, *self._held_in_conda, *self._channels(name)])
        removal = self._remove([name]) if by_conda else []
        # A newer release may require a newer torch. Then pip is to refuse, and not to swap torch unasked.
        installed = self.env.distribution(name)
        needs_torch = hold_torch or (installed and "torch" in map(requirement_name, installed.requires))
        held = [f"torch=={self._torch_version}"] if needs_torch and self._torch_version else []
        return removal + self._pip("install", [], [repair.subject.partition(";")[0].strip(), *held])

    def _reinstall(self, repair: Repair) -> list[Action]:
        name, installed = repair.subject, self.env.distribution(repair.subject)
        version = repair.value or (installed.version if installed else version_after(repair, self.env))
        if name == "triton" and local_tag(version) and self.case.build.release:  # a nightly's, which no index keeps
            version = self.case.build.release.triton or version
        if self.from_conda(name) and _REQUIREMENT.fullmatch(name):
            spec = _conda_spec(name, version, installed.build if installed else None)
            alone = ["--no-deps"] * ("torch" in self._left_conda)
            return self._conda("install", ["--force-reinstall", *alone, spec, *self._channels(name)])
        tag = local_tag(version)
        private = bool(installed and installed.url) or (bool(tag) and not re.fullmatch(r"cpu|cu[0-9]+", tag))
        if private and not repair.value:
            return [_by_hand(f"Reinstall {name} {version} from where it came", installed)]
        index = PYTORCH_INDEX + "nightly/" * is_prerelease(version) + tag if tag else None
        build = builds.installed(self.case)
        if build and tag == build.tag and is_private(build.index_url):
            index = build.index_url
        return self._pip(
            "install", ["--force-reinstall", "--no-deps"], [f"{name}=={version}" if version else name], index
        )

    def _rebuild(self, repair: Repair) -> list[Action]:
        """Only what is known to have come from an index is fetched by name: PyPI's `apex` is a stranger's package."""
        name, installed = repair.subject, self.env.distribution(repair.subject)
        options, pypi = ["--force-reinstall", "--no-deps"], source_build(name).pypi
        if missing := missing_compiler(name, self.case, self._cuda):
            self._preparation.append(comment(missing))
        from_index = installed and installed.installer in ("pip", "uv") and not installed.url and not installed.editable
        if pypi == "none" or not (from_index or (pypi == "source" and not (installed and installed.editable))):
            how = self.for_building(name, f"pip install {' '.join([*options, *_AGAINST_THIS_TORCH])} SOURCE")
            return [_by_hand(f"Rebuild {name} against this torch ({how})", installed)]
        version = version_after(repair, self.env)
        return self._pip("install", [*options, f"--no-binary={name}"], [f"{name}=={version}" if version else name])

    def for_building(self, name: str, line: str) -> str:
        """A command, with the variables that make it compile this package."""
        return with_variables(build_variables(name, self.machines, self._cuda, force=True), line, self.windows)


def _by_hand(what: str, installed: Distribution | None = None) -> Action:
    return Action(comment(what + (f": {installed.url}" if installed and installed.url else "")))


def _conda_spec(name: str, version: str | None, build: str | None = None) -> str:
    """conda-forge's pytorch 2.1.2 tells Python that it is 2.1.2.post104."""
    release = re.sub(r"\.post[0-9]+$", "", public(version or ""))
    return "=".join(filter(None, [_conda_name(name), release, build if release else None]))


def _conda_name(name: str) -> str:
    return "pytorch" if name == "torch" else name
