"""Ascend's ATB operators for any device, as an opreg plugin.

Each op is a function here, with the vendor's name and arguments. Importing the package loads nothing:
the first use of a function imports torch and registers the ops.
"""

from opreg_core.authoring.functions import Functions as _Functions

_surface = _Functions(__name__)
__getattr__, __dir__ = _surface.attributes_of(__name__)
