# Short names for CMake and the scripts. docs/development.md describes them.
BUILD ?= build
JOBS ?= $(shell nproc)
PYTHON ?= python3
TARGET ?= all
UNIT_TESTS ?= .
FUZZ_SECONDS ?= 10
FUZZ_SEED ?= 0
BASE ?= HEAD
# The commit of each release.
RELEASES ?= 574ab44

export CMAKE_GENERATOR ?= $(if $(shell command -v ninja),Ninja,Unix Makefiles)
export TILEWRIGHT_BUILD = $(abspath $(BUILD))
MAKEFLAGS += --no-print-directory

PREPARE = $(PYTHON) scripts/prepare.py --build $(BUILD)
PACKAGE = PYTHONPATH="$(TILEWRIGHT_BUILD)/python"
PYTEST = $(PACKAGE) $(PREPARE) --need pytest -- env $(PRELOAD) {python} -m pytest -q -n $(JOBS)
EMULATOR = LD_LIBRARY_PATH="$(TILEWRIGHT_BUILD)/emulator$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}"

.NOTPARALLEL:
.PHONY: all demo test test-build test-unit test-cpu test-emulator-itself test-emulator \
	gpu-build test-gpu sweep test-sanitizer test-torch test-mutants test-released replay bench \
	lint fuzz clean

all:
	@$(PREPARE) --need cmake -- cmake -S . -B $(BUILD) --log-level=WARNING $(CMAKE_FLAGS) \
		-DPython_EXECUTABLE="$$($(PYTHON) -c 'import sys; print(sys.executable)')" > /dev/null
	@$(PREPARE) --need cmake -- cmake --build $(BUILD) -j $(JOBS) --target $(TARGET)

demo:
	@$(MAKE) all TARGET=tilewright_command
	@$(PREPARE) --want nvrtc -- scripts/demo.sh $(BUILD)/tilewright

test: test-unit test-cpu test-emulator-itself test-emulator
	@$(PREPARE) --no-install --want cmocka nvrtc

test-build:
	@$(PREPARE) --need cmake headers --want cmocka
	@$(MAKE) all TARGET="all tests"
	@$(PREPARE) --want nvrtc

test-unit: test-build
	@$(PREPARE) --need cmake -- ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure \
		-R "$(UNIT_TESTS)"

test-cpu: test-build
	$(PYTEST) tests/suite --backend cpu $(ARGS)

test-emulator-itself: test-build
	$(EMULATOR) $(PYTEST) tests/emulator

test-emulator: test-build
	$(EMULATOR) $(PYTEST) tests/suite --backend emulator $(ARGS)

gpu-build:
	@$(PREPARE) --need cmake headers
	@$(MAKE) all TARGET="all emulator"
	@$(PREPARE) --need nvrtc

test-gpu: gpu-build
	$(PYTEST) tests/suite --backend gpu --maxschedchunk 1 $(ARGS)

sweep: gpu-build
	PYTHONPATH="$(TILEWRIGHT_BUILD)/python:tests/suite:." $(PREPARE) --need pytest -- \
		{python} -m sweep --jobs $(JOBS) $(ARGS)

test-sanitizer: gpu-build
	$(PACKAGE) TILEWRIGHT_CACHE_DIR="$${TILEWRIGHT_CACHE_DIR:-$(TILEWRIGHT_BUILD)/sanitizer/cache}" \
		$(PREPARE) --need pytest -- {python} scripts/compute_sanitizer.py --jobs $(JOBS) \
		--logs $(BUILD)/sanitizer $(ARGS)

test-torch: test-build
	$(PACKAGE) $(PREPARE) --need torch pytest --want transformers -- {python} -m pytest -q \
		-n $(JOBS) --dist worksteal $(ARGS) tests/suite/test_torch*.py tests/suite/test_bench.py \
		tests/suite/test_docs.py::test_pytorch

test-mutants: test-build
	$(PACKAGE) $(PREPARE) --need pytest -- {python} tests/mutants/run.py --build $(BUILD) $(ARGS)

# A release's own tests run its pages' examples, its header and its samples against this build.
test-released: test-build
	set -e; for commit in $(RELEASES); do \
		tree=$(TILEWRIGHT_BUILD)/released/$$commit; mkdir -p $$tree; \
		git archive $$commit | tar -x -C $$tree; \
		$(PACKAGE) $(PREPARE) --need pytest -- env -C $$tree {python} -m pytest -q -n $(JOBS) \
			--backend cpu $(foreach name,docs c_api recipes formats,tests/suite/test_$(name).py); \
	done

replay: test-build
	$(PREPARE) --need nvrtc pytest -- {python} tests/replay/run.py --build $(BUILD) \
		--base $(BASE) $(ARGS)

bench: all
	$(PACKAGE) $(PREPARE) --need pytest -- {python} -m bench $(ARGS)

lint: test-build
	@$(PREPARE) --need pytest linters -- scripts/lint.sh $(BUILD) $(ARGS)

fuzz:
	@$(MAKE) all BUILD=$(BUILD)/fuzzing TARGET=fuzzers CMAKE_FLAGS="-DCMAKE_C_COMPILER=clang \
		-DTILEWRIGHT_FUZZ=ON -DTILEWRIGHT_SANITIZE=address,undefined $(CMAKE_FLAGS)"
	@scripts/fuzz.sh $(BUILD)/fuzzing $(FUZZ_SECONDS) $(FUZZ_SEED)

clean:
	@test ! -f $(BUILD)/CMakeCache.txt || rm -r $(BUILD)
