file(GLOB sources CONFIGURE_DEPENDS core/*.cpp api/*.cpp cpu/*.cpp cuda/*.cpp io/*.cpp)
target_sources(rondo PRIVATE ${sources})
target_compile_definitions(rondo PRIVATE RONDO_VERSION="${PROJECT_VERSION}")
target_link_libraries(rondo PRIVATE
  hwy::hwy fmt::fmt Threads::Threads ${CMAKE_DL_LIBS}
  $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> $<BUILD_INTERFACE:protozero::protozero>)
if(OpenMP_CXX_FOUND)
  target_link_libraries(rondo PRIVATE OpenMP::OpenMP_CXX)
endif()
include(${PROJECT_SOURCE_DIR}/cmake/kernels.cmake)

add_subdirectory(check EXCLUDE_FROM_ALL)
