"""A small study file, and a parser for the output of a dry run."""

STUDY = """
data = "motions.npz"
surrogates = ["first"]
budgets = [0.03]

[models]
first.load = "first.safetensors"
second = { network = "agcn", width = 0.125, epochs = 12, rate = 0.01 }

[[attacks]]
method = "mifgsm"
steps = 3
"""


def list_pending_tasks(result):
    return [line[15:] for line in result.out.splitlines() if line.startswith("to do")]
