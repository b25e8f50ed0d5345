turnout_folder(planner TBB::tbb)
