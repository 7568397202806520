"""What each torch operation does. A test runs every row against the installed torch.

A row serves the tensor method, the functions of that name in torch, torch.nn.functional, torch.linalg, torch.fft and
torch.special, and the in-place form with a trailing underscore. `saves="input:other"` reads "backward needs
`input` when `other` wants a gradient". Where the saves depend on an option, a row claims the least, or
the option has a row of its own, such as "pad.edge", which `tensors/variants.py` chooses.

Rows assume dense operands of one floating type, and training mode. `autocast.py` names those that autocast changes.
"""

from codemods.analysis.table.operations import algebra, creation, elementwise, indexing, networks, reductions, views  # noqa: F401
from codemods.analysis.table.operations.rows import OPERATIONS as OPERATIONS

# Functions that share a row's name, but take other arguments or do something else.
NAMESAKES = frozenset(
    "torch.embedding torch.batch_norm torch.instance_norm torch.solve torch.linalg.polar "
    "torch.polygamma torch.special.polygamma torch.rrelu torch.lu torch.eig torch.lstsq torch.lu_solve "
    "torch.embedding_bag torch.alpha_dropout torch.feature_alpha_dropout".split()
)
