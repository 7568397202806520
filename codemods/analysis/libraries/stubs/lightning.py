"""Lightning's training loop, with the hooks that can reset or detach a module's state."""

from typing import Any


def _fit(module: Any, batches: Any, optimizers: Any, loss_in: Any) -> None:
    for index, batch in enumerate(batches):
        module.on_train_batch_start(batch, index)
        if module.automatic_optimization:
            for position, optimizer in enumerate(optimizers):  # several only before Lightning 2
                module.toggle_optimizer(optimizer)
                outputs = module.training_step(batch, index, optimizer_idx=position)
                module.on_before_zero_grad(optimizer)
                optimizer.zero_grad()
                module.backward(loss_in(outputs))
                module.on_after_backward()
                module.on_before_optimizer_step(optimizer)
                optimizer.step()
                module.untoggle_optimizer(optimizer)
        else:
            outputs = module.training_step(batch, index)
        module.on_train_batch_end(outputs, batch, index)
