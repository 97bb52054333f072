#!/bin/sh
# Usage: lint.sh BUILD [CHECK]...
# Runs the named checks, or all, and fails at the end if any did.
set -u
build=$1
shift
python=${PYTHON:-python3}

sources() {
    find include device src cli python tests bench -name "$1" | sort
}

check_format() {
    { sources '*.[ch]'; echo examples/*.[ch]; } | xargs clang-format --dry-run --Werror
}

# Fails on a finding, and leaves out the count of those that were suppressed in system headers.
tidy() {
    xargs -P "$(nproc)" -I FILE clang-tidy --quiet FILE "$@" > "$build/tidy.log" 2>&1
    status=$?
    grep -v ' generated\.$' "$build/tidy.log"
    return $status
}

check_tidy() {
    # The analyser's own budget for each function is three times this, and is nearly all the time.
    budget=$(printf ' --extra-arg=%s' -Xclang -analyzer-config -Xclang max-nodes=75000)
    # A file that this build leaves out, such as a fuzzer, borrows the flags of some other.
    # shellcheck disable=SC2086
    sources '*.c' | tidy -p "$build" --extra-arg="-I$PWD/include" --extra-arg="-I$PWD/src" \
        --extra-arg="-I$PWD" $budget
}

# Each file alone, as C11: with variant.h's example values, and the emulator's header for ptx/.
check_device() {
    # A kernel branches on constants, so conditions repeat and whole branches are dead.
    by_constants=-misc-redundant-expression,-bugprone-branch-clone,-clang-analyzer-*
    # Generated functions all have the same parameters.
    by_constants=$by_constants,-misc-unused-parameters
    find device -name '*.h' ! -name types.h | sort | tidy --config-file=.clang-tidy --checks="$by_constants" -- \
        -x c -std=c11 -I. -DEMULATED_CAPABILITY=90 -include tests/emulator/host_ptx.h \
        -Wall -Wextra -Wno-unused-function -Wno-unused-parameter
}

check_python() {
    "$python" -m ruff check . && "$python" -m ruff format --check . &&
        "$python" -m mypy && "$python" -m mypy scripts
}

check_layers() {
    "$python" scripts/check_layers.py "$build"
}

exported() {
    nm --defined-only --extern-only "$@" | awk 'NF == 3 { print $3 }' | LC_ALL=C sort
}

check_symbols() {
    exported --dynamic "$build/libtilewright.so" | diff cmake/exported_symbols.txt - &&
        exported "$build/libtilewright.a" | diff cmake/exported_symbols.txt -
}

check_header() {
    c++ -std=c++11 -pedantic -Wall -Wextra -Werror -fsyntax-only -x c++ include/tilewright.h &&
        cc -std=c11 -pedantic -Wall -Wextra -Werror -fsyntax-only -x c include/tilewright.h
}

[ $# -gt 0 ] || set -- format python layers symbols header device tidy
failed=
for name; do
    echo "lint: $name"
    "check_$name" || failed="$failed $name"
done
[ -z "$failed" ] || { echo "lint failed:$failed"; exit 1; }
