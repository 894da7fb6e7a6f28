"""A linear classifier on an encoder's vectors."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

RIDGE = 0.1
"""On vectors that are centred and scaled to a mean length of one."""


@dataclass(frozen=True)
class Head:
    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        """Log-probabilities of the labels."""
        return log_softmax(vectors @ self.weight.T + self.bias, axis=-1)

    @classmethod
    def fit(cls, vectors: np.ndarray, targets: np.ndarray, ridge: float = RIDGE) -> "Head":
        """Logistic regression. `targets` has a distribution over the labels for each row, times its weight."""
        import torch

        centre = vectors.mean(0)
        spread = max(float(np.linalg.norm(vectors - centre, axis=1).mean()), 1e-3)
        x = torch.tensor(np.c_[(vectors - centre) / spread, np.ones(len(vectors))], dtype=torch.float32)
        y = torch.tensor(targets, dtype=torch.float32)
        w = torch.zeros(y.shape[1], x.shape[1], requires_grad=True)
        optimiser = torch.optim.LBFGS([w], max_iter=100, history_size=10, line_search_fn="strong_wolfe")

        def loss() -> torch.Tensor:
            optimiser.zero_grad()
            value = (ridge * w.square().sum() / 2 - (y * (x @ w.T).log_softmax(1)).sum()) / len(x)
            value.backward()
            return value

        optimiser.step(loss)
        fitted = w.detach().numpy()
        weight = fitted[:, :-1] / spread
        return cls(weight, (fitted[:, -1] - weight @ centre).astype(np.float32))
