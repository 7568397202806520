"""What each torch operation does. A test runs every row against the installed torch.

A row serves the tensor method, the functions of that name in torch, torch.nn.functional, torch.linalg, torch.fft and
torch.special, and the in-place form with a trailing underscore. `saves="input:other"` reads "backward needs
`input` when `other` wants a gradient". Where the saves depend on an option, a row claims the least.

Rows assume dense float32 operands, training mode and four-dimensional attention. Otherwise torch may save a copy, or
nothing.
"""

from codemods.analysis.table.operations import algebra, creation, elementwise, indexing, networks, reductions, views  # noqa: F401
from codemods.analysis.table.operations.rows import OPERATIONS as OPERATIONS

# Functions that share a row's name, but take other arguments or do something else.
NAMESAKES = frozenset(
    "torch.embedding torch.batch_norm torch.instance_norm torch.solve torch.linalg.polar "
    "torch.nn.functional.unfold".split()
)
