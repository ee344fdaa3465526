# Importing Inductor makes opreg ask for this module. opreg can wait for it, but not for one that it imports.
from opreg_torchair.inductor import overrides as overrides
