# Each NAME_test.cpp is a program and a CTest test of that name. The files in support/ are shared.
add_library(rondo_test_settings INTERFACE)
target_include_directories(rondo_test_settings INTERFACE . ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(rondo_test_settings INTERFACE
  RONDO_CORPUS_DIR="${RONDO_CORPUS_DIR}"
  RONDO_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  RONDO_CLI_PATH="${PROJECT_BINARY_DIR}/rondo")
target_compile_options(rondo_test_settings INTERFACE ${RONDO_QUICK_TO_COMPILE})
target_link_libraries(rondo_test_settings INTERFACE
  $<TARGET_NAME_IF_EXISTS:rondo_check> rondo GTest::gtest_main $<TARGET_NAME_IF_EXISTS:GTest::gmock>
  fmt::fmt nlohmann_json::nlohmann_json protozero::protozero Threads::Threads
  $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cpp)
if(WIN32)
  list(FILTER test_sources EXCLUDE REGEX "/tests/(cuda|examples)/")
endif()
file(GLOB shared_sources CONFIGURE_DEPENDS support/*.cpp)
if(shared_sources)
  add_library(rondo_test_support STATIC ${shared_sources})
  target_link_libraries(rondo_test_support PRIVATE rondo_test_settings)
endif()

add_custom_target(tests)
foreach(source IN LISTS test_sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE
    $<TARGET_NAME_IF_EXISTS:rondo_test_support> rondo_test_settings)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  add_dependencies(tests ${name})
endforeach()
target_link_libraries(c_interface_test PRIVATE rondo::c)
if(RONDO_BUILD_EXAMPLES)
  include(examples/examples.cmake)
endif()
