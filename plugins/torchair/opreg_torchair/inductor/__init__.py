"""What Inductor needs to know about the `npu` device."""
