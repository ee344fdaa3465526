"""What an op's author writes with. Only `checks` and `draws` import torch."""
