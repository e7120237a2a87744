cmake_minimum_required(VERSION 3.22)
project(miniMoE VERSION 0.1.0 LANGUAGES C)

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)

# Each folder is a static library that links only to those before it.
foreach(folder base transport dispatch kernels layer micro app)
    add_subdirectory(${folder})
endforeach()

include(CTest)
if(BUILD_TESTING)
    add_subdirectory(tests)
endif()
