"""Every private torch API that the simulator uses, so that a new torch has one place to break."""

from torch.utils._mode_utils import no_dispatch
from torch.utils._pytree import tree_leaves as tree_leaves
from torch.utils._pytree import tree_map_only as tree_map_only

from opreg_sim._torch.compiler import *  # noqa: F403
from opreg_sim._torch.dispatch import *  # noqa: F403
from opreg_sim._torch.runtime import *  # noqa: F403
from opreg_sim._torch.tensors import *  # noqa: F403

outside_traces = no_dispatch
