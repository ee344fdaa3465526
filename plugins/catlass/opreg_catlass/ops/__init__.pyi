from opreg_catlass import *  # noqa: F403
