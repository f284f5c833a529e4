"""Builds each kernel as the extension that its place names, under ASan and UBSan if SPILL_SANITIZE=1."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-fno-omit-frame-pointer"]
sanitize = os.environ.get("SPILL_SANITIZE") == "1"


def module_name(source):
    """The one kernel outside the package's folder, `src/_segment.pyx`, is `spill._segment`."""
    steps = source.relative_to("src").with_suffix("").parts
    return ".".join(steps if steps[0] == "spill" else ("spill", *steps))


kernels = [
    Extension(
        module_name(source),
        [source.as_posix()],
        include_dirs=["src/spill/runtime"],
        depends=sorted(header.as_posix() for header in Path("src/spill/runtime").glob("*.h")),
        extra_compile_args=["-Og", "-g1", *SANITIZERS] if sanitize else ["-O3", "-g0"],
        extra_link_args=SANITIZERS if sanitize else [],
    )
    for source in sorted(Path("src").rglob("_*.pyx"))
]

setup(
    ext_modules=cythonize(
        kernels,
        build_dir="build/sanitized/cython" if sanitize else "build/cython",
        include_path=["src"],
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
            "autotestdict": False,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
