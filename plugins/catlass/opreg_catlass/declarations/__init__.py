"""Each family's table of rows. Nothing here imports torch."""

from opreg_catlass.declarations import blas, dense, grouped, quantised, specialised

ROWS = {row.name: row for family in (dense, grouped, quantised, blas, specialised) for row in family.ROWS}
