"""The one function of `acl` that is simulated."""

from opreg_sim.state import current_chip as get_soc_name

__all__ = ["get_soc_name"]
