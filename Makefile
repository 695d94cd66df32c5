PYTHON ?= python3
VENV ?= .venv
PYTHON_VERSIONS := 3.11 3.12 3.13
BIN := $(VENV)/bin
BUILD_INPUTS := pyproject.toml setup.py $(wildcard _ext/*)

.PHONY: docs vignettes demo test lint test-kernels check-resolution

demo: $(VENV)/.built
	$(BIN)/fsfir demo

test: $(VENV)/.built
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: $(VENV)/.built
	$(BIN)/pip install -q -e ".[lint]"
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The kernels' tests again, with bounds checks on and the AVX2 code left out.
test-kernels: $(VENV)/.built
	rm -rf build/kernels
	FSFIR_CHECKED=1 FSFIR_PORTABLE=1 $(BIN)/pip install -q --no-deps --target build/kernels .
	PYTHONPATH=build/kernels $(BIN)/pytest -q tests/operators tests/fourier/test_fourier.py \
		tests/model/test_kernels.py

# uv must select a Numba that has wheels. The first resolution is a user's, with no such
# constraint; the second fails unless its versions of Numba and llvmlite have wheels.
check-resolution: $(VENV)/.built
	$(BIN)/pip install -q -e ".[lint]"
	for version in $(PYTHON_VERSIONS); do \
		$(BIN)/uv pip compile -q --python-version $$version pyproject.toml > $(VENV)/pins.txt && \
		$(BIN)/uv pip compile -q --python-version $$version --only-binary numba,llvmlite \
			$(VENV)/pins.txt > /dev/null || exit 1; \
	done

docs: $(VENV)/.docs
	$(BIN)/sphinx-build -q -W --keep-going -c docs . docs/_build
	@echo "Open docs/_build/docs/index.html"

# INTO=DIRECTORY writes them there, and leaves the copies in the repository unchanged.
INTO ?= vignettes
vignettes: $(VENV)/.docs
	$(BIN)/python vignettes/build.py --into $(INTO)

$(VENV)/.docs: $(VENV)/.built
	$(BIN)/pip install -q -e ".[docs]"
	touch $@

$(VENV)/.built: $(BUILD_INPUTS)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e ".[test]"
	touch $@
