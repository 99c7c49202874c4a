# Each target sets up .venv first if it has to. It needs Python 3.11 or later.
PYTHON ?= python3
TORCH ?= torch==2.14.1 torchvision==0.29.1
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test thorough lint speed clean

demo: $(READY)
	$(BIN)/python benchmarks/demo.py

# The tests run on all cores, so each keeps torch to one thread.
test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal $(ARGS)

thorough:
	$(MAKE) test ARGS="-m 'thorough and not pretrained and not slow' $(ARGS)"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

speed: $(READY)
	$(BIN)/python benchmarks/speed.py $(ARGS)

clean:
	rm -rf .venv build dist

$(READY): pyproject.toml Makefile
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("traceready needs Python 3.11 or later: name one, as in `make PYTHON=python3.12`")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --disable-pip-version-check --progress-bar off $(TORCH) --editable '.[test,lint]'
	touch $@
