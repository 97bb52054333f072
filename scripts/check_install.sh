#!/bin/sh
# Installs the project as its users would, and runs a product through each route from elsewhere.
set -eu
checkout=$PWD
build=$(realpath "$1")
away=$(mktemp -d)
trap 'rm -rf "$away"' EXIT
unset PYTHONPATH LD_LIBRARY_PATH
cd "$away"

echo "install: pip"
python3 -m venv venv
venv/bin/pip install --quiet "$checkout" numpy
venv/bin/tilewright run -m 64 -n 48 -k 32 --epilogue 'relu(acc + bias[n])' --device cpu
venv/bin/python -c '
import numpy, tilewright
ones = numpy.ones((3, 3), "float32")
assert (tilewright.matmul(ones, ones, "acc + x", x=1) == 4).all()'

echo "install: find_package"
cmake --install "$build" --prefix prefix > /dev/null
cmake -S "$checkout/tests/install" -B consumer -DCMAKE_PREFIX_PATH="$away/prefix" > /dev/null
cmake --build consumer > /dev/null
consumer/with_tilewright
consumer/with_tilewright_static

echo "install: pkg-config"
PKG_CONFIG_PATH=$(dirname "$(find prefix -name tilewright.pc)")
export PKG_CONFIG_PATH
# shellcheck disable=SC2046
cc "$checkout/tests/install/consumer.c" $(pkg-config --cflags --libs tilewright) -o with_pkg_config
LD_LIBRARY_PATH=$(pkg-config --variable=libdir tilewright) ./with_pkg_config
