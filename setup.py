"""Builds each kernel as the extension that its place names, under ASan and UBSan if SPILL_SANITIZE=1."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-fno-omit-frame-pointer"]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
    "autotestdict": False,
}
sanitize = os.environ.get("SPILL_SANITIZE") == "1"


def module_name(source):
    """The one kernel outside the package's folder, `src/_segment.pyx`, is `spill._segment`."""
    steps = source.relative_to("src").with_suffix("").parts
    return ".".join(steps if steps[0] == "spill" else ("spill", *steps))


class BuildKernels(build_ext):
    """Runs Cython only for a build, which an sdist is not, and uses every core for it and for the C compiler."""

    def build_extensions(self):
        self.parallel = self.parallel or os.cpu_count() or 1
        translated = cythonize(
            self.extensions,
            build_dir="build/cython",
            include_path=["src"],
            compiler_directives=DIRECTIVES,
            nthreads=self.parallel,
            quiet=not self.verbose,
        )
        # In place, since setuptools has already added its own attributes to each extension.
        for kernel, in_c in zip(self.extensions, translated, strict=True):
            vars(kernel).update(vars(in_c))
        super().build_extensions()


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

# Where Cython's workers are spawned, each imports this file.
if __name__ == "__main__":
    setup(ext_modules=kernels, cmdclass={"build_ext": BuildKernels})
