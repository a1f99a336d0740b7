PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test test-slow benchmark

demo: .venv/installed
	$(BIN)/feint demo --out out/demo

docs: .venv/installed-dev
	NO_MKDOCS_2_WARNING=1 DISABLE_MKDOCS_2_WARNING=true $(BIN)/mkdocs build --strict

test: .venv/installed-dev docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=logical --maxprocesses=8

test-slow: .venv/installed-slow
	$(BIN)/pytest -m slow

benchmark: .venv/installed-dev .venv-peers/installed
	$(BIN)/python benchmarks/speed.py --peers .venv-peers/bin/python $(if $(PHOTOS),--photos '$(PHOTOS)')
	$(BIN)/python benchmarks/overheads.py
	$(BIN)/python benchmarks/profiles.py
	$(BIN)/python benchmarks/files.py
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/imported.py
	$(BIN)/python benchmarks/preprocessing.py
	$(BIN)/python benchmarks/keypoints.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

# torchattacks is a reference in one test. Its own requirements would downgrade ours.
.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/pip install --quiet --no-deps torchattacks==3.5.1
	touch $@

.venv/installed-slow: .venv/installed-dev
	$(BIN)/pip install --quiet --editable '.[slow]'
	touch $@

.venv-peers/installed: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	.venv-peers/bin/pip install --quiet --no-deps torchattacks==3.5.1
	touch $@
