"""What makes one CSV record.

A quote opens a field only at the field's start, and the closing quote must end the field. A line
that breaks this rule fails alone, so a lost quote never swallows the lines after it.
"""

import functools
import re

LINE_END = re.compile(rb"\r\n|\n|\r")
_INSIDE_QUOTES = rb'(?:[^"]++|"")*+'


class BrokenQuotes(ValueError):
    def __init__(self) -> None:
        super().__init__(
            "a quote that opens on this line is not closed at the end of its field. "
            'Inside a quoted field, a quote is written twice ("")'
        )


def quote(cell: bytes) -> bytes:
    return b'"' + cell.replace(b'"', b'""') + b'"'


class Syntax:
    """The patterns for one separator. Get one from `syntax_of`."""

    def __init__(self, delimiter: str) -> None:
        self.delimiter = delimiter
        separator = rb"\x%02x" % ord(delimiter)
        padding = b"" if delimiter == " " else b" *+"
        bare = rb'(?!%s")[^%s\r\n]*+' % (padding, separator)
        # Such as: "Weird Al" Yankovic
        starts_with_quotation = rb'%s"[^"%s\r\n]*+"[^"%s\r\n]++' % (padding, separator, separator)
        quoted = rb'%s"(%s)"%s(?=[%s\r\n])' % (padding, _INSIDE_QUOTES, padding, separator)
        field = rb"(?>%s|(%s|%s))" % (quoted, starts_with_quotation, bare)
        standard = rb'(?>"%s"|%s)' % (_INSIDE_QUOTES, bare)

        def record(one: bytes) -> re.Pattern[bytes]:
            return re.compile(rb"%s(?:%s%s)*+(?:%s)" % (one, separator, one, LINE_END.pattern))

        self.record = record(field)
        # The records that Arrow's parser reads as `cells` does.
        self.standard_record = record(standard)
        self.open_record = re.compile(
            rb'(?:%s%s)*+%s"%s\Z' % (field, separator, padding, _INSIDE_QUOTES)
        )
        self._field = re.compile(rb"%s(?:%s|%s)" % (field, separator, LINE_END.pattern))
        # These two are for Arrow's regular expressions, which are not possessive.
        self.blank_record = rf"^[{separator.decode()} \t\r\n]*$"
        self.quoted_field = rf'(^|{separator.decode()})"(?:[^"]|"")*"'

    def cells(self, record: bytes, trim: bool) -> list[bytes | None]:
        """The fields of a record that matched. One that is empty and not in quotes is None."""
        return [
            match[1].replace(b'""', b'"')
            if match[2] is None
            else (match[2].strip(b" ") if trim else match[2]) or None
            for match in self._field.finditer(record)
        ]

    def standardised(self, record: bytes, trim: bool) -> bytes:
        cells = (b"" if cell is None else quote(cell) for cell in self.cells(record, trim))
        return self.delimiter.encode().join(cells) + b"\n"


syntax_of = functools.cache(Syntax)
