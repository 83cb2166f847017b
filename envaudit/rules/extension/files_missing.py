from envaudit.rules.common.integrity import files_missing_rule

files_missing = files_missing_rule("extension/files-missing", "Files of a package that uses torch are gone")
