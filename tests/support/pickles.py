"""Finding pickles anywhere in stored files, without knowing those files' format."""

import pickletools
import re
from pathlib import Path

_NAMES_CODE = ("STACK_GLOBAL", "GLOBAL", "INST")


def pickles_in(folder):
    """The operations of each pickle that begins somewhere in a file."""
    for file in filter(Path.is_file, Path(folder).rglob("*")):
        content = file.read_bytes()
        for start in re.finditer(rb"\x80[\x04\x05]\x95", content):
            try:
                yield list(pickletools.genops(content[start.start() :]))
            except ValueError:  # other bytes that begin alike
                continue


def pickled_modules(folder):
    """The packages whose classes or functions some pickle names."""
    found = set()
    for operations in pickles_in(folder):
        texts = []
        for operation, argument, _ in operations:
            if operation.name in _NAMES_CODE:
                found.add((argument or texts[-2]).partition(".")[0])
            elif "UNICODE" in operation.name:
                texts.append(argument)
                # A name that was used before is given by number, so any mention of ours counts.
                found.update(re.findall(r"^(raypipe)\.", argument))
    return found
