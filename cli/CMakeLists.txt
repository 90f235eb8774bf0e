if(NOT TARGET CLI11::CLI11)
  find_package(CLI11 REQUIRED)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(WIN32)
  list(FILTER sources EXCLUDE REGEX "/cuda_wheels.cpp$")
endif()
add_executable(rondo_cli ${sources})
set_target_properties(rondo_cli PROPERTIES OUTPUT_NAME rondo)
target_compile_options(rondo_cli PRIVATE ${RONDO_QUICK_TO_COMPILE})
target_link_libraries(rondo_cli PRIVATE
  rondo rondo_check CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
