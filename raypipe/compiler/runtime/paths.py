"""The functions of `os.path` that look only at text, as they are on POSIX."""

import posixpath

from raypipe.compiler.runtime.declaring import implements, separate
from raypipe.compiler.runtime.primitives import decline, unrolled, utf8
from raypipe.compiler.runtime.text.scanning import cut, rest
from raypipe.compiler.runtime.text.searching import last_place


def _name_start(path: str) -> int:
    return last_place(utf8(path), utf8("/")) + 1


@implements(posixpath.basename)
def basename(path: str, /) -> str:
    return rest(path, _name_start(path))


@implements(posixpath.dirname)
def dirname(path: str, /) -> str:
    folder = cut(path, 0, _name_start(path))
    return folder.rstrip("/") or folder


@implements(posixpath.split)
def split(path: str, /) -> tuple[str, str]:
    return dirname(path), basename(path)


@implements(posixpath.splitext)
def splitext(path: str, /) -> tuple[str, str]:
    dot = _extension_start(path)
    return cut(path, 0, dot), rest(path, dot)


@separate
def _extension_start(path: str) -> int:
    data = utf8(path)
    dot = last_place(data, utf8("."))
    # Dots at the start of a name begin no extension.
    for at in range(_name_start(path), dot):
        if data[at] != ord("."):
            return dot
    return len(data)


@implements(posixpath.isabs)
def isabs(path: str, /) -> bool:
    return path.startswith("/")


@implements(posixpath.join)
def join(path: str, /, *names: object) -> str:
    for name in unrolled(names):
        if not isinstance(name, str):
            decline()
        path = _joined(path, name)
    return path


@separate
def _joined(path: str, name: str) -> str:
    if isabs(name) or not path:
        return name
    return path + name if path.endswith("/") else f"{path}/{name}"


@implements(posixpath.normpath)
@separate
def normpath(path: str, /) -> str:
    # Some versions stop at a null character.
    if "\0" in path:
        decline()
    slashes = len(utf8(path)) - len(utf8(path.lstrip("/")))
    names: list[str] = []
    for name in path.split("/"):
        if name != "..":
            if name and name != ".":
                names.append(name)
        elif names and names[-1] != "..":
            names.pop()
        elif slashes == 0:
            names.append(name)
    root = cut(path, 0, 1 if slashes > 2 else slashes)
    return root + "/".join(names) or "."
