from feint.bayesian.posterior import PosteriorConfig, fit_posterior


def test_posterior_heads_differ_and_preserve_accuracy(mlp, data):
    posterior, logits = fit_posterior(mlp, data.train, PosteriorConfig()), mlp(data.test.x)
    for weights in (posterior.sampled, posterior.mean):
        outputs = posterior.head_config.apply_heads(weights, logits[:, None])[:, 0]
        assert (outputs[0] - outputs[1]).abs().mean() > 0.01
        assert (outputs.argmax(2) == data.test.y).float().mean() >= (
            logits.argmax(1) == data.test.y
        ).float().mean() - 0.05
