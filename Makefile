PYTHON ?= python3
BIN := .venv/bin
# Paths reach the demo through the environment, so that any character is safe in them.
export UDET_DEMO_SOURCE := $(value SOURCE)
export UDET_DEMO_OUT := $(value OUT)
unexport SOURCE OUT
# A sourced ROS would shadow the wheels.
unexport PYTHONPATH LD_LIBRARY_PATH AMENT_PREFIX_PATH CMAKE_PREFIX_PATH

.PHONY: demo test lint setup gpu

demo: setup
	$(BIN)/python examples/demo/run.py

test: lint
	$(BIN)/pytest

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

.venv/packages.done: setup.py environment/requirements.txt environment/samples.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile --requirement environment/requirements.txt --editable '.[test]'
	$(BIN)/pip install --no-deps --requirement environment/samples.txt
	touch $@

.venv/messages.done: .venv/packages.done CMakeLists.txt $(wildcard msg/* environment/*)
	$(BIN)/python environment/build_messages.py
	touch $@
