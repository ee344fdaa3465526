"""Multi-head latent attention: preprocessing, paged decoding and ring prefill."""
