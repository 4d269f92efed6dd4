"""From a function's syntax tree to LLVM, in one walk that also finds the types."""
