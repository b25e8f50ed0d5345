find_package(Boost REQUIRED CONFIG)

turnout_folder(planner Boost::headers)
