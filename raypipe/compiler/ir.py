"""LLVM's assembly, written as text, which is many times quicker than through its builders."""

import itertools
import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from raypipe.compiler import buffers

LIKELY = ", !prof !0"
_PREAMBLE = '!0 = !{!"branch_weights", i32 2000, i32 1}'


def float_literal(value: float) -> str:
    return f"0x{struct.unpack('<Q', struct.pack('<d', value))[0]:016X}"


def pointer_literal(address: int) -> str:
    return f"inttoptr (i64 {address} to ptr)"


def typed(parts: Sequence[str], registers: Sequence[str]) -> list[str]:
    return [f"{part} {register}" for part, register in zip(parts, registers)]


class Module:
    """Functions that are compiled together, and the memory that they refer to."""

    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}
        self.declarations: dict[str, str] = {}
        self.kept: list[Any] = []
        self._texts: dict[bytes, str] = {}

    def declare(self, result: str, name: str, parameters: Sequence[str]) -> None:
        self.declarations[name] = f"declare {result} @{name}({', '.join(parameters)}) nounwind"

    def include(self, other: "Module") -> None:
        self.definitions |= other.definitions
        self.declarations |= other.declarations
        self.kept += other.kept
        self._texts |= other._texts

    def address_of(self, data: Any) -> int:
        """Of bytes or an array, which then last as long as the code."""
        array = buffers.guarded(np.frombuffer(data, np.uint8) if type(data) is bytes else data)
        self.kept.append(array)
        return int(array.ctypes.data)

    def text(self, data: bytes) -> str:
        """LLVM is shown short constants, so that it can compare and copy them in registers."""
        if data not in self._texts:
            is_short = len(data) <= 64
            name = f"@text.{data.hex()}"
            self._texts[data] = name if is_short else pointer_literal(self.address_of(data))
        return self._texts[data]

    def __str__(self) -> str:
        texts = (
            f'{name} = private unnamed_addr constant [{len(data)} x i8] c"{_escaped(data)}"'
            for data, name in self._texts.items()
            if name.startswith("@")
        )
        declared = (line for n, line in self.declarations.items() if n not in self.definitions)
        return "\n".join([*texts, *declared, *self.definitions.values(), _PREAMBLE])


def _escaped(data: bytes) -> str:
    return "".join(f"\\{byte:02X}" for byte in data)


class TooMuchCode(Exception):
    """Inlining can make code grow exponentially."""


class Block:
    __slots__ = ("lines", "name")

    def __init__(self, name: str) -> None:
        self.name, self.lines = name, list[str]()


class Function:
    """One function's blocks. Instructions are added to `block`."""

    most_blocks = math.inf

    def __init__(self, module: Module) -> None:
        self.module, self._blocks, self._numbers = module, list[Block](), itertools.count()
        self.entry = self.new_block()  # for what is done once, however late it is asked for
        self.block = self._first = self.new_block()

    @property
    def size(self) -> int:
        return sum(len(block.lines) for block in self._blocks)

    def new_block(self) -> Block:
        if len(self._blocks) > self.most_blocks:
            raise TooMuchCode
        self._blocks.append(Block(f"b{len(self._blocks)}"))
        return self._blocks[-1]

    def new_register(self) -> str:
        return f"%r{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self.block.lines.append(instruction)

    def op(self, instruction: str, block: Block | None = None) -> str:
        register = f"%r{next(self._numbers)}"
        (block or self.block).lines.append(f"{register} = {instruction}")
        return register

    def outside(self, result: str, name: str, *arguments: str) -> str:
        """Call a function of LLVM's, C's or Python's, with arguments such as "i64 %r1"."""
        self.module.declare(result, name, [argument.split()[0] for argument in arguments])
        call = f"call {result} @{name}({', '.join(arguments)})"
        if result != "void":
            return self.op(call)
        self.do(call)
        return ""

    def at(self, pointer: str, index: str | int, item: str = "i8") -> str:
        if index == 0:
            return pointer
        return self.op(f"getelementptr {item}, ptr {pointer}, i64 {index}")

    def load(self, item: str, pointer: str, index: str | int = 0) -> str:
        return self.op(f"load {item}, ptr {self.at(pointer, index, item)}, align 1")

    def store(self, item: str, value: str | int, pointer: str, index: str | int = 0) -> None:
        self.do(f"store {item} {value}, ptr {self.at(pointer, index, item)}, align 1")

    def copy_bytes(self, target: str, source: str, size: str) -> None:
        arguments = f"ptr {target}", f"ptr {source}", f"i64 {size}", "i1 false"
        self.outside("void", "llvm.memmove.p0.p0.i64", *arguments)

    def define(self, signature: str) -> str:
        self.entry.lines.append(f"br label %{self._first.name}")
        body = "\n".join(f"{b.name}:\n" + "\n".join(b.lines) for b in self._blocks)
        return f"define {signature} nounwind {{\n{body}\n}}"
