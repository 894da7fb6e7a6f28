"""A linear classifier on an encoder's vectors."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import log_softmax
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

RIDGE = 0.1
"""On vectors that are centred and scaled to a mean length of one."""


def loss_of(logits: torch.Tensor, targets: torch.Tensor, independent: bool, smoothing: float = 0.0) -> torch.Tensor:
    if independent:
        return binary_cross_entropy_with_logits(logits, targets) * targets.shape[1]
    return cross_entropy(logits, targets, label_smoothing=smoothing)


@dataclass(frozen=True)
class Head:
    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        """Log-probabilities of the labels."""
        return log_softmax(self.logits(vectors), axis=-1)

    def logits(self, vectors: np.ndarray) -> np.ndarray:
        # After a product in numpy, its BLAS threads would spin on the cores that the encoder needs next.
        return (torch.tensor(vectors).float() @ torch.tensor(self.weight).float().T).numpy() + self.bias

    @classmethod
    def fit(cls, vectors: np.ndarray, targets: np.ndarray, ridge: float = RIDGE, independent: bool = False) -> Head:
        """Logistic regression. `targets` has a distribution over the labels for each row, times its weight.

        If the labels are `independent`, it has a one for each that the row has.
        """
        centre = vectors.mean(0)
        spread = max(float(np.linalg.norm(vectors - centre, axis=1).mean()), 1e-3)
        x = torch.tensor(np.c_[(vectors - centre) / spread, np.ones(len(vectors))], dtype=torch.float32)
        y = torch.tensor(targets, dtype=torch.float32)
        w = torch.zeros(y.shape[1], x.shape[1], requires_grad=True)
        optimiser = torch.optim.LBFGS([w], max_iter=100, history_size=10, line_search_fn="strong_wolfe")

        def loss() -> torch.Tensor:
            optimiser.zero_grad()
            value = ridge * w.square().sum() / 2 / len(x) + loss_of(x @ w.T, y, independent)
            value.backward()
            return value

        optimiser.step(loss)
        fitted = w.detach().numpy()
        weight = fitted[:, :-1] / spread
        return cls(weight, (fitted[:, -1] - weight @ centre).astype(np.float32))
