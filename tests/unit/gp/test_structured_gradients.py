"""The closed-form gradients of structured kernels and warps, against autograd."""

import pytest
import torch

from dklab.gp.feature_maps.structured import StructuredFeatureMap
from dklab.gp.inference.lbfgs import compute_map_objective
from dklab.gp.model import GPModel, TrainingData
from dklab.preprocessing.warps import Warp


def compute_base_kernel(name, scaled):
    squared = (scaled[:, None] - scaled).square().sum(2)
    radius = (5 * squared + 1e-30).sqrt()
    return (-squared / 2).exp() if name == "rbf" else (1 + radius + radius**2 / 3) * (-radius).exp()


def compute_oracle_loss(name, structure, values, unit):
    """Inputs 0 and 2 have terms; inputs 1 and 3 share a length scale."""
    curvature = values[-5:]
    warped = torch.log(1 + unit * (curvature.exp() - 1)) / curvature
    std = warped.std(0, correction=0)
    x, y = ((warped - warped.mean(0)) / std).split([4, 1], 1)
    slopes = (curvature.exp() - 1) / (1 + unit * (curvature.exp() - 1)) / curvature / std
    if structure == "product":
        matrix = compute_base_kernel(name, x[:, [1, 3]] * values[2].exp())
    else:
        matrix = compute_base_kernel(name, x * values[2:5].exp()[[0, 1, 2, 1]])
    if structure != "ard":
        scales, logits = values[-9:-7].exp(), values[-7:-5]
        terms = [compute_base_kernel(name, x[:, [2 * j]] * scales[j]) for j in (0, 1)]
        for term, logit in zip(terms, logits, strict=True):
            if structure == "product":
                matrix = matrix * (1 - logit.sigmoid() + logit.sigmoid() * term)
            else:
                matrix = matrix + logit.exp() * term
        matrix = matrix / (1 if structure == "product" else 1 + logits.exp().sum())
    covariance = values[0].exp() * matrix + values[1].exp() * torch.eye(len(y))
    normal = torch.distributions.MultivariateNormal(0 * y[:, 0], covariance)
    return -normal.log_prob(y[:, 0]) - slopes[:, -1].log().sum()


@pytest.mark.parametrize("name", ["rbf", "matern52"])
@pytest.mark.parametrize("structure", ["ard", "additive", "product"])
def test_loss_and_gradient_match_autograd(name, structure):
    groups = [-1, 0, -1, 0] if structure == "product" else [0, 1, 2, 1]
    feature_map = StructuredFeatureMap(groups, structure, [] if structure == "ard" else [0, 2])
    gp_model = GPModel(feature_map.make_kernel(name), feature_map)
    options = {"generator": torch.Generator().manual_seed(0), "dtype": torch.float64}
    unit = torch.rand(13, 5, **options)
    values = torch.randn(len(gp_model.build_prior(unit).start) + 5, **options)
    loss, gradient, _ = compute_map_objective(
        gp_model, values, TrainingData(unit[:, :-1], unit[:, -1]), unit
    )
    expected = compute_oracle_loss(name, structure, values.requires_grad_(), unit)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(gradient, torch.autograd.grad(expected, values)[0])


@pytest.mark.parametrize("curvature", [-12, -1, 0, 0.3, 12])
def test_warp_is_standardized_and_increasing_beyond_its_range(curvature):
    values = torch.linspace(2, 5, 50, dtype=torch.float64)[:, None]
    warp = Warp.fit(values, values.new_tensor([curvature]), values[[0, -1]])
    variance, mean = torch.var_mean(warp.transform(values), correction=0)
    assert (variance.item(), mean.item()) == pytest.approx((1, 0), abs=1e-9)
    assert (warp.transform(100 * values - 350).diff(dim=0) > 0).all()
