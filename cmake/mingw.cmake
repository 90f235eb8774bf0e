# A toolchain file for Debian's and Ubuntu's mingw-w64. CTest then runs the tests under Wine.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
set(CMAKE_CXX_COMPILER x86_64-w64-mingw32-g++-posix)
set(CMAKE_C_COMPILER x86_64-w64-mingw32-gcc-posix)
set(CMAKE_CROSSCOMPILING_EMULATOR /usr/lib/wine/wine64)
set(CMAKE_PROJECT_rondo_INCLUDE ${CMAKE_CURRENT_LIST_DIR}/mingw_dependencies.cmake)
