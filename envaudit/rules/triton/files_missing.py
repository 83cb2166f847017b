from envaudit.rules.common.integrity import files_missing_rule

files_missing = files_missing_rule("triton/files-missing", "Files of triton are gone")
