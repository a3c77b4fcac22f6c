# Every target sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo docs notebooks test test-real test-colab test-colab-torch test-processes test-speech test-stores test-trainers test-newest test-oldest lint format bench

demo: $(VENV)/.core
	$(BIN)/jaxtts-data demo $(ARGS)

# Python must keep its bytecode, or each process that a test starts compiles its imports again.
export PYTHONDONTWRITEBYTECODE :=
export HF_HUB_DISABLE_TELEMETRY := 1
# Two processes fill two cores, so the threads of NumPy and torch would only wait for each other.
PYTEST = OMP_NUM_THREADS=1 $(1)/bin/pytest -n 2 --dist worksteal

test: lint docs
	$(call PYTEST,$(VENV)) $(ARGS)

# Checks against the real thing, each in an environment of its own. Most use one core, so two run at once.
test-real: $(VENV)/.dev
	$(MAKE) --jobs 2 --output-sync test-colab test-trainers test-colab-torch test-stores test-speech test-processes

# Pods, DDP, kills, and whatever else needs many processes.
test-processes: $(VENV)/.dev
	$(call PYTEST,$(VENV)) tests/real/processes tests/real/kills

# Object stores, against SeaweedFS on 127.0.0.1. Its `weed` must be on PATH: see .ci/run.
test-stores: $(VENV)/.dev
	$(call PYTEST,$(VENV)) tests/real/stores

# The aligner and the pitch tracker on real speech, beside MFA's alignments and Praat; and the memory
# that a recording of an hour takes.
test-speech: $(VENV)/.dev
	$(call PYTEST,$(VENV)) tests/real/speech tests/real/test_an_hour.py

# Python 3.13 where the machine has it. That is Colab's.
NEWEST_PYTHON ?= $(shell bash tests/real/colab/find_python.sh $(PYTHON))
LIBRARY_TESTS := tests/features/test_mel.py tests/loaders/test_devices.py tests/loaders/test_example.py \
	tests/loaders/test_packed_example.py tests/loaders/test_arguments.py tests/loaders/test_arrangement.py \
	tests/loaders/test_kernels.py
COLAB_TESTS := -m pytest --tb=short --confcutdir tests/real/colab tests/real/colab

test-colab:
	bash tests/real/colab/setup.sh $(NEWEST_PYTHON) .venv-colab
	.venv-colab/bin/python $(COLAB_TESTS) -k "not torch"
	.venv-colab/bin/python -m pip install --quiet --no-deps -e .
	.venv-colab/bin/pytest $(LIBRARY_TESTS) -k "not says_numbers"

# What needs torch runs on the Python and the torch that the other tests use, with Colab's transformers.
test-colab-torch:
	bash tests/real/colab/setup.sh $(PYTHON) .venv-colab-torch torch==2.13.0 transformers==5.15.0
	.venv-colab-torch/bin/python $(COLAB_TESTS) -k torch

# This environment has tokenizers 0.x. The cases that need 1.x are left to `make test`.
test-trainers: .venv-trainers/.ready
	.venv-trainers/bin/pytest tests/real/trainers tests/real/models tests/text/test_other_libraries.py \
		-k "not (test_other_libraries.py and compiled)"

# These two make their environments anew, and leave out what needs torch. They lack the other
# packages of the dev extra too, so their tests may skip.
test-newest test-oldest: export CI :=
WITHOUT_TORCH := -k "not torch" --ignore tests/torch --ignore tests/converters/test_libraries.py

test-newest:
	$(NEWEST_PYTHON) -m venv --clear .venv-newest
	.venv-newest/bin/python -m pip install --quiet -e ".[test]"
	$(call PYTEST,.venv-newest) $(WITHOUT_TORCH) $(ARGS)

# Every core dependency is held at its lower bound, which takes in the 0.x line of tokenizers.
# That one is lowered last, since it asks for an older huggingface_hub than the hf extra does.
test-oldest:
	$(PYTHON) -m venv --clear .venv-oldest
	sed -n '/^dependencies/,/^]/s/.*"\(.*\)>=\(.*\)".*/\1==\2/p' pyproject.toml > .venv-oldest/bounds.txt
	grep -v ^tokenizers .venv-oldest/bounds.txt > .venv-oldest/first.txt
	.venv-oldest/bin/python -m pip install --quiet -c .venv-oldest/first.txt -e ".[test]"
	.venv-oldest/bin/python -m pip install --quiet --no-deps -r .venv-oldest/bounds.txt
	$(call PYTEST,.venv-oldest) $(WITHOUT_TORCH) $(ARGS)

# The manual as a site, in site/. A broken link, or a page that mkdocs.yml lacks, fails the build.
docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

notebooks: .venv-trainers/.ready
	.venv-trainers/bin/python -m pip install --quiet ipykernel ipywidgets nbclient
	.venv-trainers/bin/python colab/run_notebooks.py $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy --strict jaxtts_data

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# LitData would bring torchvision and another torch, and needs neither here.
bench: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet -e ".[bench]"
	$(BIN)/python -m pip install --quiet --no-deps litdata
	$(BIN)/python -m benchmarks $(ARGS)

.venv-trainers/.ready: pyproject.toml tests/real/trainers/setup.sh
	bash tests/real/trainers/setup.sh .venv-trainers

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

$(VENV)/.docs: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[docs]"
	touch $@

# torch comes first, so that no other package chooses its version.
$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet torch==2.13.0
	$(BIN)/python -m pip install --quiet -e ".[test,dev]"
	touch $@ $(VENV)/.core
