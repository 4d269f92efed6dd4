"""Spreadsheets. calamine reads a `sheet`, whose header and types then follow the rules of CSV."""

from raypipe.io.formats.excel.source import ExcelSource

__all__ = ["ExcelSource"]
