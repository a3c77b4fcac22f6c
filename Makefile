# Every target sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo notebooks test test-newest test-oldest lint format bench

demo: $(VENV)/.core
	$(BIN)/jaxtts-data demo $(ARGS)

test: lint
	$(BIN)/pytest -n 2 --dist loadscope $(ARGS)

# These two make their environments anew, and leave out what needs torch.
WITHOUT_TORCH := -k "not torch" --ignore tests/torch_adapter --ignore tests/converters/test_libraries.py
NEWEST_PYTHON ?= python3.13

test-newest:
	$(NEWEST_PYTHON) -m venv --clear .venv-newest
	.venv-newest/bin/python -m pip install --quiet -e ".[test]"
	.venv-newest/bin/pytest -n 2 --dist loadscope $(WITHOUT_TORCH) $(ARGS)

# Every core dependency is held at its lower bound, which takes in the 0.x line of tokenizers.
test-oldest:
	$(PYTHON) -m venv --clear .venv-oldest
	sed -n '/^dependencies/,/^]/s/.*"\(.*\)>=\(.*\)".*/\1==\2/p' pyproject.toml > .venv-oldest/bounds.txt
	.venv-oldest/bin/python -m pip install --quiet -c .venv-oldest/bounds.txt -e ".[test]"
	.venv-oldest/bin/pytest -n 2 --dist loadscope $(WITHOUT_TORCH) $(ARGS)

notebooks: $(VENV)/.dev
	$(BIN)/python colab/run_notebooks.py $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict jaxtts_data converters

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

# torch comes first, so that no other package chooses its version.
$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet torch==2.13.0
	$(BIN)/python -m pip install --quiet -e ".[test,dev]"
	touch $@ $(VENV)/.core
