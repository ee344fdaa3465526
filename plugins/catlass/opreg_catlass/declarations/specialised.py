"""The families beyond the classic matmuls: attention, MX formats, convolutions and fused epilogues."""

from opreg_catlass.declarations import attention, conv, fused, mx

ROWS = (*attention.ROWS, *conv.ROWS, *mx.ROWS, *fused.ROWS)
