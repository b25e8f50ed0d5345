turnout_folder(ir)
