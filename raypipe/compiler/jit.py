"""From LLVM's assembly to code that can be called. The only module that imports llvmlite."""

import ctypes
import functools
import threading
import weakref
from typing import Any

from raypipe.compiler import ir

# LLVM, the separate functions and the arena are shared by a process's threads.
LOCK = threading.RLock()


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


def _machine(level: int) -> Any:
    llvm = _llvm()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), level, jit=True
    )


def _optimize(parsed: Any, machine: Any) -> None:
    """The few passes that this code gains from. LLVM's usual set takes several times as long."""
    llvm = _llvm()
    passes = llvm.create_new_module_pass_manager()
    for name in (
        "simplify_cfg",
        "sroa",
        "instruction_combine",
        "jump_threading",
        "simplify_cfg",
        "aggressive_dce",
    ):
        getattr(passes, f"add_{name}_pass")()
    passes.run(parsed, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1)))


def _close(held: list[Any]) -> None:
    for one in reversed(held):
        one.close()


class Code:
    """A compiled module, which lasts as long as this object."""

    def __init__(self, module: ir.Module) -> None:
        llvm, machine = _llvm(), _machine(1)
        for name in (name for name in module.declarations if name.startswith("Py")):
            llvm.add_symbol(
                name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
            )
        context = llvm.create_context()
        # The garbage collector might free the context before what is in it.
        held = [context, parsed := llvm.parse_assembly(str(module), context)]
        weakref.finalize(self, _close, held).atexit = False
        parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
        parsed.verify()
        _optimize(parsed, machine)
        self._engine = llvm.create_mcjit_compiler(parsed, machine)
        held[1] = self._engine  # it now owns the module
        self._engine.finalize_object()
        self._kept = module.kept

    def export(self, name: str) -> None:
        """Let later modules call this function."""
        _llvm().add_symbol(name, self._engine.get_function_address(name))

    def function(self, name: str) -> Any:
        """For `i64 name(ptr)`. It keeps the GIL, since it may call Python's own conversions."""
        signature = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
        function: Any = signature(self._engine.get_function_address(name))
        function.code = self
        return function
