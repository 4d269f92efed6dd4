"""The code for a chunk: bytes in a vector register, and a bit for each that belongs to it."""

from raypipe.compiler import ir
from raypipe.compiler import types as t
from raypipe.compiler.lowering.context import Lowering
from raypipe.compiler.runtime.primitives import MASK_BYTES, Chunk
from raypipe.compiler.types import Value

LANES = f"<{MASK_BYTES} x i8>"
CHUNK = t.Scalar(Chunk, (LANES, "i64"))
_FLAGS = f"<{MASK_BYTES} x i1>"
_LEAST_PAGE = 4096


def load(cx: Lowering, start: str, left: str) -> Value:
    """Bytes past the end are loaded, and ignored, only if they are on a page that it reaches."""
    size = cx.outside("i64", "llvm.umin.i64", f"i64 {left}", f"i64 {MASK_BYTES}")
    address = cx.op(f"ptrtoint ptr {start} to i64")
    # The first byte of a page is left out, as that may be the end of the data.
    in_page = cx.op(f"and i64 {cx.op(f'sub i64 {address}, 1')}, {_LEAST_PAGE - 1}")
    is_safe = cx.op(f"icmp ult i64 {in_page}, {_LEAST_PAGE - MASK_BYTES}")
    usual, rare, end = cx.new_block(), cx.new_block(), cx.new_block()
    cx.do(f"br i1 {is_safe}, label %{usual.name}, label %{rare.name}{ir.LIKELY}")
    ways = []

    def arrive(lanes: str) -> None:
        ways.append(f"[{lanes}, %{cx.block.name}]")
        cx.do(f"br label %{end.name}")

    cx.block = usual
    arrive(_lanes_at(cx, start))
    cx.block = rare
    arrive(_near_a_page_end(cx, address, size))
    cx.block = end
    lanes = cx.op(f"phi {LANES} {', '.join(ways)}")
    return Value(CHUNK, (lanes, cx.op(f"sub i64 {cx.op(f'shl i64 1, {size}')}, 1")))


def _lanes_at(cx: Lowering, start: str) -> str:
    # So that LLVM assumes nothing from the size of what it points into.
    return cx.load(LANES, cx.outside("ptr", "llvm.launder.invariant.group.p0", f"ptr {start}"))


def _near_a_page_end(cx: Lowering, address: str, size: str) -> str:
    """From the aligned blocks that hold its first and last bytes, neither of which spans pages."""
    spare = cx.op(f"alloca [2 x {LANES}]", cx.entry)
    is_empty = cx.op(f"icmp eq i64 {size}, 0")
    last = cx.op(f"add i64 {address}, {cx.op(f'sub i64 {size}, 1')}")
    for index, byte in enumerate((address, last)):
        block = cx.op(f"inttoptr i64 {cx.op(f'and i64 {byte}, {-MASK_BYTES}')} to ptr")
        source = cx.op(f"select i1 {is_empty}, ptr {spare}, ptr {block}")
        cx.store(LANES, cx.op(f"freeze {LANES} {cx.load(LANES, source)}"), spare, index)
    return cx.load(LANES, cx.at(spare, cx.op(f"and i64 {address}, {MASK_BYTES - 1}")))


def _in_each(cx: Lowering, word: str) -> str:
    if word.isdigit():
        return f"splat (i8 {int(word) & 0xFF})"
    one = cx.op(f"insertelement {LANES} undef, i8 {cx.op(f'trunc i64 {word} to i8')}, i32 0")
    firsts = f"<{MASK_BYTES} x i32> zeroinitializer"
    return cx.op(f"shufflevector {LANES} {one}, {LANES} undef, {firsts}")


def _flags(cx: Lowering, lanes: str, low: str, high: str) -> str:
    if low == high:
        return cx.op(f"icmp eq {LANES} {lanes}, {_in_each(cx, low)}")
    above = cx.op(f"sub {LANES} {lanes}, {_in_each(cx, low)}")
    return cx.op(f"icmp ule {LANES} {above}, {_in_each(cx, cx.op(f'sub i64 {high}, {low}'))}")


def bits(cx: Lowering, lanes: str, low: str, high: str) -> str:
    packed = cx.op(f"bitcast {_FLAGS} {_flags(cx, lanes, low, high)} to i{MASK_BYTES}")
    return cx.op(f"zext i{MASK_BYTES} {packed} to i64")


def among(cx: Lowering, lanes: str, own: str, low: str, high: str) -> Value:
    return Value(t.INT, (cx.op(f"and i64 {bits(cx, lanes, low, high)}, {own}"),))


def flipped(cx: Lowering, lanes: str, own: str, low: str, high: str, change: str) -> Value:
    flags, each = _flags(cx, lanes, low, high), _in_each(cx, change)
    changes = cx.op(f"select {_FLAGS} {flags}, {LANES} {each}, {LANES} zeroinitializer")
    return Value(CHUNK, (cx.op(f"xor {LANES} {lanes}, {changes}"), own))


def first_word(cx: Lowering, lanes: str, own: str) -> Value:
    words = f"<{MASK_BYTES // 8} x i64>"
    word = cx.op(f"extractelement {words} {cx.op(f'bitcast {LANES} {lanes} to {words}')}, i32 0")
    size = cx.outside("i64", "llvm.ctpop.i64", "i64 " + cx.op(f"and i64 {own}, 255"))
    # In two steps, since a shift by 64 is not defined.
    half = cx.op(f"shl i64 {size}, 2")
    others = cx.op(f"shl i64 {cx.op(f'shl i64 -1, {half}')}, {half}")
    return Value(t.INT, (cx.op(f"and i64 {word}, {cx.op(f'xor i64 {others}, -1')}"),))
