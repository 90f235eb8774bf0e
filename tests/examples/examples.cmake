# What the tests of the manual's examples, and of examples/, need beyond their own source.
set(pages docs/cpp.md docs/files.md docs/own-cells.md docs/toolbox.md)
list(TRANSFORM pages PREPEND ${PROJECT_SOURCE_DIR}/)
list(JOIN pages , page_list)
set(extractor ${CMAKE_CURRENT_LIST_DIR}/extract_cpp_examples.cmake)
set(extracted ${CMAKE_CURRENT_BINARY_DIR}/docs_examples.inc)
add_custom_command(OUTPUT ${extracted}
  COMMAND ${CMAKE_COMMAND} -DPAGES=${page_list} -DOUTPUT=${extracted} -P ${extractor}
  DEPENDS ${pages} ${extractor} VERBATIM)
add_custom_target(docs_examples DEPENDS ${extracted})
add_dependencies(docs_test docs_examples)
target_include_directories(docs_test PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

if(TARGET char_lm)
  add_dependencies(char_lm_test char_lm)
endif()
