PYTHON ?= python3
PYTHON_VERSION := $(file < .python-version)
BIN := .venv/bin
UV := .venvs/uv/bin/uv
UNPINNED := test-unpinned-3.12 test-unpinned-3.15
# Paths reach the demo through the environment, so that any character is safe in them.
export UDET_DEMO_SOURCE := $(value SOURCE)
export UDET_DEMO_OUT := $(value OUT)
unexport SOURCE OUT
# A sourced ROS would shadow the wheels.
unexport PYTHONPATH LD_LIBRARY_PATH AMENT_PREFIX_PATH CMAKE_PREFIX_PATH
# pip is told not to compile, so without its bytecode cache each process would compile torch anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint setup gpu lock test-unpinned $(UNPINNED)

demo: setup
	$(BIN)/python examples/demo/run.py

# Two processes of one thread each are quicker than one process of two.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile $(PYTEST_ARGS)

# Needs no ROS and no .venv: only a Python with `pip install '.[test,benchmarks]'`.
gpu:
	$(PYTHON) -m pytest test/gpu
	$(PYTHON) -m benchmarks gpu

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/messages.done

# A change of Python or of any pin starts .venv afresh, so that it holds the pins and nothing else.
PINS := $(firstword $(shell cat .python-version environment/lock.txt environment/samples.txt | cksum))

.venv/pins-$(PINS).done:
	@python$(PYTHON_VERSION) -c '' 2>/dev/null || { \
	  echo "python$(PYTHON_VERSION) is not on the PATH. To get it: uv python install $(PYTHON_VERSION)" >&2; \
	  exit 1; }
	python$(PYTHON_VERSION) -m venv --clear .venv
	$(BIN)/pip install --constraint environment/lock.txt pip setuptools
	$(BIN)/pip install --no-compile --no-deps --no-build-isolation \
	  --requirement environment/lock.txt --requirement environment/samples.txt
	touch $@

# With no index, this fails if setup.py asks for something that lock.txt lacks: run `make lock`.
.venv/package.done: .venv/pins-$(PINS).done setup.py
	$(BIN)/pip install --quiet --no-index --no-build-isolation --editable '.[test]'
	touch $@

.venv/messages.done: .venv/package.done CMakeLists.txt $(wildcard msg/* environment/*.py) \
  environment/executable.in environment/wheel_includes.cmake $(wildcard udet_ros/messages/*.yaml)
	$(BIN)/python environment/build_messages.py
	touch $@

# Pin every package of .venv to its newest release that fits.
lock: $(UV)
	$(UV) pip compile --quiet --upgrade --no-annotate --custom-compile-command 'make lock' \
	  --python-version $(PYTHON_VERSION) --python-platform x86_64-manylinux_2_35 \
	  --extra test setup.py environment/requirements.in --output-file environment/lock.txt

# The built wheel with the newest libraries, under the tests that need no ROS.
test-unpinned: $(UNPINNED)

# PYENV_VERSION overrides .python-version, under which pyenv would hide every other Python.
$(UNPINNED): test-unpinned-%: $(UV)
	PYENV_VERSION=$* environment/test_unpinned.sh $(UV) $* $(PYTEST_ARGS)

$(UV):
	$(PYTHON) -m venv .venvs/uv
	.venvs/uv/bin/pip install --quiet uv
