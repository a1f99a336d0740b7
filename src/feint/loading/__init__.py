"""From references and paths to models, data sets, methods and perturbations."""
