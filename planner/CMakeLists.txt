find_path(TURNOUT_BOOST_INCLUDE_DIR boost/graph/adjacency_list.hpp REQUIRED)

turnout_folder(planner)
target_include_directories(turnout_planner SYSTEM PRIVATE ${TURNOUT_BOOST_INCLUDE_DIR})
