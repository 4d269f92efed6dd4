"""Embed lines of text in batches, with a model that each actor loads once.

    pip install ".[embeddings]"
    python examples/embeddings.py [TEXT_FILES]

To use GPUs, pass gpus=1 to map_batches.
"""

import sys
from pathlib import Path

import samples

import raypipe as rp


class Embed:
    def __init__(self, model):
        # Imported here, so that only the actors pay for loading PyTorch.
        from sentence_transformers import SentenceTransformer

        self.model = SentenceTransformer(model)

    def __call__(self, texts):
        return self.model.encode(list(texts), normalize_embeddings=True, show_progress_bar=False)


def main(source):
    embedded = (
        rp.read_text(source)
        .filter(rp.col("text") != "")
        .map_batches(
            rp.capture(Embed, model="sentence-transformers/all-MiniLM-L6-v2"),
            inputs=["text"],
            outputs={"embedding": rp.Tensor("float32", (384,))},
            batch_size=128,
        )
    )
    print(embedded.write_parquet("out/embeddings/vectors", mode="overwrite", executor="ray"))


if __name__ == "__main__":
    main(sys.argv[1:] or samples.python_manual(Path("out/embeddings/input")))
