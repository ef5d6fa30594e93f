cmake_minimum_required(VERSION 3.22)
project(load_tensor LANGUAGES CXX)

find_package(headrace REQUIRED)
add_executable(load_tensor load_tensor.cpp)
target_link_libraries(load_tensor PRIVATE headrace::headrace)
