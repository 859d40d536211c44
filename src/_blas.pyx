"""Hands SciPy's BLAS and LAPACK to the core, so that no second copy has to be linked."""

from cpython.pycapsule cimport PyCapsule_New
from scipy.linalg.cython_blas cimport dsyrk, dtrsm
from scipy.linalg.cython_lapack cimport dlaed4

# In the order of BlasRoutines, in cpp/nearwise/support/blas.hpp.
cdef void* table[3]
table[0] = <void*> dsyrk
table[1] = <void*> dtrsm
table[2] = <void*> dlaed4

routines = PyCapsule_New(table, b"nearwise.blas_routines", NULL)
