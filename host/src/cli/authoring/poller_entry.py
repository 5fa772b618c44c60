"""The main module of a Python component. It runs during the build, and the SDK imports the
author's module from here.
"""

import os
import sys
import traceback

# A cached file would bring the path at which it was compiled into the component.
sys.dont_write_bytecode = True
sys.pycache_prefix = "/none"


def _has_native_code(package: str) -> bool:
    """Return whether an installed package is, or contains, a compiled library."""
    for directory in filter(os.path.isdir, sys.path):
        names = [name for name in os.listdir(directory) if name.startswith(f"{package}.")]
        for _, _, files in os.walk(os.path.join(directory, package)):
            names += files
        if any(name.endswith(".so") for name in names):
            return True
    return False


def _explain(error: ImportError) -> str | None:
    """Return the message for an import that has failed for lack of native code."""
    missing = (error.name or "").partition(".")[0]
    frames = [
        (frame.f_globals["__name__"].partition(".")[0], frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    # componentize-py shows the author's directory as /0.
    own = [index for index, (_, path, _) in enumerate(frames) if path.startswith("/0/")]
    _, path, line = frames[own[-1]]
    packages = [package for package, _, _ in frames[own[-1] + 1 :]] + [missing]
    is_standard_library = missing in sys.stdlib_module_names
    if not is_standard_library and not any(map(_has_native_code, filter(None, packages))):
        return None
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
