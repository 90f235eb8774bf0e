# Flags of the vector kernels, and the GPU kernels' sources as strings in the library.
file(GLOB vector_kernels cpu/kernels/*_kernels.cpp)
set_property(SOURCE cpu/kernels/map_kernels.cpp TARGET_DIRECTORY rondo
  APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=off -fno-math-errno -fno-trapping-math)
# Marking the scope of each inlined vector would make them four times as slow to compile.
if(RONDO_QUICK_BUILD AND CMAKE_CXX_FLAGS MATCHES "-fsanitize=address")
  set_property(SOURCE ${vector_kernels} TARGET_DIRECTORY rondo
    APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize-address-use-after-scope)
endif()
if(RONDO_ONE_CPU_TARGET)
  target_compile_definitions(rondo PRIVATE RONDO_ONE_CPU_TARGET)
endif()

if(NOT RONDO_HAS_CUDA)
  return()
endif()
file(GLOB_RECURSE device_headers CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  cells/*.h cuda/kernels/*)
list(APPEND device_headers stack/row_layout.h stack/step_flags.h base/integers.h base/map_op.h
  base/philox.h base/view.h)
set(embedded "")
foreach(header ${device_headers})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(READ ${header} text)
  string(APPEND embedded "{\"${header}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(CONFIGURE OUTPUT embedded_files.cpp @ONLY CONTENT [[
#include "cuda/driver/compiler.h"

std::span<const rondo::cuda::EmbeddedFile> rondo::cuda::embedded_files() {
  static constexpr EmbeddedFile kFiles[] = {@embedded@};
  return kFiles;
}
]])
target_sources(rondo PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded_files.cpp)
