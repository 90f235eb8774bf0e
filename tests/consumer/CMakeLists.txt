# A user's project. CI builds a copy of it against an installed rondo, and against the sources.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

if(RONDO_SOURCES)
  add_subdirectory(${RONDO_SOURCES} rondo)
else()
  find_package(rondo REQUIRED)
endif()
add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE rondo::rondo)
