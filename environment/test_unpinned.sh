#!/bin/sh
# Test the built wheel with the newest libraries, on one version of Python and without ROS.
# Usage, from the checkout: test_unpinned.sh UV PYTHON_VERSION [PYTEST_ARGUMENT]...
set -eu
uv=$1
version=$2
shift 2
venv=$PWD/.venvs/$version
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

[ -x "$venv/bin/python" ] || "$uv" venv --clear --python "$version" "$venv"
"$uv" build --quiet --python "$venv" --out-dir "$scratch/dist"
wheel=$(ls "$scratch"/dist/*.whl)
"$uv" pip install --python "$venv" --upgrade "$wheel[test]"
"$uv" pip install --python "$venv" --no-deps --requirement environment/samples.txt

# Away from the checkout, `import udet_ros` can find only the wheel.
cp -r pyproject.toml test benchmarks examples "$scratch"
cd "$scratch"
# test_docs.py reads the manual, which the wheel does not hold.
"$venv/bin/pytest" --ignore=test/ros --ignore=test/test_docs.py "$@"
