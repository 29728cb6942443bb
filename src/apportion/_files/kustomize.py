"""Folders that Kustomize renders."""

from collections.abc import Iterator
from pathlib import Path

from apportion._files.text import errors_naming, read_utf8
from apportion._model.errors import InputError

KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")


def kustomization_in(folder: Path) -> Path | None:
    return next((folder / name for name in KUSTOMIZATIONS if (folder / name).is_file()), None)


def render(folder: Path) -> bytes:
    """The folder's objects, as YAML."""
    import shutil

    from apportion._files.programs import output_of

    # An absolute path cannot be taken for an option or a URL.
    if shutil.which("kustomize"):
        return output_of("kustomize", "build", str(folder.absolute()))
    if shutil.which("kubectl"):
        return output_of("kubectl", "kustomize", str(folder.absolute()))
    raise InputError("has a kustomization, and neither kustomize nor kubectl is on the PATH")


def without_included(paths: list[Path]) -> list[Path]:
    """Of files and Kustomize folders, those that none of the kustomizations includes."""
    included: set[Path] = set()
    pending = [path for path in paths if path.is_dir()]
    while pending:
        for path in _included_by(pending.pop()):
            if path not in included:
                included.add(path)
                pending += [path] if path.is_dir() else []
    if not included:
        return paths
    return [
        path for path in paths if included.isdisjoint([path.resolve(), *path.resolve().parents])
    ] or paths


def _included_by(folder: Path) -> Iterator[Path]:
    from apportion._files.yaml_reader import parse_yaml

    if file := kustomization_in(folder):
        with errors_naming(file):
            values = parse_yaml(read_utf8(file)).values
        for field in ("resources", "bases", "components"):
            names = values[0].get(field) if values and isinstance(values[0], dict) else None
            for name in names if isinstance(names, list) else ():
                if isinstance(name, str) and "\0" not in name:
                    yield (folder / name).resolve()
