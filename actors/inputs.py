"""A task's input, as pieces of chunks, whether it is read from a source or sent by other tasks."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from raypipe.actors.protocol import Order
from raypipe.actors.row_loop import RowLoop
from raypipe.core import origins as orig
from raypipe.core import parcel as parcels
from raypipe.core.block import Block, Chunk
from raypipe.core.failures import FailureBatch
from raypipe.core.spill import Reread
from raypipe.core.step import Exchange, Operation
from raypipe.io.source import Piece, Source


def in_range(exchange: Exchange, handles: Sequence[Any], low: Any, high: Any) -> Iterator[Block]:
    """The rows of a shuffle's range. Only one whole object is held at a time."""
    for handle in handles:
        for parcel in parcels.fetch(handle):
            mask = None if high is None else exchange.below(parcel, high)
            if low is not None:
                above = ~exchange.below(parcel, low)
                mask = above if mask is None else mask & above
            if mask is None or mask.any():
                yield (parcel if mask is None else parcel.keep(mask)).block


class Input:
    def __init__(self, op: Operation, order: Order, loop: RowLoop, receives: bool) -> None:
        self._op, self._order, self._loop, self._receives = op, order, loop, receives
        self.is_source = isinstance(op, Source)
        # Whether blocks come out of the root step. If not, they have yet to go through it.
        self.is_loaded = self.is_source or receives
        self._only = {piece.number: piece.only for piece in order.pieces if piece.only is not None}
        if self.is_source:
            self.weights = [piece.weight for piece in order.pieces]
        else:
            self.weights = [1] if receives else [1] * len(order.inputs[0])

    def chunks(self, index: int) -> Iterator[Chunk]:
        op, order = self._op, self._order
        if isinstance(op, Source):
            piece = order.pieces[index]
            for chunk in op.chunks(piece, self._loop):
                yield chunk if piece.only is None else _only(chunk, piece)
        elif self._receives:
            assert isinstance(op, Exchange)
            sides = [Reread(partial(in_range, op, side, *order.bounds)) for side in order.inputs]
            yield from op.read(sides, self._loop, *order.detail)
        else:
            blocks = [parcel.block for parcel in parcels.fetch(order.inputs[0][index])]
            total, passed = sum(map(len, blocks)), 0
            for block in blocks:
                passed += len(block)
                yield Chunk(len(block), block.slice, passed / total)

    def asked_for(self, batch: FailureBatch) -> FailureBatch:
        """Where only some of a piece's records are wanted, the others' failures do not count."""
        number = orig.piece_of(batch.origins[0, orig.PLACE])
        only = self._only.get(int(number))
        return batch if only is None else batch.keep(_is_among(batch.origins, only))


def _is_among(origins: orig.Origins, indexes: Any) -> Any:
    return np.isin(origins[:, orig.PLACE] & orig.INDEX_MASK, indexes)


def _only(chunk: Chunk, piece: Piece) -> Chunk:
    def load(start: int, stop: int) -> Block:
        block = chunk.load(start, stop)
        return block.keep(_is_among(block.origins, piece.only))

    return Chunk(chunk.count, load, chunk.share)
