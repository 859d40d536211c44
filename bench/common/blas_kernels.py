"""Prints the OpenBLAS kernels that suit this CPU, for OPENBLAS_CORETYPE, or nothing off x86-64.

Each peer brings its own OpenBLAS. One that is older than the CPU falls back on SSE3, and would
make nearwise look up to four times better than it is.
"""

from nearwise import _core

if __name__ == "__main__":
    supported = _core.supported_instruction_sets()
    print("SkylakeX" if "avx512" in supported else "Haswell" if "avx2" in supported else "")
