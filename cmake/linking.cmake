# Makes a shared library export only the symbols that match the further arguments, and keep only the
# code and the libraries that they call. Its copy of rondo then cannot clash with another in the
# process.
function(rondo_export_only target)
  if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT MINGW)
    return()
  endif()
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}.exports)
  file(CONFIGURE OUTPUT ${script} CONTENT "{ global: ${ARGN}; local: *; };\n")
  target_link_options(${target} PRIVATE LINKER:--version-script=${script},--as-needed,--gc-sections)
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${script})
endfunction()
