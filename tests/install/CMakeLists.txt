# Someone else's project, which scripts/check_install.sh builds against the installed library.
cmake_minimum_required(VERSION 3.20)
project(consumer LANGUAGES C)

find_package(tilewright REQUIRED)
foreach(library tilewright tilewright_static)
  add_executable(with_${library} consumer.c)
  target_link_libraries(with_${library} PRIVATE tilewright::${library})
endforeach()
