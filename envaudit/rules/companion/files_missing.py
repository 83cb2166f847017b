from envaudit.rules.common.integrity import files_missing_rule

files_missing = files_missing_rule("companion/files-missing", "Files of torchvision, torchaudio or torchtext are gone")
