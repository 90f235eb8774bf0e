add_library(rondo_c SHARED interface.cpp)
add_library(rondo::c ALIAS rondo_c)
target_include_directories(rondo_c
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(rondo_c PRIVATE rondo fmt::fmt)
set_target_properties(rondo_c PROPERTIES
  OUTPUT_NAME rondo EXPORT_NAME c VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} EXCLUDE_FROM_ALL $<NOT:$<BOOL:${RONDO_INSTALL}>>)
if(WIN32)
  set_target_properties(rondo_c PROPERTIES PREFIX "")
endif()
rondo_export_only(rondo_c "rondo_*")
