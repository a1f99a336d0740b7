"""A torchrun worker: `data_parallel DATA_PATH OUTPUT_DIRECTORY` saves each rank's trained parameters."""

import sys
from pathlib import Path

import torch

import feint
from feint.bayesian.finetuning import flatten_weights
from feint.training import distributed

JOBS = {
    "dgnn": {},  # drops gradients
    "frhead": {"stream": "both", "defense": "trades", "defense_options": {"steps": 1}},  # hooks, two forward passes
    "conv": {},  # has an unused parameter
}

if __name__ == "__main__":
    with distributed.init_process_group():
        data, rank = feint.load_dataset(sys.argv[1]), distributed.get_rank_and_world_size()[0]
        for name, options in JOBS.items():
            model = feint.train(name, data, width=0.125, epochs=1, **options)
            torch.save(flatten_weights(model), Path(sys.argv[2], f"{name}-{rank}.pt"))
