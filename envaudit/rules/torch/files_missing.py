from envaudit.rules.common.integrity import files_missing_rule

files_missing = files_missing_rule("torch/files-missing", "Files of torch are gone")
