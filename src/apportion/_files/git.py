"""A file or folder as it was at a revision of its git repository."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from apportion._files.kustomize import KUSTOMIZATIONS
from apportion._files.programs import output_of
from apportion._files.text import errors_naming
from apportion._model.errors import InputError

_LINK, _SUBMODULE = b"120000", b"160000"


@contextmanager
def checked_out(revision: str, path: str) -> Iterator[Path]:
    """Where a copy of the path is for now. If the revision lacks it, nothing is there.

    The repository, its index and its working tree are not changed. An InputError names a file of
    the copy as `REVISION:PATH`.
    """
    with TemporaryDirectory(prefix="apportion-") as temporary:
        tree = Path(temporary, "tree")
        with errors_naming(path):
            copy = _check_out(revision, Path(path).resolve(), tree)
        try:
            yield copy
        except InputError as error:
            error.file = error.file.replace(f"{tree}{os.sep}", f"{revision}:")
            error.file = error.file.replace(str(tree), f"{revision}:")
            error.problem = error.problem.replace(f"{tree}{os.sep}", f"{revision}:")
            raise


def _check_out(revision: str, path: Path, tree: Path) -> Path:
    env = os.environ | {
        "GIT_INDEX_FILE": str(tree.with_name("index")),
        "GIT_LITERAL_PATHSPECS": "1",
    }

    def git(*arguments: str, given: bytes = b"") -> bytes:
        settings = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
        return output_of("git", "-C", str(top), *settings, *arguments, given=given, env=env)

    top = next(each for each in (path, *path.parents) if each.is_dir())
    top = Path(os.fsdecode(git("rev-parse", "--show-toplevel").removesuffix(b"\n"))).resolve()
    inside = path.relative_to(top)
    try:
        found = git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{tree}}")
    except InputError:
        problem = f"its repository has no revision {revision!r}; a shallow clone may need git fetch"
        raise InputError(problem) from None
    git("read-tree", found.decode().strip())
    names, reaches_out = [], False
    for entry in filter(None, git("ls-files", "--stage", "-z", "--", str(inside)).split(b"\0")):
        mode, name = entry[:6], entry.partition(b"\t")[2]
        if mode == _SUBMODULE:
            problem = f"holds the submodule {os.fsdecode(name)}, whose past --git cannot read"
            raise InputError(f"{problem}; check out both sides, and name them as OLD and NEW")
        names.append(name)
        reaches_out |= mode == _LINK or PurePosixPath(os.fsdecode(name)).name in KUSTOMIZATIONS
    which = ("--all",) if reaches_out else ("-z", "--stdin")
    git("checkout-index", f"--prefix={tree}{os.sep}", *which, given=b"\0".join(names))
    return tree / inside
