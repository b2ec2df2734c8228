"""Kernels that combine one-dimensional terms with a joint kernel."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from dklab.gp.kernels import Kernel, compute_correlation

__all__ = ["StructuredKernel", "get_base_kernel"]


@dataclass(frozen=True)
class StructuredKernel:
    """Takes the features [z, u, s, s0] of `StructuredFeatureMap`. With k the base kernel,

        additive:  s0^2 k(z, z') + sum_j s_j^2 k(u_j, u_j'),  where the squares sum to 1;
        product:   k(z, z') prod_j (1 - s_j^2 + s_j^2 k(u_j, u_j')).

    Expanding the product gives terms of every order, whose variance falls with the order.
    """

    base: str
    structure: str
    term_count: int

    def __call__(self, a: Tensor, b: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """As `compute_correlation`. The amplitudes s and s0 must be equal in all rows."""
        count = self.term_count
        sizes = [a.shape[2] - 2 * count - 1, count, count, 1]
        z, u, amplitudes, joint_amplitude = a.split(sizes, 2)
        other_z, other_u = (z, u) if b is a else b.split(sizes, 2)[:2]
        joint, joint_vjp = compute_correlation(self.base, z, other_z)
        u, other_u = (values.mT.flatten(0, 1)[..., None] for values in (u, other_u))
        terms, terms_vjp = compute_correlation(self.base, u, other_u)
        terms = terms.unflatten(0, (-1, count))
        variances, joint_variance = amplitudes[:, :1].square(), joint_amplitude[:, :1].square()

        def collect_gradients(d_joint: Tensor, d_terms: Tensor, d_amplitudes: Tensor) -> Tensor:
            d_u = terms_vjp(d_terms.flatten(0, 1)).view(len(a), count, -1).mT * variances
            return torch.cat([d_joint, d_u, d_amplitudes * a[..., -count - 1 :]], 2)

        def additive_vjp(weights: Tensor) -> Tensor:
            d_terms = torch.empty_like(terms)
            sums = torch.mul(weights[:, None], terms, out=d_terms).sum(3).mT
            sums = torch.cat([sums, (weights * joint).sum(2, keepdim=True)], 2)
            d_terms.copy_(weights[:, None])
            return collect_gradients(joint_vjp(weights) * joint_variance, d_terms, sums)

        if self.structure == "additive":
            total = (variances @ terms.flatten(2)).view_as(joint)
            return total.addcmul_(joint, joint_variance), additive_vjp

        shares = variances.mT[..., None]
        factors = torch.addcmul(1 - shares, shares, terms)
        product = factors.prod(1)

        def product_vjp(weights: Tensor) -> Tensor:
            weights.mul_(product)
            d_terms = torch.div((weights * joint)[:, None], factors, out=factors)
            sums = ((d_terms * terms).sum(3) - d_terms.sum(3)).mT
            sums = torch.cat([sums, torch.zeros_like(joint_amplitude)], 2)
            return collect_gradients(joint_vjp(weights), d_terms, sums)

        return product * joint, product_vjp


def get_base_kernel(kernel: Kernel) -> str:
    return kernel.base if isinstance(kernel, StructuredKernel) else str(kernel)
