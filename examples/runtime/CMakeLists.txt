cmake_minimum_required(VERSION 3.25)
project(classify LANGUAGES C)

find_package(turnout REQUIRED)
add_executable(classify classify.c)
target_link_libraries(classify PRIVATE turnout::runtime)
