"""`--image`: a `docker save` archive or an OCI layout, read without a daemon and without running any of it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from envaudit.files import FileSystem
from envaudit.machine.entrypoint import Launch, read_variables
from envaudit.machine.image.archive import Archive, Progress
from envaudit.machine.image.choose_image import choose
from envaudit.machine.image.layers import ImageFileSystem
from envaudit.machine.image.manifest import Manifest, read_manifests, strings
from envaudit.machine.root import collect_unstarted
from envaudit.machine.software import Follow
from envaudit.model.errors import InputError
from envaudit.model.snapshot import Environment


def collect_image(
    path: Path,
    python: str | None = None,
    platform: str | None = None,
    progress: Progress | None = None,
    follow: Follow | None = None,
) -> Environment:
    """The software half of a snapshot. `path` may end in `:NAME`, or be `-` for standard input.

    `progress` gets the bytes done and the bytes in all, in the calling thread. It starts again from zero once a
    compressed archive has been written out.
    """
    with open_image(path, platform, progress) as (fs, manifest):
        reference = manifest.names[0] if manifest.names else path.name
        return collect_unstarted(fs, _launch(manifest), python, "image", reference, manifest.machine or None, follow)


@contextmanager
def open_image(
    path: Path, platform: str | None = None, progress: Progress | None = None
) -> Iterator[tuple[FileSystem, Manifest]]:
    """The image's files, every layer verified."""
    file, name = _split_name(str(path))
    progress = progress or (lambda done, total: None)
    with ExitStack() as resources:
        try:
            archive = Archive(file, resources, progress)
            manifest = choose(archive, read_manifests(archive), name, platform)
            _launch(manifest)  # Malformed settings are refused before the long read.
            fs = ImageFileSystem(archive, manifest.layers, resources, progress)
        except (InputError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            hint = "; save an image first, with `docker save -o FILE`" if isinstance(error, FileNotFoundError) else ""
            raise InputError(f"cannot read the image {file}: {cause}{hint}") from None
        yield fs, manifest


def _split_name(path: str) -> tuple[str, str | None]:
    """`app.tar:team/app:1.0` is the image `team/app:1.0` in `app.tar`."""
    if not os.path.exists(path):
        for index, character in enumerate(path):
            if character == ":" and (path[:index] == "-" or os.path.exists(path[:index])):
                return path[:index], path[index + 1 :]
    return path, None


def _launch(manifest: Manifest) -> Launch:
    settings = manifest.settings
    folder = settings.get("WorkingDir")
    command = strings(settings, "Entrypoint") + strings(settings, "Cmd")
    variables, user = read_variables(strings(settings, "Env")), str(settings.get("User") or "")
    return Launch(variables, folder if isinstance(folder, str) else "/", tuple(command), user)
