# Installed packages come first; a pinned release is fetched for each one that is missing.
include(FetchContent)
if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)
endif()
# Lets the variables below set the options of a project that asks for an older CMake.
set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
set(CMAKE_POLICY_DEFAULT_CMP0126 NEW)

# Fetches a GitHub release. Further arguments go to FetchContent_Declare.
function(rondo_fetch name repository tag sha256)
  message(STATUS "${name} is not installed; fetching ${repository} ${tag}")
  set(BUILD_SHARED_LIBS OFF)
  FetchContent_Declare(${name}
    URL https://github.com/${repository}/archive/refs/tags/${tag}.tar.gz
    URL_HASH SHA256=${sha256} ${ARGN})
  FetchContent_MakeAvailable(${name})
  set(${name}_SOURCE_DIR ${${name}_SOURCE_DIR} PARENT_SCOPE)
endfunction()

# Only the headers of these are used, so their own build files are left out.
function(rondo_fetch_headers target name repository tag sha256)
  rondo_fetch(${name} ${repository} ${tag} ${sha256} SOURCE_SUBDIR include)
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE ${${name}_SOURCE_DIR}/include)
endfunction()

find_package(Threads REQUIRED)
if(NOT RONDO_CPU_ONLY)
  find_package(OpenMP COMPONENTS CXX)
  if(MINGW AND OpenMP_CXX_FOUND)
    set(OpenMP_CXX_LIBRARIES gomp)  # By its name, so that the static one is taken.
    set_property(TARGET OpenMP::OpenMP_CXX PROPERTY INTERFACE_LINK_LIBRARIES gomp)
  endif()
endif()

if(NOT TARGET hwy::hwy)
  find_package(hwy 1.0.3 CONFIG QUIET)
endif()
if(NOT TARGET hwy::hwy)
  set(HWY_ENABLE_CONTRIB OFF)
  set(HWY_ENABLE_EXAMPLES OFF)
  set(HWY_ENABLE_TESTS OFF)
  rondo_fetch(hwy google/highway 1.2.0
    7e0be78b8318e8bdbf6fa545d2ecb4c90f947df03f7aadc42c1967f019e63343)
  if(NOT TARGET hwy::hwy)
    add_library(hwy::hwy ALIAS hwy)
  endif()
endif()

if(NOT TARGET fmt::fmt)
  find_package(fmt 8.1 CONFIG QUIET)
endif()
if(NOT TARGET fmt::fmt)
  set(FMT_INSTALL ON)
  rondo_fetch(fmt fmtlib/fmt 10.2.1
    1250e4cc58bf06ee631567523f48848dc4596133e163f02615c97f78bab6c811)
endif()

if(NOT TARGET nlohmann_json::nlohmann_json)
  find_package(nlohmann_json 3.10 CONFIG QUIET)
endif()
if(NOT TARGET nlohmann_json::nlohmann_json)
  rondo_fetch_headers(nlohmann_json::nlohmann_json nlohmann_json nlohmann/json v3.11.3
    0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406)
endif()

find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
if(NOT TARGET protozero::protozero AND PROTOZERO_INCLUDE_DIR)
  add_library(protozero::protozero INTERFACE IMPORTED)
  target_include_directories(protozero::protozero INTERFACE ${PROTOZERO_INCLUDE_DIR})
elseif(NOT TARGET protozero::protozero)
  rondo_fetch_headers(protozero::protozero protozero mapbox/protozero v1.7.1
    27e0017d5b3ba06d646a3ec6391d5ccc8500db821be480aefd2e4ddc3de5ff99)
endif()

if(RONDO_BUILD_CLI OR RONDO_BUILD_EXAMPLES OR RONDO_BUILD_BENCH)
  if(NOT TARGET CLI11::CLI11)
    find_package(CLI11 2.1 CONFIG QUIET)
  endif()
  if(NOT TARGET CLI11::CLI11)
    rondo_fetch_headers(CLI11::CLI11 cli11 CLIUtils/CLI11 v2.4.2
      f2d893a65c3b1324c50d4e682c0cdc021dd0477ae2c048544f39eed6654b699a)
  endif()
endif()

if(RONDO_BUILD_TESTS)
  find_package(GTest CONFIG QUIET)
  if(NOT TARGET GTest::gtest_main)
    set(INSTALL_GTEST OFF)
    rondo_fetch(googletest google/googletest v1.14.0
      8ad598c73ad796e0d8280b082cebd82a630d73e73cd3c70057938a6501bba5d7)
  endif()
endif()
