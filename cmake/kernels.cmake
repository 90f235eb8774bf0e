# Flags of the vector kernels, and the GPU kernels' sources as strings in the library.
set_property(SOURCE cpu/map_kernels.cpp TARGET_DIRECTORY rondo
  APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=off -fno-math-errno -fno-trapping-math)
if(RONDO_ONE_CPU_TARGET)
  target_compile_definitions(rondo PRIVATE RONDO_ONE_CPU_TARGET)
endif()
