"""Each family's table of rows. Nothing here imports torch."""

from opreg_catlass.declarations import dense, specialised

ROWS = {row.name: row for family in (dense, specialised) for row in family.ROWS}
