# The stand-in driver and NVRTC, under the real libraries' names. docs/emulator.md describes them.

# Sanitizers are for the library under test. They would lose track of the fibres' stacks.
foreach(property COMPILE_OPTIONS LINK_OPTIONS)
  get_directory_property(options ${property})
  list(FILTER options EXCLUDE REGEX "sanitize")
  set_directory_properties(PROPERTIES ${property} "${options}")
endforeach()

add_library(emulator_driver SHARED EXCLUDE_FROM_ALL
  async_copy.c driver_context.c driver_graph.c driver_launch.c driver_module.c driver_stream.c
  fibre.c global.c launch_log.c matrices.c mbarrier.c memory.c mma.c number.c report.c result.c
  scheduler.c settings.c shared.c sync.c tensor_map.c tma.c wgmma.c wgmma_operand.c)
target_include_directories(emulator_driver PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_compile_options(emulator_driver PRIVATE -O2 -fno-semantic-interposition)
target_link_libraries(emulator_driver PRIVATE ${system_libraries})
target_link_options(emulator_driver PRIVATE LINKER:-Bsymbolic LINKER:-z,nodelete)
set_target_properties(emulator_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)

# What the stand-in puts before every kernel. A kernel has no folder to include files from.
set(prelude ${CMAKE_CURRENT_BINARY_DIR}/prelude.h)
set(prelude_parts device/dtypes.h device/types.h tests/emulator/host_ptx.h)
list(TRANSFORM prelude_parts PREPEND ${PROJECT_SOURCE_DIR}/)
add_custom_command(OUTPUT ${prelude} COMMAND grep -hv "^#include .device/" ${prelude_parts} > ${prelude}
                   DEPENDS ${prelude_parts} VERBATIM)
add_library(emulator_nvrtc SHARED EXCLUDE_FROM_ALL nvrtc.c settings.c)
set_source_files_properties(nvrtc.c PROPERTIES OBJECT_DEPENDS ${prelude})
target_compile_definitions(emulator_nvrtc PRIVATE
  HOST_COMPILER="${CMAKE_C_COMPILER}" PRELUDE="${prelude}")
target_link_libraries(emulator_nvrtc PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(emulator_nvrtc PROPERTIES OUTPUT_NAME nvrtc SUFFIX .so.13)

add_custom_target(emulator DEPENDS emulator_driver emulator_nvrtc)
add_dependencies(tests emulator)
