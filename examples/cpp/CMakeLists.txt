# A project that links to an installed pipefit:
#
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=/where/pipefit/is
#   cmake --build build
#   build/spirals

cmake_minimum_required(VERSION 3.20)
project(spirals LANGUAGES CXX)

if(NOT TARGET pipefit::pipefit)
  find_package(pipefit 0.1 REQUIRED)
endif()

add_executable(spirals spirals.cpp)
target_link_libraries(spirals PRIVATE pipefit::pipefit)
