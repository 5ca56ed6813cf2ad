"""cuBLAS and cuBLASLt. They are column-major, so a tile's first number covers N. Their grids are undocumented."""

from auditor.libraries.cublas import kernels
from auditor.libraries.library import Library

PREFIXES = {family: family.removeprefix("cublas-") for family in kernels.FAMILIES}
LIBRARY = Library(kernels.FAMILIES, kernels.decode, prefixes=PREFIXES, width=kernels.width, blas=True)
