"""Whether bytes are UTF-8, a chunk at a time."""

from raypipe.compiler.runtime.characters import start_before
from raypipe.compiler.runtime.declaring import separate
from raypipe.compiler.runtime.primitives import MASK_BYTES, Bytes, among, chunk_at
from raypipe.compiler.runtime.text.scanning import WHOLE_MASK, continuing


@separate
def surely_utf8_until(data: Bytes, start: int) -> int:
    """The end if all from `start` is UTF-8, and else a character's start just before the fault."""
    # Bits for the bytes that must continue a character, and for second bytes that must not be in
    # each third of their range. They run over into the next chunk.
    needed = not_low = not_middle = not_high = 0
    for at in range(start, len(data) + 1, MASK_BYTES):
        chunk = chunk_at(data, at)
        if among(chunk, 0x80, 0xFF) | needed == 0:
            continue
        threes, fours = among(chunk, 0xE0, 0xFF), among(chunk, 0xF0, 0xFF)
        needed |= among(chunk, 0xC0, 0xFF) << 1 | threes << 2 | fours << 3
        faults = (needed & WHOLE_MASK) ^ continuing(chunk) | among(chunk, 0xC0, 0xC1)
        if threes | not_low | not_high:
            # These leads could start a form that is too long, a surrogate, or too high a code.
            e0, ed = among(chunk, 0xE0, 0xE0) << 1, among(chunk, 0xED, 0xED) << 1
            f0, f4 = among(chunk, 0xF0, 0xF0) << 1, among(chunk, 0xF4, 0xF4) << 1
            not_low, not_middle = not_low | e0 | f0, not_middle | e0 | f4
            not_high |= ed | f4
            faults |= not_low & among(chunk, 0x80, 0x8F) | not_middle & among(chunk, 0x90, 0x9F)
            faults |= not_high & among(chunk, 0xA0, 0xBF) | among(chunk, 0xF5, 0xFF)
        if faults:
            return start_before(data, at) if at > start else start
        needed, not_low = needed >> MASK_BYTES, not_low >> MASK_BYTES
        not_middle, not_high = not_middle >> MASK_BYTES, not_high >> MASK_BYTES
    return len(data)
