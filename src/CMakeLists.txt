set(gpu_folder cuda)
if(NOT RONDO_HAS_CUDA)
  set(gpu_folder no_cuda)
endif()
file(GLOB_RECURSE sources CONFIGURE_DEPENDS
  base/*.cpp program/*.cpp stack/*.cpp api/*.cpp cpu/*.cpp ${gpu_folder}/*.cpp io/*.cpp)
list(FILTER sources EXCLUDE REGEX "/worker_main.cpp$")
if(WIN32)
  list(FILTER sources EXCLUDE REGEX "/os/(linux|child_program).cpp$")
else()
  list(FILTER sources EXCLUDE REGEX "/os/windows.cpp$")
endif()
target_sources(rondo PRIVATE ${sources})
target_compile_definitions(rondo PRIVATE RONDO_VERSION="${PROJECT_VERSION}")
# The linker can then drop each function that a shared library does not call.
target_compile_options(rondo PRIVATE $<$<PLATFORM_ID:Linux>:-ffunction-sections>)
target_link_libraries(rondo PRIVATE
  hwy::hwy fmt::fmt Threads::Threads ${CMAKE_DL_LIBS}
  $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> $<BUILD_INTERFACE:protozero::protozero>)
if(OpenMP_CXX_FOUND AND NOT RONDO_CPU_ONLY)
  # Only this file uses OpenMP. The others compile alike with and without it, so ccache serves both.
  set_source_files_properties(cpu/threads.cpp TARGET_DIRECTORY rondo PROPERTIES
    COMPILE_FLAGS "${OpenMP_CXX_FLAGS}" INCLUDE_DIRECTORIES "${OpenMP_CXX_INCLUDE_DIRS}")
  target_link_libraries(rondo PRIVATE
    "$<BUILD_INTERFACE:${OpenMP_CXX_LIBRARIES}>" $<INSTALL_INTERFACE:OpenMP::OpenMP_CXX>)
endif()
include(${PROJECT_SOURCE_DIR}/cmake/kernels.cmake)
if(RONDO_HAS_CUDA)
  include(${PROJECT_SOURCE_DIR}/cmake/nvrtc_worker.cmake)
endif()

add_subdirectory(c)
add_subdirectory(check EXCLUDE_FROM_ALL)

# Highway turns on "+crypto" for its NEON functions. GCC leaves implicit constructors out of that,
# and then cannot inline a vector's constructor into them. The kernels use no such instruction.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64" AND NOT CMAKE_CXX_FLAGS MATCHES "-m(arch|cpu)=")
  set_property(SOURCE ${vector_kernels} TARGET_DIRECTORY rondo
    APPEND PROPERTY COMPILE_OPTIONS -march=armv8-a+crypto)
endif()

if(RONDO_QUICK_BUILD)
  list(FILTER sources EXCLUDE REGEX "/src/cpu/")
  set_property(SOURCE ${sources} TARGET_DIRECTORY rondo
    APPEND PROPERTY COMPILE_OPTIONS ${RONDO_QUICK_TO_COMPILE})
endif()
