"""The signatures of the calls that run backward, and the switches of the gradient mode."""

from __future__ import annotations

# Whether autograd records under each. `set_grad_enabled` does as its argument says.
GRADIENT_MODES = {"no_grad": False, "inference_mode": False, "enable_grad": True, "set_grad_enabled": None}
BACKWARD_METHOD = ("gradient", "retain_graph", "create_graph", "inputs")
BACKWARD_FUNCTION = ("tensors", "grad_tensors", "retain_graph", "create_graph", "grad_variables", "inputs")
GRAD_FUNCTION = ("outputs", "inputs", "grad_outputs", "retain_graph", "create_graph", "only_inputs", "allow_unused")


# The functions that make a tensor from data.
CONSTRUCTORS = ("tensor", "as_tensor", "asarray", "from_numpy", "Tensor")
