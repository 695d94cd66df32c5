"""Builds the compiled kernels. FSFIR_CHECKED=1 turns on Cython's bounds checks, and
FSFIR_PORTABLE=1 omits the AVX2 code, so that both builds can be tested anywhere."""

import os
import sys
from glob import glob
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

is_checked = os.environ.get("FSFIR_CHECKED") == "1"
is_portable = os.environ.get("FSFIR_PORTABLE") == "1"


def make_extension(name: str) -> Extension:
    return Extension(
        f"fsfir._{name}",
        [f"_ext/{name}.pyx"],
        include_dirs=["_ext"],
        depends=glob("_ext/*.h"),
        define_macros=[("FSFIR_PORTABLE", "1")] if is_portable else [],
        extra_compile_args=["/O2"] if sys.platform == "win32" else ["-O3", "-fno-math-errno"],
    )


setup(
    options={"build_ext": {"force": True}},
    ext_modules=cythonize(
        [make_extension(source.stem) for source in sorted(Path("_ext").glob("*.pyx"))],
        build_dir="build/cython",
        force=True,  # the directives may differ from the last build's
        compiler_directives={
            "language_level": 3,
            "boundscheck": is_checked,
            "initializedcheck": is_checked,
            "wraparound": False,
            "cdivision": True,
        },
    ),
)
