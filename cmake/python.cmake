# The Python package, importable from BUILD/python.

# Not FindPython's Development.SABIModule, which needs CMake 3.26. An extension links no libpython.
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "Python's headers are missing: apt-get install python3-dev")
  endif()
  message(STATUS "Skipping the Python package, for want of headers: apt-get install python3-dev")
  return()
endif()

set(package_folder ${PROJECT_BINARY_DIR}/python/tilewright)

file(GLOB extension_sources CONFIGURE_DEPENDS python/src/*.c)
add_library(tilewright_python MODULE ${extension_sources})
set_target_properties(tilewright_python PROPERTIES PREFIX "" OUTPUT_NAME _core SUFFIX .abi3.so
                                                   LIBRARY_OUTPUT_DIRECTORY ${package_folder})
target_include_directories(tilewright_python PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(tilewright_python SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
# A warm call is mostly short calls into Python.
target_compile_options(tilewright_python PRIVATE -fno-plt)
target_link_libraries(tilewright_python PRIVATE tilewright_static ${CMAKE_DL_LIBS})
target_link_options(tilewright_python PRIVATE LINKER:--exclude-libs,ALL)

# Links, so that an edit takes effect with no build.
file(GLOB package_entries CONFIGURE_DEPENDS python/tilewright/*.py python/tilewright/*.pyi
     python/tilewright/py.typed python/tilewright/*/__init__.py)
file(MAKE_DIRECTORY ${package_folder})
foreach(entry IN LISTS package_entries)
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR}/python/tilewright ${entry})
  string(REGEX REPLACE "/.*" "" name ${name})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/tilewright/${name} ${package_folder}/${name} SYMBOLIC)
endforeach()

# What pip would record, so that torch.compile finds the back end here too.
set(metadata_folder ${PROJECT_BINARY_DIR}/python/tilewright.dist-info)
file(STRINGS pyproject.toml entry_point REGEX "^tilewright = .*compile_graph")
string(REPLACE "\"" "" entry_point "${entry_point}")
file(WRITE ${metadata_folder}/entry_points.txt "[torch_dynamo_backends]\n${entry_point}\n")
file(WRITE ${metadata_folder}/METADATA
     "Metadata-Version: 2.1\nName: tilewright\nVersion: ${PROJECT_VERSION}\n")
