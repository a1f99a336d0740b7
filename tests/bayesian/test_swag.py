import torch

from feint.bayesian.swag import RunningMoments, compute_dual_gradient


def test_dual_gradient_is_exact_for_quadratic_loss():
    hessian, weights = torch.tensor([[2.0, 1.0], [1.0, 3.0]]), torch.tensor([1.0, -2.0])
    plain = hessian @ weights
    torch.testing.assert_close(
        compute_dual_gradient(lambda w: hessian @ w, weights, 0.5), plain + 0.5 * hessian @ plain / plain.norm()
    )


def test_running_moments_match_mean_and_standard_deviation():
    values, moments = torch.randn(50, 4), RunningMoments(torch.zeros(4), step_count=50)
    for row in values:
        moments.update_moments(row)
    torch.testing.assert_close((moments.mean, moments.deviation), (values.mean(0), values.std(0, correction=0)))
