"""The main module of a Python component. It runs during the build, and the SDK imports the
author's module from here.
"""

import os
import sys
import traceback

# A cached file would bring the path at which it was compiled into the component.
sys.dont_write_bytecode = True
sys.pycache_prefix = "/none"


def _is_native(module: str) -> bool:
    """Return whether a module is installed as a compiled library, or is one of Python's own."""
    package, _, name = module.rpartition(".")
    directories = [os.path.join(root, *package.split(".")) for root in sys.path]
    files = [file for path in filter(os.path.isdir, directories) for file in os.listdir(path)]
    is_compiled = any(file.startswith(f"{name}.") and file.endswith(".so") for file in files)
    return is_compiled or module in sys.stdlib_module_names


def _missing_modules(error: BaseException | None) -> list[str]:
    """Return the modules that an error, or an error behind it, says are missing."""
    if error is None:
        return []
    own = []
    if isinstance(error, ModuleNotFoundError) and error.name:
        own = [error.name]
    elif isinstance(error, ImportError) and (name := getattr(error, "name_from", None)):
        own = [f"{error.name}.{name}"]
    return own + _missing_modules(error.__cause__ or error.__context__)


def _explain(error: ImportError) -> str | None:
    """Return the message for an import that has failed for lack of native code."""
    missing = next(filter(_is_native, _missing_modules(error)), None)
    if missing is None:
        return None
    frames = [
        (frame.f_globals["__name__"].partition(".")[0], frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    # componentize-py shows the author's directory as /0.
    own = [index for index, (_, path, _) in enumerate(frames) if path.startswith("/0/")]
    _, path, line = frames[own[-1]]
    packages = [package for package, _, _ in frames[own[-1] + 1 :]] + [missing]
    return (
        f"{path.removeprefix('/0/')}:{line}: `{packages[0]}` needs native code, which a module "
        "cannot load; use a package that is pure Python"
    )


try:
    from poller_sdk._component import *
except ImportError as error:
    if explanation := _explain(error):
        raise ImportError(explanation) from None
    raise
