add_executable(turnout-bench-arrays arrays/fused.cpp)
target_link_libraries(turnout-bench-arrays PRIVATE turnout turnout_run_flags)
