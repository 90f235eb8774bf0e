cmake_minimum_required(VERSION 3.22)
project(rondo VERSION 0.1.0 LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
option(RONDO_BUILD_CLI "Build the rondo command" ${PROJECT_IS_TOP_LEVEL})
option(RONDO_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(RONDO_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(RONDO_BUILD_BENCH "Build the comparisons with peers" OFF)
option(RONDO_BUILD_PYTHON "Build the Python module" OFF)
option(RONDO_BUILD_ONNXRUNTIME "Build the plug-in for ONNX Runtime" OFF)
option(RONDO_CPU_ONLY "Leave out CUDA and OpenMP, for a small library that runs on one thread" OFF)
option(RONDO_INSTALL "Install the library, its headers and the command" ${PROJECT_IS_TOP_LEVEL})
option(RONDO_WERROR "Treat warnings as errors" OFF)
option(RONDO_ONE_CPU_TARGET "Compile the CPU kernels for AVX2 or NEON alone" OFF)
option(RONDO_QUICK_BUILD "Leave the code around the kernels unoptimised (for CI)" OFF)
set(RONDO_CORPUS_DIR ${PROJECT_SOURCE_DIR}/../shared/corpus CACHE PATH
  "Real models and public test files; the tests that need them skip where it is absent")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

set(RONDO_HAS_CUDA ON)
if(RONDO_CPU_ONLY OR WIN32)
  set(RONDO_HAS_CUDA OFF)
endif()

include(cmake/dependencies.cmake)
include(cmake/linking.cmake)

add_compile_options(-Wall -Wextra -fno-semantic-interposition $<$<BOOL:${RONDO_WERROR}>:-Werror>)
if(MINGW)
  # g++ does not align its stack for wide vectors on Windows. Programs need no DLL of the compiler's.
  add_compile_options(-Wa,-muse-unaligned-vector-move,-mbig-obj)
  add_link_options(-static)
endif()
# A project that adds this one and names no build type should not get slow kernels.
add_compile_options($<$<STREQUAL:$<CONFIG>,>:-O3>)
# For code whose speed does not matter: it compiles several times sooner.
set(RONDO_QUICK_TO_COMPILE -O0)

add_library(rondo STATIC)
add_library(rondo::rondo ALIAS rondo)
target_compile_features(rondo PUBLIC cxx_std_20)
target_include_directories(rondo
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE src)
add_subdirectory(src)

enable_testing()
foreach(part CLI:cli EXAMPLES:examples BENCH:bench ONNXRUNTIME:onnxruntime PYTHON:python
    TESTS:tests)
  string(REPLACE ":" ";" part ${part})
  list(GET part 0 flag)
  list(GET part 1 folder)
  if(RONDO_BUILD_${flag})
    add_subdirectory(${folder})
  endif()
endforeach()

if(RONDO_INSTALL)
  include(cmake/install.cmake)
endif()
