turnout_folder(passes)
