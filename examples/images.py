"""Image files to normalised tensors in Parquet. A corrupt file is reported, and costs one row.

python examples/images.py [IMAGES]
"""

import sys
from pathlib import Path

import samples

import raypipe as rp
from raypipe.transforms import decode_image, normalize, resize

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225], "scale": 1 / 255}


def main(source):
    tensors = (
        rp.read_files(source)
        .map(decode_image, inputs=["bytes"], outputs=["image"])
        .map(rp.capture(resize, size=(224, 224)), inputs=["image"], outputs=["image"])
        .map(
            rp.capture(normalize, **IMAGENET),
            inputs=["image"],
            outputs={"image": rp.Tensor("float32", (224, 224, 3))},
        )
        .drop("bytes")
    )
    print(tensors.write_parquet("out/images/tensors", mode="overwrite", max_failures=0.1))


if __name__ == "__main__":
    main(sys.argv[1:] or samples.pictures(Path("out/images/input")))
