# Short names for CMake and the scripts. docs/development.md describes them.
BUILD ?= build
JOBS ?= $(shell nproc)

.PHONY: all
all:
	cmake -S . -B $(BUILD) -G Ninja $(CMAKE_FLAGS) > /dev/null
	cmake --build $(BUILD) -j $(JOBS) $(if $(TARGET),--target $(TARGET))
