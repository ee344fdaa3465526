"""The families beyond the classic matmuls: attention, MX formats, convolutions and fused epilogues."""

from opreg_catlass.rows import Row

ROWS: tuple[Row, ...] = ()
