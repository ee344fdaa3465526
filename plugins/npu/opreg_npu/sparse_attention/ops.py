"""Declares the family. This module imports no torch."""

from __future__ import annotations

from opreg_core import Family

family = Family("npu", "opreg_npu.sparse_attention", vendor_module="torch_npu")
