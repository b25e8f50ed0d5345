find_package(Boost REQUIRED CONFIG)

turnout_folder(planner TBB::tbb Boost::headers)
