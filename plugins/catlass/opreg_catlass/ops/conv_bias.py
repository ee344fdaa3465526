"""What the vendor's module of this name offers besides the op."""

__all__ = ["conv_output_numel"]


def output_size(size: int, kernel: int, stride: int, dilation: int, total_padding: int) -> int:
    return (size + total_padding - dilation * (kernel - 1) - 1) // stride + 1


def conv_output_numel(
    batch: int, di: int, cin1: int, hi: int, wi: int, cin0: int,
    kd: int, kh: int, kw: int, cout: int,
    sd: int, sh: int, sw: int,
    dd: int, dh: int, dw: int,
    pd: int, ph: int, pw: int,
) -> int:  # fmt: skip
    """The `out_numel` that `conv_bias` needs.

    The arguments are the entries of its `fmap_related` and `filter_related`, then the strides, the
    dilations and the pads, each for depth, height and width. `cin0` is the size of a block of channels.
    """
    depth = output_size(di, kd, sd, dd, 2 * pd)
    height = output_size(hi, kh, sh, dh, 2 * ph)
    width = output_size(wi, kw, sw, dw, 2 * pw)
    return batch * depth * height * width * ((cout + cin0 - 1) // cin0 * cin0)
