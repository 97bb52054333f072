#!/bin/sh
# Installs the project as its users would, and runs a product through each route from elsewhere.
set -eu
checkout=$PWD
build=$(realpath "$1")
away=$(mktemp -d)
trap 'rm -rf "$away"' EXIT
unset PYTHONPATH LD_LIBRARY_PATH
cd "$away"

run_from() {
    "$1/bin/tilewright" run -m 64 -n 48 -k 32 --epilogue 'relu(acc + bias[n])' --device cpu
    "$1/bin/python" -c '
import numpy, tilewright
ones = numpy.ones((3, 3), "float32")
assert (tilewright.matmul(ones, ones, "acc + x", x=1) == 4).all()'
}

echo "install: the wheel, built from the sdist"
python3 -m venv venv
venv/bin/pip install --quiet build numpy
venv/bin/python -m build "$checkout" --outdir dist > build.log 2>&1 || { cat build.log; exit 1; }
venv/bin/pip install --quiet "$(echo dist/tilewright-*-abi3-*.whl)[nvrtc]"
run_from venv
package=$(echo "$away"/venv/lib/*/site-packages/tilewright)
ls "$package/py.typed" "$package/_core.pyi" "$package"-*.dist-info/licenses/LICENSE > /dev/null
TILEWRIGHT_NVRTC=$(echo "$package"/../nvidia/*/lib/libnvrtc.so.13) TILEWRIGHT_CACHE_DIR=cache \
    venv/bin/tilewright export -m 64 -n 64 -k 64 --arch sm_90a --max-kernels 1 --name small -o .
cc -c small.c
cc "$checkout/examples/first.c" -I"$package/include" "$package/lib/libtilewright.so.0" \
    -Wl,-rpath,"$package/lib" -o with_wheel
./with_wheel

# The repository is made from the sdist, so that uncommitted changes are tested too.
echo "install: git+file"
mkdir repository
tar -xzf dist/tilewright-*.tar.gz -C repository --strip-components=1
git -C repository init --quiet
git -C repository add .
git -C repository -c user.name=test -c user.email=test@localhost commit --quiet -m sdist
venv/bin/pip uninstall --quiet --yes tilewright
venv/bin/pip install --quiet "git+file://$away/repository" \
    --config-settings cmake.define.CMAKE_C_FLAGS_RELEASE=-O0
run_from venv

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
