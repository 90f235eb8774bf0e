include(headers.cmake)
# The rest of the Python package is of use without the plug-in, so this is no error.
if(NOT ONNXRUNTIME_INCLUDE_DIR)
  message(WARNING "The ONNX Runtime plug-in is left out. Set ONNXRUNTIME_INCLUDE_DIR to the folder "
    "of onnxruntime_c_api.h, of version 1.24 or later.")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(rondo_onnxruntime MODULE ${sources})
target_include_directories(rondo_onnxruntime SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_include_directories(rondo_onnxruntime PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(rondo_onnxruntime PRIVATE rondo fmt::fmt)
set_target_properties(rondo_onnxruntime PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
rondo_export_only(rondo_onnxruntime CreateEpFactories ReleaseEpFactory)
