"""The gated delta rule in float64, token by token."""

import torch


def run(state, tokens, query, key, value, options):
    """Yields each token, its output and the state after it."""
    state, key_head = state.double(), torch.arange(value.shape[1]) // (value.shape[1] // key.shape[1])
    for t in tokens:
        q, k = query[t, key_head].double(), key[t, key_head].double()
        if options.get("g") is not None:
            state = state * options["g"][t].double().exp()[:, None, None]
        if options.get("gk") is not None:
            state = state * options["gk"][t].double().exp()[:, None, :]
        error = value[t].double() - torch.einsum("hvk,hk->hv", state, k)
        state = state + torch.einsum("h,hv,hk->hvk", options["beta"][t].double(), error, k)
        yield t, torch.einsum("hvk,hk->hv", state, q * options["scale"]), state
