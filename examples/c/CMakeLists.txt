# Compiles a model as a step of the build, and links it into the two example programs.
#
#   cmake -S examples/c -B build/example -DMODEL=$PWD/model.onnx
#   cmake --build build/example
#
# To cross-compile, add a toolchain file and, say, -DCONVOY_TARGET=cortex-a53.
cmake_minimum_required(VERSION 3.18)
project(classify C)

set(CMAKE_C_STANDARD 11)
set(MODEL "" CACHE FILEPATH "The model to compile")
set(CONVOY_TARGET host CACHE STRING "The target to compile it for")
if(NOT EXISTS "${MODEL}")
  message(FATAL_ERROR "Name a model with -DMODEL=/path/to/model.onnx")
endif()
find_program(CONVOY convoy REQUIRED)
find_package(Threads REQUIRED)

set(ARCHIVE "${CMAKE_CURRENT_BINARY_DIR}/net.a")
add_custom_command(
  OUTPUT "${ARCHIVE}" "${CMAKE_CURRENT_BINARY_DIR}/net.h"
  COMMAND "${CONVOY}" compile "${MODEL}" --target "${CONVOY_TARGET}" -o "${ARCHIVE}"
  DEPENDS "${MODEL}"
  VERBATIM)
add_custom_target(compile_model DEPENDS "${ARCHIVE}")

add_library(net STATIC IMPORTED)
set_target_properties(net PROPERTIES
  IMPORTED_LOCATION "${ARCHIVE}"
  INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_BINARY_DIR}")
add_dependencies(net compile_model)

add_executable(classify main.c)
target_link_libraries(classify net Threads::Threads)

add_executable(classify_no_heap no_heap.c)
target_link_libraries(classify_no_heap net)
