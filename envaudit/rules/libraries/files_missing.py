from envaudit.rules.common.integrity import files_missing_rule

files_missing = files_missing_rule("libraries/files-missing", "Files of a library's wheel are gone")
