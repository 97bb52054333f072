# The libraries and the command. cmake/ has the Python extension, the tests and installation.
cmake_minimum_required(VERSION 3.20)

file(STRINGS include/tilewright.h version_line REGEX "define TW_VERSION")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
set(CMAKE_C_FLAGS_RELEASE "-O2" CACHE STRING "Flags of the default build")
project(tilewright VERSION ${version} LANGUAGES C)

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" top_level)
if(SKBUILD)
  set(top_level OFF)
endif()
option(TILEWRIGHT_TESTS "Define the unit tests and the emulator" ${top_level})
option(TILEWRIGHT_PYTHON "Build the Python package, if Python's headers are found" ${top_level})
option(TILEWRIGHT_WERROR "Make warnings errors" OFF)
option(TILEWRIGHT_FUZZ "Build the libFuzzer programs; needs clang" OFF)
set(TILEWRIGHT_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Contraction is off so that every variant and back end rounds alike.
add_compile_options(-Wall -Wextra -ffp-contract=off)
add_compile_options(-D_GNU_SOURCE=)
if(TILEWRIGHT_WERROR)
  add_compile_options(-Werror)
endif()
if(TILEWRIGHT_SANITIZE)
  add_compile_options(-fsanitize=${TILEWRIGHT_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${TILEWRIGHT_SANITIZE})
endif()
if(TILEWRIGHT_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

set(system_libraries m pthread ${CMAKE_DL_LIBS})
set(internal_includes ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR})

# ---- The library's objects ----

file(GLOB_RECURSE embedded_paths CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} device/*
     src/runtime/*.[ch] src/export/standalone/*)
add_custom_command(
  OUTPUT embedded.c
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DPATHS=${embedded_paths}"
          -DOUTPUT=embedded.c -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS cmake/embed.cmake ${embedded_paths}
  VERBATIM)

file(GLOB library_sources CONFIGURE_DEPENDS src/*/*.c)
add_library(tilewright_objects OBJECT ${library_sources} embedded.c)
target_include_directories(tilewright_objects PRIVATE ${internal_includes})
# The Makefile may put NVRTC here. A wheel has no checkout to look in.
if(top_level)
  set(checkout_environment ${PROJECT_SOURCE_DIR}/.venv)
endif()
set_source_files_properties(src/cuda/search.c PROPERTIES
                            COMPILE_DEFINITIONS CHECKOUT_ENVIRONMENT="${checkout_environment}")

# ---- The libraries ----

add_library(tilewright SHARED $<TARGET_OBJECTS:tilewright_objects>)
# The interface only grows, so the SONAME does not follow the release's number.
set_target_properties(tilewright PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
# Worker threads and fork handlers point into the library, so it is never unloaded.
target_link_options(tilewright PRIVATE LINKER:-z,nodelete)

# Hidden symbols still collide in a static link, so merge the objects and make those symbols local.
add_custom_command(
  OUTPUT tilewright.o
  COMMAND ${CMAKE_LINKER} -r -o merged.o $<TARGET_OBJECTS:tilewright_objects>
  COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=tw_* merged.o tilewright.o
  DEPENDS tilewright_objects $<TARGET_OBJECTS:tilewright_objects>
  BYPRODUCTS merged.o
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(tilewright_static STATIC tilewright.o)
set_target_properties(tilewright_static PROPERTIES OUTPUT_NAME tilewright LINKER_LANGUAGE C)

foreach(library tilewright tilewright_static)
  add_library(tilewright::${library} ALIAS ${library})
  target_link_libraries(${library} PRIVATE ${system_libraries})
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
endforeach()

# ---- The command ----

# All but its main function is an archive, which tests link too.
file(GLOB command_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} cli/*.c)
list(REMOVE_ITEM command_sources cli/main.c)
add_library(tilewright_cli STATIC ${command_sources})
target_include_directories(tilewright_cli PUBLIC include ${PROJECT_SOURCE_DIR})

add_executable(tilewright_command cli/main.c)
set_target_properties(tilewright_command PROPERTIES OUTPUT_NAME tilewright)
target_link_libraries(tilewright_command PRIVATE tilewright_cli tilewright_static)

if(TILEWRIGHT_PYTHON OR SKBUILD)
  include(cmake/python.cmake)
endif()
if(TILEWRIGHT_TESTS)
  include(cmake/tests.cmake)
endif()
include(cmake/install.cmake)
