from envaudit.rules.common.integrity import files_missing_rule

files_missing = files_missing_rule("numpy/files-missing", "Files of NumPy are gone")
