"""Running commands and parsing their output."""

import json


def run_evaluate(cli, path, *models, options=()):
    return json.loads(cli("evaluate", path, *(f"--model={model}" for model in models), "--json", *options).out)
