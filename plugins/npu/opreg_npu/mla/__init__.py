"""The prolog of latent attention."""
