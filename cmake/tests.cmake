# The unit tests, the fuzzers and the emulator. The target `tests` builds them; `all` does not.

enable_testing()
add_custom_target(tests)

# Unlike the public archive, this one lets tests reach internal functions.
add_library(tilewright_internal STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:tilewright_objects>)
target_include_directories(tilewright_internal PUBLIC ${internal_includes})
target_link_libraries(tilewright_internal PUBLIC ${system_libraries})

# `python -m bench.latency` runs this, so `all` does build it.
add_executable(bench_launch bench/launch.c)
target_link_libraries(bench_launch PRIVATE tilewright_internal)

# `python -m bench.fit` loads this.
add_library(bench_fit MODULE bench/fit.c)
target_link_libraries(bench_fit PRIVATE tilewright_internal)

find_path(CMOCKA_INCLUDE_DIR cmocka.h)
find_library(CMOCKA_LIBRARY cmocka)
find_path(CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES include)

if(CMOCKA_INCLUDE_DIR AND CMOCKA_LIBRARY)
  file(GLOB unit_sources CONFIGURE_DEPENDS tests/unit/test_*.c)
  foreach(source IN LISTS unit_sources)
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} EXCLUDE_FROM_ALL ${source})
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/unit)
    target_include_directories(${name} SYSTEM PRIVATE ${CMOCKA_INCLUDE_DIR})
    if(CUDA_INCLUDE_DIR)
      target_include_directories(${name} SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
    endif()
    target_compile_definitions(${name} PRIVATE BUILD_FOLDER="${PROJECT_BINARY_DIR}")
    target_link_libraries(${name} PRIVATE tilewright_cli tilewright_internal ${CMOCKA_LIBRARY})
    add_dependencies(tests ${name})
    add_test(NAME ${name} COMMAND ${name})
  endforeach()
else()
  message(STATUS "Skipping the unit tests, for want of cmocka: apt-get install libcmocka-dev")
endif()

if(TILEWRIGHT_FUZZ)
  # No fuzzer reaches the CPU's unrolled kernels, which take minutes to instrument.
  file(GLOB cpu_sources src/cpu/*.c)
  set_property(SOURCE ${cpu_sources} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=all)
  add_custom_target(fuzzers)
  file(GLOB fuzz_sources CONFIGURE_DEPENDS tests/fuzz/*.c)
  foreach(source IN LISTS fuzz_sources)
    get_filename_component(name ${source} NAME_WE)
    add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${source})
    set_target_properties(fuzz_${name} PROPERTIES OUTPUT_NAME ${name}
                          RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzz)
    target_link_libraries(fuzz_${name} PRIVATE tilewright_cli tilewright_internal)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers fuzz_${name})
  endforeach()
endif()

add_subdirectory(tests/emulator emulator)
