"""Input for the examples when you give them none."""

from pathlib import Path
from pydoc_data.topics import topics


def python_manual(folder: Path) -> Path:
    """Python's language reference, a paragraph to a line. Its topics overlap, so many repeat."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in topics.items():
        lines = [paragraph.replace("\n", " ") + "\n" for paragraph in text.split("\n\n")]
        (folder / f"{name}.txt").write_text("".join(lines), encoding="utf-8")
    return folder


def pictures(folder: Path) -> Path:
    """Twelve pictures of different sizes, of which 07.jpg is cut off halfway."""
    from PIL import Image

    folder.mkdir(parents=True, exist_ok=True)
    for number in range(12):
        size = (320 + 20 * number, 240)
        grey = Image.effect_mandelbrot(size, (-2, -1.2, 1, 1.2), 10 + 5 * number)
        colours = [grey, grey.rotate(30 * number), Image.linear_gradient("L").resize(size)]
        Image.merge("RGB", colours).save(folder / f"{number:02}.jpg")
    whole = (folder / "07.jpg").read_bytes()
    (folder / "07.jpg").write_bytes(whole[: len(whole) // 2])
    return folder
