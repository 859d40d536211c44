"""Hands SciPy's BLAS and LAPACK to the core, so that no second copy has to be linked."""

from cpython.pycapsule cimport PyCapsule_New
from scipy.linalg.cython_blas cimport dgemm, dsyrk, sgemm
from scipy.linalg.cython_lapack cimport dsyevd

# In the order of BlasRoutines, in cpp/nearwise/support/blas.hpp.
cdef void* table[4]
table[0] = <void*> sgemm
table[1] = <void*> dgemm
table[2] = <void*> dsyrk
table[3] = <void*> dsyevd

routines = PyCapsule_New(table, b"nearwise.blas_routines", NULL)
