"""Each family's table of rows. Nothing here imports torch."""

from opreg_catlass.declarations import attention, blas, conv, dense, fused, grouped, mx, quantised

_FAMILIES = (dense, grouped, quantised, blas, attention, conv, mx, fused)
ROWS = {row.name: row for family in _FAMILIES for row in family.ROWS}
