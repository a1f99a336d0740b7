import feint


def test_control_perturbs_the_pinned_joint_only_if_the_attack_did(network, clips, monkeypatch):
    x, y, control_inputs = clips[0].clone(), clips[1], []
    x[:, :, :, 2] = 0
    add_noise = feint.attacks.Noise.add_noise
    monkeypatch.setattr(
        feint.attacks.Noise,
        "add_noise",
        lambda *arguments: control_inputs.append(add_noise(*arguments)) or control_inputs[-1],
    )
    for perturb_pinned in (False, True):
        adversarial = feint.attacks.IFGSM(steps=1, perturb_pinned=perturb_pinned)(network, x, y, feint.Linf(0.1))
        feint.evaluate(network, x, adversarial, y, feint.Linf(0.1))
        assert bool(control_inputs[-1][:, :, :, 2].any()) == perturb_pinned
