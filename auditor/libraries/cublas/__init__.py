"""cuBLAS and cuBLASLt. They are column-major, so a tile's first number covers N. Their grids are undocumented."""

from auditor.libraries.cublas import kernels
from auditor.libraries.library import Library

LIBRARY = Library(kernels.FAMILIES, kernels.decode, blas=True)
