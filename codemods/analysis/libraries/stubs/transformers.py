"""The training loop of Hugging Face's `Trainer`, and the two methods of it that subclasses replace."""

from typing import Any


def _train(trainer: Any, model: Any, batches: Any, optimizer: Any) -> None:
    for inputs in batches:
        trainer.training_step(model, inputs)
        optimizer.step()
        optimizer.zero_grad()


def _training_step(trainer: Any, model: Any, inputs: Any, loss_in: Any) -> Any:
    loss = trainer.compute_loss(model, inputs)
    trainer.accelerator.backward(loss)
    return loss.detach()


def _compute_loss(trainer: Any, model: Any, inputs: Any, loss_in: Any) -> Any:
    return loss_in(model(**inputs))
