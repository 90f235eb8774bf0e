# A program whose peer is not installed is left out, with a message.
add_library(bench_common STATIC
  common/isolate.cpp common/layer_call.cpp common/program.cpp common/results.cpp
  cpu/timing.cpp cpu/worker.cpp)
target_include_directories(bench_common PUBLIC .)
target_compile_definitions(bench_common PRIVATE RONDO_SUITE_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(bench_common
  PUBLIC rondo_check fmt::fmt nlohmann_json::nlohmann_json PRIVATE CLI11::CLI11)

# Only the sources with loops that are timed need the optimiser.
file(GLOB untimed CONFIGURE_DEPENDS common/*.cpp cpu/*.cpp gpu/*.cpp)
list(FILTER untimed EXCLUDE REGEX "/(layer_call|timing|floor|timer|cudnn_call|cpu/toolbox)\\.cpp$")
set_source_files_properties(${untimed} PROPERTIES COMPILE_OPTIONS "${RONDO_QUICK_TO_COMPILE}")

add_custom_target(benchmarks)
function(add_benchmark name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;NEEDS")
  foreach(library IN LISTS arg_NEEDS)
    if(NOT TARGET ${library})
      message(STATUS "${name} is left out: it needs ${library}")
      return()
    endif()
  endforeach()
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE bench_common ${arg_NEEDS})
  add_dependencies(benchmarks ${name})
endfunction()

# Makes the target peer::NAME if the header and one of the library's file names are found.
function(find_peer name header)
  find_path(${name}_INCLUDE_DIR ${header}
    HINTS ${RONDO_PEERS} ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include openblas)
  find_library(${name}_LIBRARY NAMES ${ARGN}
    HINTS ${RONDO_PEERS} ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib)
  if(${name}_INCLUDE_DIR AND ${name}_LIBRARY)
    add_library(peer::${name} INTERFACE IMPORTED)
    target_include_directories(peer::${name} INTERFACE ${${name}_INCLUDE_DIR})
    # A peer from conda brings newer C++ and OpenMP libraries, which are meant to hide the system's.
    cmake_path(GET ${name}_LIBRARY PARENT_PATH folder)
    target_link_libraries(peer::${name} INTERFACE
      "-Wl,${${name}_LIBRARY},-rpath,${folder},--allow-shlib-undefined")
  endif()
endfunction()

set(RONDO_PEERS "" CACHE STRING "Folders, each with include/ and lib/, that hold oneDNN 3 or cuDNN 9")
find_package(CUDAToolkit QUIET)
find_peer(cudnn cudnn.h libcudnn.so.9)
find_peer(onednn oneapi/dnnl/dnnl.hpp libdnnl.so.3)
find_peer(openblas cblas.h openblas)

add_benchmark(bench_gpu NEEDS CUDA::cudart peer::cudnn Threads::Threads
  SOURCES gpu/compare.cpp gpu/accuracy.cpp gpu/contest.cpp gpu/cudnn_call.cpp gpu/timer.cpp)
add_benchmark(bench_gpu_planner SOURCES gpu/planner.cpp)
add_benchmark(bench_gpu_lengths SOURCES gpu/lengths.cpp gpu/timer.cpp NEEDS CUDA::cudart)
add_benchmark(bench_gpu_toolbox SOURCES gpu/toolbox.cpp gpu/timer.cpp NEEDS CUDA::cudart)
add_benchmark(bench_cpu_rondo SOURCES cpu/rondo_worker.cpp cpu/floor.cpp
  NEEDS hwy::hwy OpenMP::OpenMP_CXX)
add_benchmark(bench_cpu_onednn SOURCES cpu/onednn_worker.cpp NEEDS peer::onednn)
add_benchmark(bench_cpu_ratios SOURCES cpu/ratios.cpp)
add_benchmark(bench_cpu_toolbox SOURCES cpu/toolbox.cpp
  NEEDS peer::onednn peer::openblas OpenMP::OpenMP_CXX)

if(RONDO_BUILD_TESTS)
  add_benchmark(bench_isolate_test SOURCES common/isolate_test.cpp NEEDS GTest::gtest_main)
  add_test(NAME bench_isolate_test COMMAND bench_isolate_test)
  if(RONDO_BUILD_PYTHON AND TARGET bench_cpu_rondo)
    # For the agreement of the results, not for the times.
    add_test(NAME bench_cpu_agreement COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/compare_cpu.py
      --build ${PROJECT_BINARY_DIR} --match dtln,rnnoise,kokoro,ppo --threads 1 --rounds 1)
  endif()
endif()
